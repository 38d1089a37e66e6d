// Exchanges between the lanes of a warp. They wait for their members, but order no memory.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/members.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

using types::b32;
using types::pred;

enum class Shuffle : uint8_t { up, down, butterfly, index };

/// The lane to read, unless that is out of range.
std::optional<int> shuffle_source(Shuffle mode, int lane, uint32_t b, uint32_t c) {
  const int distance = static_cast<int>(b % warp_size);
  const int segment_mask = static_cast<int>((c >> 8) % warp_size);
  const int limit = (lane & segment_mask) | (static_cast<int>(c % warp_size) & ~segment_mask);
  int source = (lane & segment_mask) | (distance & ~segment_mask);
  if (mode == Shuffle::up)
    source = lane - distance;
  else if (mode == Shuffle::down)
    source = lane + distance;
  else if (mode == Shuffle::butterfly)
    source = lane ^ distance;
  const bool in_range = mode == Shuffle::up ? source >= limit : source <= limit;
  return in_range ? std::optional(source) : std::nullopt;
}

Action shuffle(Decoder &d) {
  d.expect({"sync", "b32"});
  const auto mode = d.one_of<Shuffle>({{"up", Shuffle::up},
                                       {"down", Shuffle::down},
                                       {"bfly", Shuffle::butterfly},
                                       {"idx", Shuffle::index}});
  const auto results = d.result_and_predicate(0, b32);
  const Operand a = d.source(1, b32);
  const Operand b = d.source(2, b32);
  const Operand c = d.source(3, b32);
  return with_members(d.source(4, b32), [=](Warp &warp, Lanes members) {
    Registers &registers = warp.registers;
    PerLane<uint32_t> values{};
    Lanes in_range = 0;
    for (const int lane : Each(members)) {
      const std::optional<int> source =
          shuffle_source(mode, lane, registers[b.slot][lane], registers[c.slot][lane]);
      const int from = source.value_or(lane);
      values[lane] = contains(members, from) ? registers[a.slot][from] : poison_word;
      in_range |= source ? only(lane) : 0;
    }
    registers.write_words(results.first, values, members);
    registers.write_predicate(results.second, in_range, members);
  });
}

Action vote(Decoder &d) {
  d.expect({"sync"});
  using Tally = uint32_t (*)(Lanes ayes, Lanes members);
  const auto tally = d.one_of<Tally>({
      {"all", [](Lanes ayes, Lanes members) -> uint32_t { return ayes == members ? 1 : 0; }},
      {"any", [](Lanes ayes, Lanes) -> uint32_t { return ayes != 0 ? 1 : 0; }},
      {"uni", [](Lanes ayes, Lanes all) -> uint32_t { return ayes == 0 || ayes == all ? 1 : 0; }},
      {"ballot", [](Lanes ayes, Lanes) { return ayes; }},
  });
  const Operand result = d.result(0, d.type());
  const Operand a = d.source(1, pred);
  return with_members(d.source(2, b32), [=](Warp &warp, Lanes members) {
    warp.registers.fill(result, tally(warp.registers.read_predicate(a) & members, members),
                        members);
  });
}

Action reduce(Decoder &d) {
  d.expect({"sync"});
  using Combine = int64_t (*)(int64_t, int64_t);
  const auto combine = d.one_of<Combine>({
      {"add", [](int64_t a, int64_t b) { return a + b; }},
      {"min", [](int64_t a, int64_t b) { return std::min(a, b); }},
      {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
      {"and", [](int64_t a, int64_t b) { return a & b; }},
      {"or", [](int64_t a, int64_t b) { return a | b; }},
      {"xor", [](int64_t a, int64_t b) { return a ^ b; }},
  });
  const Type type = d.type();
  d.require(type.bits == 32 && !type.is_float());
  const Operand result = d.result(0, type);
  const Operand a = d.source(1, type);
  return with_members(d.source(2, b32), [=](Warp &warp, Lanes members) {
    const auto values = std::bit_cast<PerLane<int64_t>>(warp.registers.read(a));
    int64_t total = values[first_of(members)];
    for (const int lane : Each(members & (members - 1)))
      total = combine(total, values[lane]);
    warp.registers.fill(result, total, members);
  });
}

Action elect(Decoder &d) {
  d.expect({"sync"});
  const auto results = d.result_and_predicate(0, b32);
  return with_members(d.source(1, b32), [=](Warp &warp, Lanes members) {
    warp.registers.fill(results.first, first_of(members), members);
    warp.registers.write_predicate(results.second, only(first_of(members)), members);
  });
}

Action active_mask(Decoder &d) {
  d.expect({"b32"});
  return [result = d.result(0, b32)](Warp &warp, Lanes active) {
    warp.registers.fill(result, active, active);
  };
}

} // namespace

InstructionSet collective_instructions() {
  return {{"shfl", shuffle},
          {"vote", vote},
          {"redux", reduce},
          {"elect", elect},
          {"activemask", active_mask}};
}

} // namespace kiln::emulator
