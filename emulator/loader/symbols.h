#pragma once

#include "emulator/machine/address.h"
#include "emulator/machine/kernel.h"
#include "emulator/ptx/syntax.h"

#include <map>
#include <optional>
#include <string_view>
#include <utility>

namespace kiln::emulator {

struct VariableAddress {
  Space space = Space::global;
  uint64_t address = 0;
};

using Variables = std::map<std::string_view, VariableAddress>;

/// What the names in one entry mean. Everything that can be read gets a slot at its first mention,
/// so that actions need not tell registers from constants.
class Symbols {
public:
  Symbols(const ptx::Entry &entry, Variables variables, Kernel &kernel)
      : entry_(entry), variables_(std::move(variables)), kernel_(kernel) {}

  /// The operand has the register's declared type.
  std::optional<Operand> declared_register(std::string_view name, size_t scope);
  std::optional<Operand> special_register(std::string_view name);
  std::optional<VariableAddress> variable(std::string_view name) const;
  std::optional<uint32_t> label(std::string_view name, size_t scope) const;

  Operand constant(uint64_t value);
  /// The address as the executing block sees it.
  Operand shared_address(uint64_t offset);
  /// Where `_` discards a result.
  Operand sink() { return allocate(types::b64); }

private:
  Operand allocate(Type type);
  Operand preset(decltype(Preset::value) value);

  const ptx::Entry &entry_;
  Variables variables_;
  Kernel &kernel_;
  std::map<std::pair<size_t, std::string_view>, Operand> registers_; ///< By scope and name.
  std::map<std::string_view, Operand> special_registers_;
  std::map<uint64_t, Operand> constants_, shared_addresses_;
};

} // namespace kiln::emulator
