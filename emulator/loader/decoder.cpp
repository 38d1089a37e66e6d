#include "emulator/loader/decoder.h"

#include "emulator/text.h"

#include <algorithm>
#include <bit>

namespace kiln::emulator {

using TermKind = ptx::Term::Kind;

Decoder::Decoder(const ptx::Statement &statement, Symbols &symbols)
    : statement_(statement), symbols_(symbols), instruction_{.origin = statement.origin} {
  for (std::string_view rest = statement.opcode; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    if (name_.empty())
      name_ = part;
    else
      modifiers_.push_back(part);
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  }
}

void Decoder::reject(std::string_view reason) const {
  ptx::reject(statement_.origin.ptx_line, concat("`", statement_.opcode, "` ", reason));
}

void Decoder::unsupported() const { reject("is not an instruction that it knows"); }

bool Decoder::accept(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end())
    return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::expect(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers)
    require(accept(modifier));
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers)
    accept(modifier);
}

std::optional<std::string_view> Decoder::accept_prefix(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_)
    if (modifier.starts_with(prefix) && accept(modifier))
      return modifier.substr(prefix.size());
  return std::nullopt;
}

Type Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_)
    if (const std::optional<Type> type = parse_type(modifier))
      return *type;
  unsupported();
}

Type Decoder::type() {
  const Type type = peek_type();
  modifiers_.erase(std::ranges::find(modifiers_, type, parse_type));
  return type;
}

Space Decoder::space() {
  static const std::map<std::string_view, Space> spaces = {
      {"global", Space::global},   {"const", Space::global},
      {"shared", Space::shared},   {"shared::cta", Space::shared},
      {"local", Space::local},     {"shared::cluster", Space::shared_cluster},
      {"param", Space::parameter}, {"param::entry", Space::parameter},
  };
  for (const std::string_view modifier : modifiers_)
    if (const auto found = spaces.find(modifier); found != spaces.end() && accept(modifier))
      return found->second;
  return Space::generic;
}

MemoryOrder Decoder::memory_order(bool is_always_strong) {
  // The order of fence.sc is whichever a run happens to take, so nothing may count on it.
  const auto semantics =
      accept_one_of<MemoryOrder>({{"relaxed", {}},
                                  {"volatile", {}},
                                  {"acquire", {.acquires = true}},
                                  {"release", {.releases = true}},
                                  {"acq_rel", {.acquires = true, .releases = true}},
                                  {"sc", {.acquires = true, .releases = true}}});
  if (!semantics && !is_always_strong)
    return {};
  MemoryOrder order = semantics.value_or(MemoryOrder{});
  order.scope = accept_one_of<Scope>({{"cta", Scope::block},
                                      {"cluster", Scope::cluster},
                                      {"gpu", Scope::device},
                                      {"gl", Scope::device},
                                      {"sys", Scope::device}})
                    .value_or(Scope::device);
  return order;
}

const ptx::Term &Decoder::term(size_t index) {
  if (index >= operand_count())
    reject("has too few operands");
  operands_used_ = std::max(operands_used_, index + 1);
  return statement_.operands[index];
}

Operand Decoder::view_as(Operand declared, Type type, const ptx::Term &term) const {
  if (declared.type.bits < type.bits)
    reject(concat("needs more bits than `", term.name, "` has"));
  declared.type = type;
  declared.negated = term.negated;
  return declared;
}

Operand Decoder::constant(uint64_t value, Type type) {
  return view_as(symbols_.constant(value), type, {});
}

Operand Decoder::discarded(Type type) { return view_as(symbols_.sink(), type, {}); }

