#include "emulator/loader/symbols.h"

#include "emulator/machine/cluster.h"

#include <charconv>

namespace kiln::emulator {
namespace {

using Triple = std::array<uint32_t, 3>;

const ptx::RegisterDeclaration *find_declaration(const ptx::Scope &scope, std::string_view name) {
  // `%r12` may be declared as itself, by `%r1<n>` or by `%r<n>`.
  const size_t stem = name.find_last_not_of("0123456789") + 1;
  for (size_t length = stem; length <= name.size(); ++length) {
    const auto found = scope.registers.find(name.substr(0, length));
    if (found == scope.registers.end())
      continue;
    uint64_t index = 0;
    std::from_chars(name.data() + length, name.data() + name.size(), index);
    const std::optional<uint64_t> count = found->second.count;
    if (length == name.size() ? !count : index < count.value_or(0))
      return &found->second;
  }
  return nullptr;
}

Triple block_shape(const Grid &grid) {
  return grid.kernel.required_threads[0] != 0 ? grid.kernel.required_threads
                                              : Triple{grid.threads, 1, 1};
}

Triple thread_index(const Warp &warp, int lane) {
  const auto [x, y, z] = block_shape(warp.cluster.grid);
  const uint32_t thread = warp.index_in_block * warp_size + lane;
  return {thread % x, thread / x % y, thread / x / y};
}

Triple in_clusters(Triple blocks, const Warp &warp) {
  blocks[0] /= warp.cluster.grid.cluster_blocks;
  return blocks;
}

const std::map<std::string_view, Triple (*)(const Warp &, int)> &vector_registers() {
  static const std::map<std::string_view, Triple (*)(const Warp &, int)> table = {
      {"%tid", thread_index},
      {"%ntid", [](const Warp &w, int) { return block_shape(w.cluster.grid); }},
      {"%ctaid", [](const Warp &w, int) { return w.block.index; }},
      {"%nctaid", [](const Warp &w, int) { return w.cluster.grid.blocks; }},
      {"%clusterid", [](const Warp &w, int) { return in_clusters(w.block.index, w); }},
      {"%nclusterid", [](const Warp &w, int) { return in_clusters(w.cluster.grid.blocks, w); }},
      {"%cluster_ctaid", [](const Warp &w, int) { return Triple{w.block.rank, 0, 0}; }},
      {"%cluster_nctaid",
       [](const Warp &w, int) { return Triple{w.cluster.grid.cluster_blocks, 1, 1}; }},
  };
  return table;
}

const std::map<std::string_view, uint32_t (*)(const Warp &, int)> &scalar_registers() {
  static const std::map<std::string_view, uint32_t (*)(const Warp &, int)> table = {
      {"WARP_SZ", [](const Warp &, int) -> uint32_t { return warp_size; }},
      {"%laneid", [](const Warp &, int lane) -> uint32_t { return lane; }},
      {"%warpid", [](const Warp &w, int) { return w.index_in_block; }},
      {"%lanemask_eq", [](const Warp &, int lane) { return only(lane); }},
      {"%lanemask_lt", [](const Warp &, int lane) { return only(lane) - 1; }},
      {"%lanemask_le", [](const Warp &, int lane) { return only(lane) * 2 - 1; }},
      {"%lanemask_ge", [](const Warp &, int lane) { return -only(lane); }},
      {"%lanemask_gt", [](const Warp &, int lane) { return -only(lane) * 2; }},
      {"%cluster_ctarank", [](const Warp &w, int) { return w.block.rank; }},
      {"%cluster_nctarank", [](const Warp &w, int) { return w.cluster.grid.cluster_blocks; }},
      {"%dynamic_smem_size",
       [](const Warp &w, int) { return w.cluster.grid.dynamic_shared_bytes; }},
  };
  return table;
}

decltype(Preset::value) special_value(std::string_view name) {
  if (const auto found = scalar_registers().find(name); found != scalar_registers().end())
    return found->second;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (!name.ends_with(std::array{".x", ".y", ".z"}[axis]))
      continue;
    const auto found = vector_registers().find(name.substr(0, name.size() - 2));
    if (found != vector_registers().end())
      return [get = found->second, axis](const Warp &w, int lane) { return get(w, lane)[axis]; };
  }
  return nullptr;
}

template <class Key, class Make>
Operand memoize(std::map<Key, Operand> &known, const Key &key, Make make) {
  const auto found = known.find(key);
  return found != known.end() ? found->second : known[key] = make();
}

} // namespace

Operand Symbols::allocate(Type type) {
  const Operand operand{.slot = kernel_.slots, .type = type, .wide = type.bits == 64};
  kernel_.slots += operand.wide ? 2 : 1;
  return operand;
}

Operand Symbols::preset(decltype(Preset::value) value) {
  return kernel_.presets
      .emplace_back(Preset{.operand = allocate(types::b64), .value = std::move(value)})
      .operand;
}

std::optional<Operand> Symbols::declared_register(std::string_view name, size_t scope) {
  const ptx::RegisterDeclaration *declaration = find_declaration(entry_.scopes[scope], name);
  if (declaration == nullptr)
    return scope == 0 ? std::nullopt : declared_register(name, entry_.scopes[scope].parent);
  const std::optional<Type> type = parse_type(declaration->type);
  if (!type)
    return std::nullopt;
  return memoize(registers_, {scope, name}, [&] { return allocate(*type); });
}

std::optional<Operand> Symbols::special_register(std::string_view name) {
  const auto value = special_value(name);
  if (!value)
    return std::nullopt;
  return memoize(special_registers_, name, [&] { return preset(value); });
}

std::optional<VariableAddress> Symbols::variable(std::string_view name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<uint32_t> Symbols::label(std::string_view name, size_t scope) const {
  const ptx::Scope &here = entry_.scopes[scope];
  if (const auto found = here.labels.find(name); found != here.labels.end())
    return found->second;
  return scope == 0 ? std::nullopt : label(name, here.parent);
}

Operand Symbols::constant(uint64_t value) {
  return memoize(constants_, value,
                 [&] { return preset([value](const Warp &, int) { return value; }); });
}

Operand Symbols::shared_address(uint64_t offset) {
  return memoize(shared_addresses_, offset, [&] {
    return preset([offset](const Warp &warp, int) {
      return (uint64_t{warp.block.rank} << shared_rank_shift) + offset;
    });
  });
}

} // namespace kiln::emulator
