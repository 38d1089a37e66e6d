// Logic, shifts, bit fields and moves.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"

#include <algorithm>
#include <bit>

namespace kiln::emulator {
namespace {

using types::b32;
using types::u32;

constexpr uint64_t low_bits(uint64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

/// Fills with the sign of a signed type, however far it shifts.
uint64_t shifted_right(uint64_t a, uint64_t count, Type type) {
  if (type.is_signed())
    return static_cast<int64_t>(a) >> std::min<uint64_t>(count, 63);
  return count >= 64 ? 0 : a >> count;
}

uint64_t shifted_left(uint64_t a, uint64_t count) { return count >= 64 ? 0 : a << count; }

/// Decodes `.clamp` or `.wrap`, as what they do to a count of bits.
auto count_limit(Decoder &d) {
  return [clamp = d.one_of<bool>({{"clamp", true}, {"wrap", false}})](uint64_t count) {
    return clamp ? std::min<uint64_t>(count, 32) : count % 32;
  };
}

template <class Function>
Action logic(Decoder &d) {
  const Type type = d.type();
  return lanewise(Function(), d.result(0, type), d.source(1, type), d.source(2, type));
}

Action invert(Decoder &d) {
  const Type type = d.type();
  return lanewise(std::bit_not(), d.result(0, type), d.source(1, type));
}

Action lookup_logic(Decoder &d) {
  d.expect({"b32"});
  const auto function = [table = d.immediate(4)](uint32_t a, uint32_t b, uint32_t c) {
    uint32_t bits = 0;
    for (const int row : Each(table & 0xff))
      bits |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    return bits;
  };
  return lanewise<uint32_t>(function, d.result(0, b32), d.source(1, b32), d.source(2, b32),
                            d.source(3, b32));
}

Action shift(Decoder &d) {
  const Type type = d.type();
  const auto function = [type, left = d.name() == "shl"](uint64_t a, uint64_t count) {
    return left ? shifted_left(a, count) : shifted_right(a, count, type);
  };
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, u32));
}

Action funnel_shift(Decoder &d) {
  d.expect({"b32"});
  const bool left = d.one_of<bool>({{"l", true}, {"r", false}});
  const auto function = [left, limit = count_limit(d)](uint64_t a, uint64_t b, uint64_t count) {
    return (b << 32 | a) >> (left ? 32 - limit(count) : limit(count));
  };
  return lanewise(function, d.result(0, b32), d.source(1, b32), d.source(2, b32), d.source(3, u32));
}

Action population_count(Decoder &d) {
  return lanewise([](uint64_t a) { return std::popcount(a); }, d.result(0, u32),
                  d.source(1, d.type()));
}

Action leading_zeros(Decoder &d) {
  const Type type = d.type();
  return lanewise([type](uint64_t a) { return type.bits - std::bit_width(a); }, d.result(0, u32),
                  d.source(1, type));
}

Action find_top_bit(Decoder &d) {
  const Type type = d.type();
  const auto function = [type, as_shift = d.accept("shiftamt")](uint64_t a) {
    const bool negative = type.is_signed() && static_cast<int64_t>(a) < 0;
    const int position = 63 - std::countl_zero(negative ? ~a : a);
    return as_shift && position >= 0 ? type.bits - 1 - position : position;
  };
  return lanewise(function, d.result(0, u32), d.source(1, type));
}

Action reverse_bits(Decoder &d) {
  const Type type = d.type();
  const auto function = [type](uint64_t a) {
    uint64_t reversed = 0;
    for (int i = 0; i < type.bits; ++i)
      reversed = reversed << 1 | (a >> i & 1);
    return reversed;
  };
  return lanewise(function, d.result(0, type), d.source(1, type));
}

/// The low `length` bits, extended as `type` asks.
uint64_t extend_field(uint64_t a, uint64_t length, Type type) {
  return length == 0 ? 0
                     : type.with_bits(static_cast<int>(std::min<uint64_t>(length, 64))).extend(a);
}

Action extract_field(Decoder &d) {
  const Type type = d.type();
  const auto function = [type](uint64_t a, uint64_t position, uint64_t length) {
    return extend_field(shifted_right(a, position & 0xff, type), length & 0xff, type);
  };
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, u32),
                  d.source(3, u32));
}

Action insert_field(Decoder &d) {
  const Type type = d.type();
  const auto function = [](uint64_t field, uint64_t a, uint64_t position, uint64_t length) {
    const uint64_t mask = shifted_left(low_bits(length & 0xff), position & 0xff);
    return (a & ~mask) | (shifted_left(field, position & 0xff) & mask);
  };
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, type),
                  d.source(3, u32), d.source(4, u32));
}

