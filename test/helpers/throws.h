#pragma once

#include <kiln/error.h>

#include <gmock/gmock.h>

#include <source_location>
#include <string>

namespace kiln::test {

/// Matches a function that throws an Error of this kind whose message holds every fragment.
template <class... Fragments>
auto throws(ErrorKind kind, const Fragments &...fragments) {
  using namespace testing;
  return Throws<Error>(AllOf(Property("message", &Error::what, HasSubstr(fragments))...,
                             Property("kind", &Error::kind, kind)));
}

/// "file:line:" for the line `below` lines under the caller's.
inline std::string line(int below, std::source_location where = std::source_location::current()) {
  return where.file_name() + (':' + std::to_string(static_cast<int>(where.line()) + below)) + ':';
}

} // namespace kiln::test
