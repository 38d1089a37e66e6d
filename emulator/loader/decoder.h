#pragma once

#include "emulator/loader/symbols.h"
#include "emulator/machine/address.h"
#include "emulator/machine/kernel.h"
#include "emulator/machine/memory_order.h"

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::emulator {

/// Takes one statement apart, on behalf of the function that knows its instruction. Modifiers are
/// consumed as they are recognized, and whatever is left over makes the instruction unsupported:
/// nothing is ever silently ignored.
class Decoder {
public:
  Decoder(const ptx::Statement &statement, Symbols &symbols);

  /// The opcode up to its first dot.
  std::string_view name() const { return name_; }

  // Modifiers, without their dots.
  bool accept(std::string_view modifier);
  void expect(std::initializer_list<std::string_view> modifiers);
  /// For modifiers that change nothing in the emulator, such as cache hints.
  void ignore(std::initializer_list<std::string_view> modifiers);
  std::optional<std::string_view> accept_prefix(std::string_view prefix);

  template <class T>
  std::optional<T> accept_one_of(std::initializer_list<std::pair<std::string_view, T>> choices) {
    for (const auto &[modifier, value] : choices)
      if (accept(modifier))
        return value;
    return std::nullopt;
  }
  template <class T>
  T one_of(std::initializer_list<std::pair<std::string_view, T>> choices) {
    if (const std::optional<T> choice = accept_one_of(choices))
      return *choice;
    unsupported();
  }

  /// These consume the first modifier of their kind.
  Type type();
  Space space();
  /// A strong instruction without a scope has the device's.
  MemoryOrder memory_order(bool is_always_strong = false);
  /// The type that `type` would return.
  Type peek_type() const;

  // Operands, by position.
  size_t operand_count() const { return statement_.operands.size(); }
  const ptx::Term &term(size_t index);
  Operand source(size_t index, Type type) { return source(term(index), type); }
  Operand result(size_t index, Type type) { return result(term(index), type); }
  /// For a vector in braces. A lone operand counts as a vector of one.
  std::vector<Operand> sources(size_t index, Type type, size_t count);
  std::vector<Operand> results(size_t index, Type type, size_t count);
  /// For `d|p`. Without `|p`, the predicate is discarded.
  std::pair<Operand, Operand> result_and_predicate(size_t index, Type type);
  Address address(size_t index, Space space);
  uint64_t immediate(size_t index);
  bool is_predicate(size_t index);

  Operand source(const ptx::Term &term, Type type);
  Operand result(const ptx::Term &term, Type type);
  Operand constant(uint64_t value, Type type);
  Operand discarded(Type type);

  void set_role(Instruction::Role role) { instruction_.role = role; }
  void set_target(size_t index);

  [[noreturn]] void unsupported() const;
  void require(bool holds) const {
    if (!holds)
      unsupported();
  }

  Instruction finish(Action action) &&;

private:
  [[noreturn]] void reject(std::string_view reason) const;
  Operand view_as(Operand declared, Type type, const ptx::Term &term) const;
  std::vector<ptx::Term> items(size_t index, size_t count);

  const ptx::Statement &statement_;
  Symbols &symbols_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  size_t operands_used_ = 0;
  Instruction instruction_;
};

} // namespace kiln::emulator