Action extend(Decoder &d) {
  const Type type = d.type();
  const auto function = [type, limit = count_limit(d)](uint64_t a, uint64_t length) {
    return extend_field(a, limit(length), type);
  };
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, u32));
}

Action bit_mask(Decoder &d) {
  d.expect({"b32"});
  const auto function = [limit = count_limit(d)](uint64_t position, uint64_t length) {
    return low_bits(limit(length)) << limit(position);
  };
  return lanewise(function, d.result(0, b32), d.source(1, u32), d.source(2, u32));
}

Action permute_bytes(Decoder &d) {
  d.expect({"b32"});
  const auto function = [](uint64_t a, uint64_t b, uint64_t selectors) {
    uint64_t bytes = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      const uint64_t byte = (b << 32 | a) >> (selectors % 8 * 8) & 0xff;
      bytes |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
    }
    return bytes;
  };
  return lanewise(function, d.result(0, b32), d.source(1, b32), d.source(2, b32), d.source(3, b32));
}

Action select(Decoder &d) {
  const Type type = d.type();
  const Operand result = d.result(0, type);
  const Operand a = d.source(1, type);
  const Operand b = d.source(2, type);
  const Operand condition = d.source(3, types::pred);
  const auto function = [](auto a, auto b, auto condition) { return (condition & 1) != 0 ? a : b; };
  return type.bits == 32 && !condition.negated
             ? lanewise<uint32_t>(function, result, a, b, condition)
             : lanewise(function, result, a, b, condition);
}

Type part_of(Decoder &d, Type whole, size_t parts) {
  d.require(parts == 1 || parts == 2 || parts == 4);
  d.require(whole.bytes() >= parts);
  return b32.with_bits(whole.bits / static_cast<int>(parts));
}

Action move_word(Operand to, Operand from) { return lanewise<uint32_t>(std::identity(), to, from); }

Action pack(Decoder &d, Type type, size_t count) {
  if (type.bits == 64 && count == 2) {
    const Operand result = d.result(0, type);
    const std::vector<Operand> words = d.sources(1, b32, count);
    return both(move_word(result.word(0, b32), words[0]), move_word(result.word(1, b32), words[1]));
  }
  return [result = d.result(0, type),
          parts = d.sources(1, part_of(d, type, count), count)](Warp &warp, Lanes active) {
    PerLane<uint64_t> whole{};
    for (size_t i = 0; i < parts.size(); ++i) {
      const PerLane<uint64_t> part = warp.registers.read(parts[i]);
      for (int lane = 0; lane < warp_size; ++lane)
        whole[lane] |= part[lane] << (i * parts[i].type.bits);
    }
    warp.registers.write(result, whole, active);
  };
}

Action unpack(Decoder &d, Type type, size_t count) {
  if (type.bits == 64 && count == 2) {
    const std::vector<Operand> words = d.results(0, b32, count);
    const Operand source = d.source(1, type);
    return both(move_word(words[0], source.word(0, b32)), move_word(words[1], source.word(1, b32)));
  }
  return [parts = d.results(0, part_of(d, type, count), count),
          source = d.source(1, type)](Warp &warp, Lanes active) {
    PerLane<uint64_t> rest = warp.registers.read(source);
    for (const Operand &part : parts) {
      warp.registers.write(part, rest, active);
      for (uint64_t &value : rest)
        value >>= part.type.bits % 64;
    }
  };
}

Action move(Decoder &d) {
  const Type type = d.type();
  if (d.term(0).kind == ptx::Term::Kind::vector)
    return unpack(d, type, d.term(0).items.size());
  if (d.term(1).kind == ptx::Term::Kind::vector)
    return pack(d, type, d.term(1).items.size());
  if (type.bits != 32)
    return lanewise(std::identity(), d.result(0, type), d.source(1, type));
  if (d.term(0).name != "_")
    d.set_role(Instruction::Role::rename);
  return move_word(d.result(0, type), d.source(1, type));
}

} // namespace

InstructionSet bit_instructions() {
  return {{"and", logic<std::bit_and<>>},
          {"or", logic<std::bit_or<>>},
          {"xor", logic<std::bit_xor<>>},
          {"not", invert},
          {"lop3", lookup_logic},
          {"shl", shift},
          {"shr", shift},
          {"shf", funnel_shift},
          {"popc", population_count},
          {"clz", leading_zeros},
          {"bfind", find_top_bit},
          {"brev", reverse_bits},
          {"bfe", extract_field},
          {"bfi", insert_field},
          {"szext", extend},
          {"bmsk", bit_mask},
          {"prmt", permute_bytes},
          {"selp", select},
          {"mov", move}};
}

} // namespace kiln::emulator
