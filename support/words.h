#pragma once

// What Kiln's text formats share in reading.

#include <kiln/dtype.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln {

/// The parts between separators, without the empty ones.
inline std::vector<std::string_view> split(std::string_view text,
                                           std::string_view separators = " \t\r") {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(separators), text.size());
    if (length > 0)
      words.push_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

/// Removes the first line from `text`, and returns it without its end.
inline std::string_view take_line(std::string_view &text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

template <class Number>
std::optional<Number> parse_number(std::string_view word) {
  Number number{};
  const auto [stop, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && stop == word.end() ? std::optional(number) : std::nullopt;
}

inline std::optional<DType> parse_dtype(std::string_view word) {
  for (DType dtype :
       {DType::boolean, DType::i32, DType::i64, DType::f16, DType::bf16, DType::f32, DType::f64})
    if (name_of(dtype) == word)
      return dtype;
  return std::nullopt;
}

} // namespace kiln
