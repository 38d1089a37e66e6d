// Loads, stores, atomics and address conversions.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"
#include "emulator/instructions/reduction.h"
#include "emulator/machine/cluster.h"
#include "emulator/machine/ordering.h"

#include <cstring>

namespace kiln::emulator {
namespace {

using Kind = Access::Kind;

constexpr size_t max_vector = 8;
constexpr uint32_t max_access_bytes = 16;

/// The values of a vector operand.
using Elements = std::array<PerLane<uint64_t>, max_vector>;

/// What a load, store or atomic moves in each lane.
struct Shape {
  explicit Shape(Decoder &d)
      : space(d.space()), type(d.type()),
        count(d.accept_one_of<uint32_t>({{"v2", 2}, {"v4", 4}, {"v8", 8}}).value_or(1)) {
    d.require(type.bits >= 8 && bytes() <= max_access_bytes);
    d.ignore({"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
    if (d.accept("L2::cache_hint"))
      d.source(d.operand_count() - 1, types::b64);
    while (d.accept_prefix("L1::") || d.accept_prefix("L2::")) {
    }
  }

  uint32_t bytes() const { return count * type.bytes(); }

  MemoryUse decode_use(Decoder &d, Kind kind) const {
    const MemoryUse use{.kind = kind,
                        .space = space,
                        .bytes = bytes(),
                        .order = d.memory_order(/*is_always_strong=*/kind == Kind::atomic),
                        .returns_value = kind == Kind::read || d.name() == "atom",
                        .non_coherent =
                            kind == Kind::read && (d.accept("nc") || d.name() == "ldu")};
    d.require(use.returns_value || !use.order.acquires);
    d.require(kind != Kind::read || !use.order.releases);
    return use;
  }

  Space space;
  Type type;
  uint32_t count;
};

Elements read_all(const Registers &registers, const std::vector<Operand> &operands) {
  Elements elements;
  for (size_t i = 0; i < operands.size(); ++i)
    elements[i] = registers.read(operands[i]);
  return elements;
}

void write_all(Registers &registers, const std::vector<Operand> &operands, const Elements &elements,
               Lanes lanes) {
  for (size_t i = 0; i < operands.size(); ++i)
    registers.write(operands[i], elements[i], lanes);
}

Action load(Decoder &d) {
  const Shape shape(d);
  return [shape, use = shape.decode_use(d, Kind::read),
          results = d.results(0, shape.type, shape.count),
          address = d.address(1, shape.space)](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    const size_t size = shape.type.bytes();
    Elements elements{};
    GlobalOrdering ordering(warp, use);
    for (const int lane : Each(active)) {
      const std::byte *from =
          touch(warp, lane, address.space, addresses[lane], shape.bytes(), Kind::read);
      for (size_t i = 0; i < shape.count; ++i)
        std::memcpy(&elements[i][lane], from + i * size, size);
    }
    ordering.record(active, addresses);
    write_all(warp.registers, results, elements, active);
  };
}

Action store(Decoder &d) {
  const Shape shape(d);
  return [shape, use = shape.decode_use(d, Kind::write), address = d.address(0, shape.space),
          sources = d.sources(1, shape.type, shape.count)](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    const size_t size = shape.type.bytes();
    const Elements elements = read_all(warp.registers, sources);
    GlobalOrdering ordering(warp, use);
    Lanes unchanged = 0;
    for (const int lane : Each(active)) {
      std::array<std::byte, max_access_bytes> value;
      for (size_t i = 0; i < shape.count; ++i)
        std::memcpy(&value[i * size], &elements[i][lane], size);
      std::byte *to = touch(warp, lane, address.space, addresses[lane], shape.bytes(), Kind::write,
                            value.data());
      unchanged |= std::memcmp(to, value.data(), shape.bytes()) == 0 ? only(lane) : 0;
      std::memcpy(to, value.data(), shape.bytes());
    }
    ordering.record(active, addresses, unchanged);
  };
}

Action atomic(Decoder &d) {
  const Shape shape(d);
  const MemoryUse use = shape.decode_use(d, Kind::atomic);
  const Reduction reduction = decode_reduction(d, shape.space);
  const size_t first = use.returns_value ? 1 : 0;
  const auto results = first == 1 ? d.results(0, shape.type, shape.count) : std::vector<Operand>();
  const Address address = d.address(first, shape.space);
  const std::vector<Operand> b = d.sources(first + 1, shape.type, shape.count);
  const Operand c = reduction == Reduction::compare_exchange ? d.source(first + 2, shape.type)
                                                             : d.constant(0, shape.type);
  return [=](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    const PerLane<uint64_t> replacements = warp.registers.read(c);
    Elements elements = read_all(warp.registers, b);
    GlobalOrdering ordering(warp, use);
    for (const int lane : Each(active)) {
      std::byte *target =
          touch(warp, lane, address.space, addresses[lane], shape.bytes(), Kind::atomic);
      for (size_t i = 0; i < shape.count; ++i)
        elements[i][lane] = reduce_into(target + i * shape.type.bytes(), reduction, shape.type,
                                        elements[i][lane], replacements[lane]);
    }
    ordering.record(active, addresses);
    write_all(warp.registers, results, elements, active);
  };
}

Action convert_address(Decoder &d) {
  const uint64_t window = window_of(d.space());
  const Type type = d.type();
  d.require(type.bits == 64);
  return lanewise([shift = d.accept("to") ? -window : window](uint64_t a) { return a + shift; },
                  d.result(0, type), d.source(1, type));
}

Action map_to_block(Decoder &d) {
  d.ignore({"shared::cluster"});
  const Type type = d.type();
  const auto function = [](uint64_t address, uint64_t rank) {
    const uint64_t rank_field = types::b32.mask() & ~uint64_t{shared_offset_mask};
    return (address & ~rank_field) | rank << shared_rank_shift;
  };
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, types::u32));
}

Action prefetch(Decoder &d) {
  d.ignore({"tensormap", "L1", "L2"});
  d.accept_prefix("L2::");
  d.address(0, d.space());
  return nullptr;
}

Action create_policy(Decoder &d) {
  d.expect({"fractional", "b64"});
  while (d.accept_prefix("L2::")) {
  }
  if (d.operand_count() > 1)
    d.source(1, types::f32);
  return [policy = d.result(0, types::b64)](Warp &warp, Lanes active) {
    warp.registers.fill(policy, 0, active);
  };
}

} // namespace

InstructionSet memory_instructions() {
  return {{"ld", load},           {"ldu", load},          {"st", store},
          {"atom", atomic},       {"red", atomic},        {"cvta", convert_address},
          {"mapa", map_to_block}, {"prefetch", prefetch}, {"createpolicy", create_policy}};
}

} // namespace kiln::emulator
