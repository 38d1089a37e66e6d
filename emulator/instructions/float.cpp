// Floating-point arithmetic on f64, f32, f16, bf16 and their pairs. The approximate instructions
// give the correctly rounded result here.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"
#include "emulator/instructions/real.h"

#include <limits>
#include <utility>

namespace kiln::emulator {
namespace {

/// The type, and the modifiers that most of these instructions share.
struct Mode {
  explicit Mode(Decoder &d)
      : type(d.type()), rounding(d.accept_one_of<Rounding>({{"rn", Rounding::nearest},
                                                            {"rz", Rounding::zero},
                                                            {"rm", Rounding::down},
                                                            {"rp", Rounding::up}})
                                     .value_or(Rounding::nearest)),
        flushes(d.accept("ftz")), saturates(d.accept("sat")), rectifies(d.accept("relu")) {
    d.require(type.element().bits <= 32 ||
              (rounding == Rounding::nearest && !flushes && !saturates && !rectifies));
  }

  /// Whether the host's own float arithmetic does the job.
  bool is_native() const {
    return type.element() == types::f32 && rounding == Rounding::nearest && !saturates;
  }

  double read(uint64_t bits) const {
    const double value = to_real(bits, type.element());
    return flushes ? flush_subnormal(value, type.element()) : value;
  }

  uint64_t round(double value) const {
    if (saturates)
      value = saturate(value);
    if (rectifies && value <= 0)
      value = 0;
    const uint64_t bits = from_real(value, type.element(), rounding);
    return flushes ? from_real(read(bits), type.element()) : bits;
  }

  Type type;
  Rounding rounding;
  bool flushes, saturates, rectifies;
};

/// `exact` works on doubles and is then rounded. `native` works on floats, where it is the faster
/// way to the same result, and on the doubles of f64.
template <size_t Arity, class Exact, class Native>
Action arithmetic(Decoder &d, const Mode &mode, Exact exact, Native native) {
  const auto in_software = [=](auto... operands) {
    const uint64_t low = mode.round(exact(mode.read(operands)...));
    return mode.type.packed && mode.type.bits == 32
               ? mode.round(exact(mode.read(operands >> 16)...)) << 16 | low
               : low;
  };
  const auto flush = [limit = mode.flushes ? std::numeric_limits<float>::min() : 0](float value) {
    return std::abs(value) < limit ? std::copysign(0.0F, value) : value;
  };
  const auto on_host = [=](auto... operands) {
    const float value = flush(native(flush(operands)...));
    return std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
  };
  const auto in_f64 = [=](auto... operands) {
    return from_real(native(std::bit_cast<double>(operands)...), mode.type);
  };
  const auto on = [&](auto... operands) {
    if (mode.type.element().bits == 64)
      return lanewise(in_f64, operands...);
    return mode.is_native() ? lanewise<float>(on_host, operands...)
                            : lanewise(in_software, operands...);
  };
  const auto by_words = [&](auto... operands) {
    return mode.type == types::f32x2
               ? both(on(operands.word(0, types::f32)...), on(operands.word(1, types::f32)...))
               : on(operands...);
  };
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return by_words(d.result(0, mode.type), d.source(I + 1, mode.type)...);
  }(std::make_index_sequence<Arity>());
}

/// For the sums that take all but their last operand in 16 bits, such as `fma.rn.f32.f16`.
template <size_t Arity, class Exact, class Native>
Action maybe_mixed(Decoder &d, const Mode &mode, Exact exact, Native native) {
  const auto narrow = d.accept_one_of<Type>({{"f16", types::f16}, {"bf16", types::bf16}});
  if (!narrow)
    return arithmetic<Arity>(d, mode, exact, native);
  d.require(mode.type == types::f32 && !mode.flushes);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    const auto function = [=, type = *narrow](uint64_t last, auto... others) {
      return mode.round(exact(to_real(others, type)..., mode.read(last)));
    };
    return lanewise(function, d.result(0, mode.type), d.source(Arity, mode.type),
                    d.source(I + 1, *narrow)...);
  }(std::make_index_sequence<Arity - 1>());
}