Operand Decoder::source(const ptx::Term &term, Type type) {
  if (term.kind == TermKind::bits)
    return constant(type == types::pred && term.value != 0 ? 1 : term.value, type);
  if (term.kind == TermKind::real && type.bits == 64)
    return constant(term.value, type);
  if (term.kind == TermKind::real && type.bits == 32)
    return constant(std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(term.value))),
                    type);
  if (term.kind != TermKind::name)
    reject("has an operand of the wrong form");

  if (const auto variable = symbols_.variable(term.name)) {
    const uint64_t address = variable->address + term.value;
    return variable->space == Space::shared ? view_as(symbols_.shared_address(address), type, term)
                                            : constant(address, type);
  }
  if (term.value != 0)
    reject("has an operand of the wrong form");
  if (const auto declared = symbols_.declared_register(term.name, statement_.scope)) {
    instruction_.reads.push_back(declared->slot);
    return view_as(*declared, type, term);
  }
  if (const auto special = symbols_.special_register(term.name))
    return view_as(*special, type, term);
  reject(concat("reads the unknown name `", term.name, "`"));
}

Operand Decoder::result(const ptx::Term &term, Type type) {
  if (term.name == "_")
    return discarded(type);
  const auto declared = symbols_.declared_register(term.name, statement_.scope);
  if (!declared)
    reject(concat("writes to `", term.name, "`, which is not a register"));
  instruction_.writes.push_back(declared->slot);
  return view_as(*declared, type, term);
}

std::vector<ptx::Term> Decoder::items(size_t index, size_t count) {
  const ptx::Term &whole = term(index);
  std::vector<ptx::Term> items = whole.kind == TermKind::vector ? whole.items : std::vector{whole};
  if (items.size() != count)
    reject(concat("needs a vector of ", count, ", not ", items.size()));
  return items;
}

std::vector<Operand> Decoder::sources(size_t index, Type type, size_t count) {
  std::vector<Operand> operands;
  for (const ptx::Term &item : items(index, count))
    operands.push_back(source(item, type));
  return operands;
}

std::vector<Operand> Decoder::results(size_t index, Type type, size_t count) {
  std::vector<Operand> operands;
  for (const ptx::Term &item : items(index, count))
    operands.push_back(result(item, type));
  return operands;
}

std::pair<Operand, Operand> Decoder::result_and_predicate(size_t index, Type type) {
  const ptx::Term &whole = term(index);
  if (whole.kind == TermKind::pair)
    return {result(whole.items[0], type), result(whole.items[1], types::pred)};
  return {result(whole, type), discarded(types::pred)};
}

Address Decoder::address(size_t index, Space space) {
  const ptx::Term &whole = term(index);
  if (whole.kind != TermKind::address || whole.items.empty())
    reject("needs an address in brackets");
  ptx::Term base = whole.items.front();
  const uint64_t offset = std::exchange(base.value, 0);
  if (base.kind == TermKind::bits)
    return {.base = constant(0, types::b64), .offset = offset, .space = space};
  if (const auto variable = symbols_.variable(base.name); variable && space == Space::generic)
    space = variable->space;
  const auto declared = symbols_.declared_register(base.name, statement_.scope);
  const Type type = declared && !declared->wide ? types::b32 : types::b64;
  return {.base = source(base, type), .offset = offset, .space = space};
}

uint64_t Decoder::immediate(size_t index) {
  if (term(index).kind != TermKind::bits)
    reject("needs a constant operand");
  return term(index).value;
}

bool Decoder::is_predicate(size_t index) {
  const auto declared = symbols_.declared_register(term(index).name, statement_.scope);
  return declared && declared->type == types::pred;
}

void Decoder::set_target(size_t index) {
  const std::optional<uint32_t> target = symbols_.label(term(index).name, statement_.scope);
  if (!target)
    reject(concat("jumps to the unknown label `", term(index).name, "`"));
  instruction_.target = *target;
}

Instruction Decoder::finish(Action action) && {
  require(modifiers_.empty());
  if (operands_used_ < operand_count())
    reject("has too many operands");
  if (statement_.guard) {
    instruction_.guard = source(*statement_.guard, types::pred);
    if (instruction_.role == Instruction::Role::rename)
      instruction_.role = Instruction::Role::plain;
  }
  instruction_.action = std::move(action);
  return std::move(instruction_);
}

} // namespace kiln::emulator
