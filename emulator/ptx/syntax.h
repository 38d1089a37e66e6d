// PTX as written, before any instruction is given a meaning. All views point into the PTX text.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln::emulator::ptx {

/// An operand, or a part of one.
struct Term {
  enum class Kind : uint8_t {
    name,    ///< `%r1`, `!p`, `_` or `tile+16`, whose offset is `value`.
    bits,    ///< `-3`, `0xff` or `0f3F800000`.
    real,    ///< `1.5` or `0d3FF8000000000000`: `value` holds the bits of a double.
    vector,  ///< `{a, b}`
    pair,    ///< `a|b`
    address, ///< `[a+4]` or `[map, {x, y}]`
  };

  Kind kind = Kind::name;
  std::string_view name;
  uint64_t value = 0;
  bool negated = false;
  std::vector<Term> items;
};

struct SourceLine {
  int file = 0;
  int line = 0; ///< 0 where unknown.
};

/// Where an instruction stands in the PTX, and in the source that the PTX was made from.
struct Origin {
  std::string_view text;
  int ptx_line = 0;
  SourceLine source;
  SourceLine inlined_at;
};

struct Statement {
  std::string_view opcode;
  std::optional<Term> guard;
  std::vector<Term> operands;
  size_t scope = 0;
  Origin origin;
};

/// A `.reg` declaration. With a count, it declares `name0` to `name<count - 1>`.
struct RegisterDeclaration {
  std::string_view type;
  std::optional<uint64_t> count;
};

/// A `{ }` block. Scope 0 is the body of the entry, and is its own parent.
struct Scope {
  size_t parent = 0;
  std::map<std::string_view, RegisterDeclaration> registers;
  std::map<std::string_view, uint32_t> labels; ///< To the index of the next statement.
};

struct Variable {
  std::string_view space; ///< With its dot, such as `.shared`.
  std::string_view name;
  uint64_t element_bytes = 0;
  uint64_t elements = 1; ///< 0 for an array of open size.
  uint64_t alignment = 1;
  std::vector<uint64_t> initializer;

  uint64_t bytes() const { return element_bytes * elements; }
};

struct Entry {
  std::string_view name;
  std::vector<Variable> variables; ///< Its parameters in order, then those of its body.
  std::map<std::string_view, std::vector<uint64_t>> directives; ///< Such as `.reqntid`.
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct Module {
  std::vector<Variable> variables;
  std::vector<Entry> entries;
  std::map<int, std::string_view> files;
};

/// Throws Error(ErrorKind::device), naming the line that it cannot read.
Module parse(std::string_view text);

[[noreturn]] void reject(int line, std::string_view reason);

} // namespace kiln::emulator::ptx
