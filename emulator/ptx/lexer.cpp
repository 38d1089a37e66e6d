#include "emulator/ptx/lexer.h"

#include "emulator/ptx/syntax.h"

#include <algorithm>
#include <cctype>

namespace kiln::emulator::ptx {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

size_t word_length(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    if (is_word_character(text[length]))
      ++length;
    else if (text.substr(length, 2) == "::")
      length += 2;
    else
      break;
  }
  return length;
}

size_t string_length(std::string_view text, int line) {
  for (size_t i = 1; i < text.size(); i += text[i] == '\\' ? 2 : 1)
    if (text[i] == '"')
      return i + 1;
  reject(line, "a string has no end");
}

/// The length of the white space or comment that starts `text`.
size_t blank_length(std::string_view text, int line) {
  if (text.starts_with("// kiln.print ")) // The rest is an instruction to the emulator.
    return 2;
  if (text.starts_with("//"))
    return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) {
    const size_t end = text.find("*/", 2);
    if (end == std::string_view::npos)
      reject(line, "a comment has no end");
    return end + 2;
  }
  return text[0] == '\0' || std::isspace(static_cast<unsigned char>(text[0])) != 0 ? 1 : 0;
}

} // namespace

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    size_t length = blank_length(text, line);
    if (length == 0) {
      length = text[0] == '"' ? string_length(text, line) : std::max<size_t>(word_length(text), 1);
      tokens.push_back({.text = text.substr(0, length), .line = line});
    }
    line += static_cast<int>(std::ranges::count(text.substr(0, length), '\n'));
    text.remove_prefix(length);
  }
  tokens.push_back({.text = text, .line = line});
  return tokens;
}

} // namespace kiln::emulator::ptx
