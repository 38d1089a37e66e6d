#include "emulator/loader/program.h"

#include "emulator/instructions/instruction_set.h"
#include "emulator/loader/decoder.h"
#include "emulator/loader/rejoin.h"
#include "emulator/text.h"

#include <kiln/error.h>

#include <algorithm>
#include <cstring>

namespace kiln::emulator {
namespace {

uint64_t align_up(uint64_t offset, uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

/// Appends a variable to a space that ends at `end`, and returns its address.
uint32_t place(const ptx::Variable &variable, uint32_t &end) {
  const auto address = static_cast<uint32_t>(align_up(end, variable.alignment));
  end = address + static_cast<uint32_t>(variable.bytes());
  return address;
}

bool mentions(const ptx::Term &term, std::string_view name) {
  return term.name == name ||
         std::ranges::any_of(term.items, [&](const auto &item) { return mentions(item, name); });
}

bool mentions(const ptx::Entry &entry, std::string_view name) {
  for (const ptx::Statement &statement : entry.statements)
    for (const ptx::Term &operand : statement.operands)
      if (mentions(operand, name))
        return true;
  return false;
}

/// Gives an address to the entry's variables and to the module's shared ones that it uses.
void lay_out(const ptx::Module &module, const ptx::Entry &entry, Variables &addresses,
             Kernel &kernel) {
  std::vector<ptx::Variable> variables = entry.variables;
  // Arrays of open size all stand for the dynamic shared memory, which comes last.
  for (const bool open : {false, true})
    for (const ptx::Variable &variable : module.variables)
      if (variable.space == ".shared" && (variable.elements == 0) == open &&
          mentions(entry, variable.name))
        variables.push_back(variable);

  kernel.dynamic_shared_begin = SharedMemory::reserved_bytes;
  for (const ptx::Variable &variable : variables) {
    VariableAddress &address = addresses[variable.name];
    if (variable.space == ".param") {
      const uint32_t offset = place(variable, kernel.parameter_bytes);
      address = {.space = Space::parameter, .address = offset};
      kernel.parameters.push_back({.offset = offset, .bytes = kernel.parameter_bytes - offset});
    } else if (variable.space == ".local") {
      address = {.space = Space::local, .address = place(variable, kernel.local_bytes)};
    } else if (variable.space == ".shared") {
      address = {.space = Space::shared, .address = place(variable, kernel.dynamic_shared_begin)};
    } else {
      addresses.erase(variable.name);
    }
  }
}

void read_directives(const ptx::Entry &entry, Kernel &kernel) {
  for (const auto &[name, values] : entry.directives) {
    std::array<uint32_t, 3> shape{1, 1, 1};
    std::copy_n(values.begin(), std::min(values.size(), shape.size()), shape.begin());
    const uint32_t product = shape[0] * shape[1] * shape[2];
    if (product == 0)
      throw Error(ErrorKind::device, concat("`", name, "` of kernel ", entry.name, " cannot be 0"));
    if (name == ".reqntid")
      kernel.required_threads = shape;
    else if (name == ".maxntid")
      kernel.max_threads = product;
    else if (name == ".reqnctapercluster")
      kernel.required_cluster = product;
    else if (name == ".maxnreg")
      kernel.max_registers = product;
    else if (name == ".minnctapersm")
      kernel.min_resident_blocks = product;
    else if (name != ".explicitcluster" && name != ".maxclusterrank")
      throw Error(ErrorKind::device, concat("the emulator does not know the directive `", name,
                                            "` of kernel ", entry.name));
  }
}

void require_one_cta_group(const ptx::Entry &entry) {
  std::string_view group;
  for (const ptx::Statement &statement : entry.statements) {
    constexpr std::string_view example = "cta_group::1";
    const size_t position = statement.opcode.find("cta_group::");
    if (!statement.opcode.starts_with("tcgen05") || position == std::string_view::npos)
      continue;
    const std::string_view own = statement.opcode.substr(position, example.size());
    if (!group.empty() && own != group)
      ptx::reject(statement.origin.ptx_line,
                  concat("`", statement.opcode, "` is in a kernel that uses ", group));
    group = own;
  }
}

Kernel decode(const ptx::Module &module, const ptx::Entry &entry, Variables addresses) {
  Kernel kernel{.name = entry.name, .files = module.files};
  read_directives(entry, kernel);
  require_one_cta_group(entry);
  lay_out(module, entry, addresses, kernel);

  Symbols symbols(entry, std::move(addresses), kernel);
  for (const ptx::Statement &statement : entry.statements) {
    Decoder decoder(statement, symbols);
    const auto known = instruction_set().find(decoder.name());
    decoder.require(known != instruction_set().end());
    Action action = known->second(decoder);
    kernel.code.push_back(std::move(decoder).finish(std::move(action)));
    kernel.uses_wgmma |= statement.opcode.starts_with("wgmma");
  }
  kernel.code.push_back({.role = Instruction::Role::exit, .origin = {.text = "}"}});
  find_rejoin_points(kernel.code);
  return kernel;
}

} // namespace

Program::Program(std::string_view ptx) : text_(ptx) {
  const ptx::Module module = ptx::parse(text_);
  Variables globals;
  for (const ptx::Variable &variable : module.variables)
    if (variable.space == ".global" || variable.space == ".const")
      globals[variable.name] = allocate(variable);
  for (const ptx::Entry &entry : module.entries)
    kernels_.push_back(decode(module, entry, globals));
}

VariableAddress Program::allocate(const ptx::Variable &variable) {
  std::byte *storage = storage_.emplace_back(variable.bytes() + variable.alignment).data();
  const uint64_t address = align_up(reinterpret_cast<uintptr_t>(storage), variable.alignment);
  storage += address - reinterpret_cast<uintptr_t>(storage);
  for (size_t i = 0; i < variable.initializer.size(); ++i)
    std::memcpy(storage + i * variable.element_bytes, &variable.initializer[i],
                variable.element_bytes);
  regions_.push_back({.name = variable.name,
                      .begin = storage,
                      .bytes = variable.bytes(),
                      .writable = variable.space == ".global"});
  return {.space = Space::global, .address = address};
}

const Kernel &Program::kernel(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, &Kernel::name);
  if (found == kernels_.end())
    throw Error(ErrorKind::device, concat("the PTX has no kernel named `", name, "`"));
  return *found;
}

} // namespace kiln::emulator