Action add(Decoder &d) {
  const Mode mode(d);
  const float sign = d.name() == "sub" ? -1 : 1;
  return maybe_mixed<2>(
      d, mode, [=](double a, double b) { return sum_for_rounding(a, sign * b, mode.rounding); },
      [=](auto a, auto b) { return a + sign * b; });
}

Action multiply_floats(Decoder &d) {
  return arithmetic<2>(d, Mode(d), std::multiplies(), std::multiplies());
}

Action multiply_add(Decoder &d) {
  const Mode mode(d);
  return maybe_mixed<3>(
      d, mode,
      [=](double a, double b, double c) { return sum_for_rounding(a * b, c, mode.rounding); },
      [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

Action divide(Decoder &d) {
  d.ignore({"full"});
  // div.approx multiplies by a reciprocal, which is flushed to zero for a huge divisor.
  const auto function = [approximate = d.accept("approx")](auto a, auto b) {
    return approximate && std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, static_cast<float>(b))
                                                 : a / b;
  };
  return arithmetic<2>(d, Mode(d), function, function);
}

Action extremum(Decoder &d) {
  const bool is_max = d.name() == "max";
  const auto function = [is_max, keeps_nan = d.accept("NaN")](auto a, auto b) {
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    const auto of_numbers = a_is_less == is_max ? b : a;
    const auto with_nan = std::isnan(a) == keeps_nan ? a : b;
    return std::isunordered(a, b) ? with_nan : of_numbers;
  };
  const Mode mode(d);
  if (d.operand_count() < 4)
    return arithmetic<2>(d, mode, function, function);
  d.require(mode.type == types::f32);
  const auto of_three = [=](auto a, auto b, auto c) { return function(function(a, b), c); };
  return arithmetic<3>(d, mode, of_three, of_three);
}

Action unary(Decoder &d, double (*function)(double)) {
  d.ignore({"approx"});
  return arithmetic<1>(d, Mode(d), function,
                       [function](auto a) { return static_cast<decltype(a)>(function(a)); });
}

Action copy_sign(Decoder &d) {
  const Type type = d.type();
  d.require(type.bits >= 32 && !type.packed);
  const uint64_t top = uint64_t{1} << (type.bits - 1);
  return lanewise([top](uint64_t sign, uint64_t a) { return (a & ~top) | (sign & top); },
                  d.result(0, type), d.source(1, type), d.source(2, type));
}

} // namespace

InstructionSet float_instructions() {
  return {
      {"add", add},
      {"sub", add},
      {"mul", multiply_floats},
      {"fma", multiply_add},
      {"mad", multiply_add},
      {"div", divide},
      {"min", extremum},
      {"max", extremum},
      {"copysign", copy_sign},
      {"neg", [](Decoder &d) { return unary(d, [](double a) { return -a; }); }},
      {"abs", [](Decoder &d) { return unary(d, [](double a) { return std::abs(a); }); }},
      {"rcp", [](Decoder &d) { return unary(d, [](double a) { return 1 / a; }); }},
      {"sqrt", [](Decoder &d) { return unary(d, [](double a) { return std::sqrt(a); }); }},
      {"rsqrt", [](Decoder &d) { return unary(d, [](double a) { return 1 / std::sqrt(a); }); }},
      {"ex2", [](Decoder &d) { return unary(d, [](double a) { return std::exp2(a); }); }},
      {"lg2", [](Decoder &d) { return unary(d, [](double a) { return std::log2(a); }); }},
      {"tanh", [](Decoder &d) { return unary(d, [](double a) { return std::tanh(a); }); }},
      {"sin", [](Decoder &d) { return unary(d, [](double a) { return std::sin(a); }); }},
      {"cos", [](Decoder &d) { return unary(d, [](double a) { return std::cos(a); }); }},
  };
}

} // namespace kiln::emulator
