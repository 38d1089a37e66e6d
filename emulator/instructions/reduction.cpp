#include "emulator/instructions/reduction.h"

#include "emulator/instructions/real.h"

#include <atomic>

namespace kiln::emulator {
namespace {

uint64_t combine_floats(Reduction reduction, Type type, uint64_t a, uint64_t b) {
  if (type.packed)
    return combine_floats(reduction, type.element(), a >> 16, b >> 16) << 16 |
           combine_floats(reduction, type.element(), a, b);
  const double x = to_real(a, type);
  const double y = to_real(b, type);
  if (reduction == Reduction::add_flushing && type == types::f32)
    return from_real(flush_subnormal(flush_subnormal(x, type) + flush_subnormal(y, type), type),
                     type);
  if (reduction == Reduction::add || reduction == Reduction::add_flushing)
    return from_real(x + y, type);
  return from_real(reduction == Reduction::min ? std::fmin(x, y) : std::fmax(x, y), type);
}

uint64_t combine(Reduction reduction, Type type, uint64_t a, uint64_t b, uint64_t c) {
  if (type.is_float())
    return combine_floats(reduction, type, a, b);
  const bool a_is_less =
      type.is_signed() ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  switch (reduction) {
  case Reduction::add:
  case Reduction::add_flushing:
    return a + b;
  case Reduction::min:
    return a_is_less ? a : b;
  case Reduction::max:
    return a_is_less ? b : a;
  case Reduction::increment:
    return a_is_less ? a + 1 : 0;
  case Reduction::decrement:
    return a == 0 || a > b ? b : a - 1;
  case Reduction::bit_and:
    return a & b;
  case Reduction::bit_or:
    return a | b;
  case Reduction::bit_xor:
    return a ^ b;
  case Reduction::compare_exchange:
    return a == b ? c : a;
  case Reduction::exchange:
    break;
  }
  return b;
}

} // namespace

Reduction decode_reduction(Decoder &d, Space space) {
  const bool is_shared = space == Space::shared || space == Space::shared_cluster;
  d.ignore({"noftz"});
  return d.one_of<Reduction>({{"add", is_shared ? Reduction::add : Reduction::add_flushing},
                              {"min", Reduction::min},
                              {"max", Reduction::max},
                              {"inc", Reduction::increment},
                              {"dec", Reduction::decrement},
                              {"and", Reduction::bit_and},
                              {"or", Reduction::bit_or},
                              {"xor", Reduction::bit_xor},
                              {"exch", Reduction::exchange},
                              {"cas", Reduction::compare_exchange}});
}

uint64_t reduce_into(std::byte *target, Reduction reduction, Type type, uint64_t b, uint64_t c) {
  const auto update = [&]<class Word>(Word old) -> uint64_t {
    const std::atomic_ref<Word> word(*reinterpret_cast<Word *>(target));
    old = word.load();
    while (!word.compare_exchange_weak(
        old, static_cast<Word>(combine(reduction, type, type.extend(old), b, c)))) {
    }
    return old;
  };
  switch (type.bits) {
  case 8:
    return update(uint8_t{});
  case 16:
    return update(uint16_t{});
  case 32:
    return update(uint32_t{});
  default:
    return update(uint64_t{});
  }
}

} // namespace kiln::emulator
