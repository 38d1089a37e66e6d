#include "runtime/routines/request.h"

namespace kiln::runtime {

std::vector<std::string> Request::to_words() const {
  const auto word = [](auto number) { return std::to_string(static_cast<size_t>(number)); };
  std::vector<std::string> words{
      word(kind), word(direction), word(kernel), word(target),    word(forbids_compiling),
      answer,     source,          options.name, options.schedule};
  words.insert(words.end(), options.constants.begin(), options.constants.end());
  return words;
}

Request Request::from_words(const std::vector<std::string> &words) {
  const auto number = [&](size_t index) { return std::stoul(words.at(index)); };
  return {.kind = static_cast<Kind>(number(0)),
          .direction = number(1),
          .kernel = number(2),
          .target = static_cast<compiler::Target>(number(3)),
          .forbids_compiling = number(4) != 0,
          .answer = words.at(5),
          .source = words.at(6),
          .options = {.name = words.at(7),
                      .constants = {words.begin() + 9, words.end()},
                      .schedule = words.at(8)}};
}

} // namespace kiln::runtime
