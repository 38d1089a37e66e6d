#pragma once

#include <string_view>
#include <vector>

namespace kiln::emulator::ptx {

/// A word (`ld.shared::cta.b32`, `%tid.x`, `.reg`, `0f3F800000`), a string with its quotes, or one
/// character of punctuation.
struct Token {
  std::string_view text;
  int line = 0;
};

/// The last token is empty, and no other is.
std::vector<Token> tokenize(std::string_view text);

} // namespace kiln::emulator::ptx
