// Each probe runs one instruction on every pair of some special values, and on random ones.
//
// Its inputs are A, B and C (64 bits), their low words a, b and c, their low halves ha, hb and hc,
// A's high word e, and the predicate p. It writes D, d, hd or the predicate q. `slot` is the
// address of 8 bytes of global memory that hold A.

#include "test/emulator/probes/probe.h"

#include "emulator/text.h"

namespace kiln::emulator::test {
namespace {

enum class Inputs { integers, counts, f32, f16, bf16 };

constexpr std::string_view kernel_start = R"(.version 8.3
.target sm_90a
.address_size 64
.visible .entry probe(.param .align 64 .b8 map[128], .param .u64 in, .param .u64 out,
                      .param .align 8 .b8 arguments[56]) {
  .reg .pred p, q;
  .reg .b16 ha, hb, hc, hd;
  .reg .b32 a, b, c, d, e, i;
  .reg .b64 A, B, C, D, slot;
  mov.u32 a, %ctaid.x;  mov.u32 b, %tid.x;  mad.lo.u32 i, a, 128, b;
  ld.param.u64 slot, [in];  mad.wide.u32 slot, i, 24, slot;
  ld.global.b64 A, [slot];  ld.global.b64 B, [slot+8];  ld.global.b64 C, [slot+16];
  mov.b64 {a, e}, A;  cvt.u32.u64 b, B;  cvt.u32.u64 c, C;
  cvt.u16.u32 ha, a;  cvt.u16.u32 hb, b;  cvt.u16.u32 hc, c;
  and.b32 d, c, 1;  setp.ne.u32 p, d, 0;
  mov.b64 D, 0;  mov.b32 d, 0;  mov.b16 hd, 0;  mov.pred q, 0;
  ld.param.u64 slot, [out];  mad.wide.u32 slot, i, 8, slot;  st.global.b64 [slot], A;
)";

constexpr std::string_view kernel_end = R"(;
  cvt.u32.u16 a, hd;  xor.b32 d, d, a;  selp.b32 a, 1, 0, q;  mov.b64 A, {d, a};  xor.b64 D, D, A;
  st.global.b64 [slot], D;
}
)";

std::vector<uint64_t> special_values(Inputs inputs) {
  switch (inputs) {
  case Inputs::f32:
    return {0,          0x80000000, 1,          0x807fffff, 0x00800000, 0x3f800000,
            0xbf800000, 0x3f000000, 0x3fc00000, 0xc0200000, 0x3f808000, 0x3f801000,
            0x33000000, 0x477ff000, 0x4f000000, 0xcf000000, 0x4f800000, 0x5f000000,
            0x7f7fffff, 0xff7fffff, 0x7f800000, 0xff800000, 0x7fc00000, 0xffc00001};
  case Inputs::f16:
    return {0, 0x8000, 1, 0x83ff, 0x400, 0x3c00, 0xbe00, 0x7bff, 0x7c00, 0xfc00, 0x7e00};
  case Inputs::bf16:
    return {0, 0x8000, 1, 0x807f, 0x80, 0x3f80, 0xbfc0, 0x7f7f, 0x7f80, 0xff80, 0x7fc0};
  default:
    return {0,      1,          2,          31,         32,         64,         0x7fff,
            0x8000, 0x7fffffff, 0x80000000, 0xffffffff, 1ULL << 63, ~0ULL >> 1, ~0ULL};
  }
}

/// Floats have exponents near 0, so that they cancel and round.
uint64_t random_value(Inputs inputs, Random &random) {
  uint64_t bits = random();
  bits = bits << 32 | random();
  switch (inputs) {
  case Inputs::f32:
    return (bits & 0x87ffffff) + 0x3c000000;
  case Inputs::f16:
    return (bits & 0x9fff9fff) + 0x2c002c00;
  case Inputs::bf16:
    return (bits & 0x87ff87ff) + 0x3c003c00;
  default:
    return random() % 2 == 0 ? bits : static_cast<int64_t>(bits) >> random() % 64;
  }
}

Probe probe(Inputs inputs, const std::string &instruction, std::optional<Tolerance> tolerance) {
  Probe probe{.name = instruction,
              .kernel = "probe",
              .ptx = concat(kernel_start, instruction, kernel_end),
              .blocks = tolerance ? 1U : 12U,
              .tolerance = tolerance};
  const std::vector<uint64_t> special = special_values(inputs);
  const size_t n = special.size();
  Random random(1);
  for (size_t i = 0; i < size_t{probe.blocks} * probe.threads; ++i) {
    std::array<uint64_t, 3> values{};
    for (uint64_t &value : values)
      value = random_value(inputs, random);
    if (tolerance && i < n)
      values[0] = special[i];
    else if (!tolerance && i < n * n)
      values = {special[i % n], special[i / n], special[random() % n]};
    else if (inputs == Inputs::counts)
      values = {values[0], random() % 70, random() % 70};
    for (const uint64_t value : values)
      probe.input.insert(probe.input.end(),
                         {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)});
    probe.output.insert(probe.output.end(), {0, 0});
  }
  return probe;
}

class Probes {
public:
  /// Each `(x|y)` in a pattern stands for each of its choices in turn.
  void add(Inputs inputs, const std::string &pattern, std::optional<Tolerance> tolerance = {}) {
    const size_t open = pattern.find('(');
    if (open == std::string::npos) {
      all.push_back(probe(inputs, pattern, tolerance));
      return;
    }
    const size_t close = pattern.find(')', open);
    for (size_t begin = open, end = 0; begin != close; begin = end) {
      end = pattern.find_first_of("|)", begin + 1);
      add(inputs,
          pattern.substr(0, open) + pattern.substr(begin + 1, end - begin - 1) +
              pattern.substr(close + 1),
          tolerance);
    }
  }

  void add_all(Inputs inputs, std::initializer_list<const char *> patterns) {
    for (const char *pattern : patterns)
      add(inputs, pattern);
  }

  std::vector<Probe> all;
};

void add_integers(Probes &probes) {
  probes.add_all(
      Inputs::integers,
      {"(add|sub|mul.lo|mul.hi|min|max).(s|u)(16 hd, ha, hb|32 d, a, b|64 D, A, B)",
       "setp.ne.s32 p, b, 0; @p (div|rem).(s|u)32 d, a, b",
       "setp.ne.s64 p, B, 0; @p (div|rem).(s|u)64 D, A, B",
       "mul.wide.(s|u)(16 d, ha, hb|32 D, a, b)", "mad.(lo|hi).(s|u)32 d, a, b, c",
       "mad.wide.(s|u)32 D, a, b, C", "(min|max).relu.s32 d, a, b",
       "(neg|abs).s(16 hd, ha|32 d, a|64 D, A)", "(and|or|xor).(b16 hd, ha, hb|b64 D, A, B)",
       "not.(b32 d, a|pred q, p)", "lop3.b32 d, a, b, c, (0x1e|0xca)",
       "(popc|clz).(b32 d, a|b64 d, A)", "brev.(b32 d, a|b64 D, A)",
       "bfind(|.shiftamt).(s|u)(32 d, a|64 d, A)", "prmt.b32 d, a, b, c",
       "selp.(b16 hd, ha, hb|f32 d, a, b|b64 D, A, B), p", "mov.b32 (d, {hb, ha}|{_, hd}, a)",
       "mov.b64 D, {ha, hb, hc, ha}",
       "setp.(eq|ne|lt|le|gt|ge).(s16 q, ha, hb|u32 q, a, b|s64 q, A, B)",
       "setp.(lo|ls|hi|hs).u64 q, A, B", "setp.lt.(and|or|xor).s32 q, a, b, !p",
       "setp.lt.s32 p|q, a, b", "set.lt.(u32|f32).s32 d, a, b",
       "cvt.(s64|u64).(s8 D, ha|u8 D, ha|s16 D, ha|s32 D, a|u32 D, a)",
       "cvt(|.sat).(s8.s64 d|u8.s64 d|s16.u64 hd|u16.s64 hd|s32.s64 d|u32.u64 d), A",
       "cvt.(rn|rz|rm|rp).f32.(s32 d, a|u32 d, a|s64 d, A|u64 d, A)",
       "cvt.rn.(f16|bf16).(s16 hd, ha|s32 hd, a|u64 hd, A)",
       "ld.global.(s8 d|u8 hd|s16 D|u16 d|s32 D|v2.b16 {hd, hc}), [slot]",
       // NOLINTNEXTLINE(bugprone-suspicious-missing-comma)
       "atom.global.(add.u|min.s|max.u|inc.u|dec.u|and.b|or.b|xor.b|exch.b)32 d, [slot], "
       "b; ld.global.b64 D, [slot]",
       "atom.global.cas.b32 d, [slot], b, c; ld.global.b64 D, [slot]",
       "red.global.(add.u|min.s|max.u)64 [slot], B; ld.global.b64 D, [slot]"});
  probes.add_all(Inputs::counts,
                 {"(shl.b|shr.s|shr.u)(16 hd, ha|32 d, a|64 D, A), b",
                  "shf.(l|r).(clamp|wrap).b32 d, a, e, c",
                  "and.b32 b, b, 255; and.b32 c, c, 255; bfe.(s|u)(32 d, a|64 D, A), b, c",
                  "and.b32 b, b, 255; and.b32 c, c, 255; bfi.(b32 d, a, e|b64 D, A, C), b, c",
                  "bmsk.(clamp|wrap).b32 d, b, c", "szext.(clamp|wrap).(s|u)32 d, a, b"});
}

void add_collectives(Probes &probes) {
  probes.add_all(Inputs::counts,
                 {"shfl.sync.(up|down|bfly|idx).b32 d|q, a, b, (0|31|0x181f), -1",
                  "vote.sync.ballot.b32 d, !p, -1",
                  "setp.lt.u32 p, b, 68; vote.sync.(all|any|uni).pred q, p, -1",
                  "redux.sync.(add.s|min.s|max.s|min.u|or.b|and.b|xor.b)32 d, a, -1",
                  "elect.sync d|q, -1", "mov.u32 d, %lanemask_(eq|lt|le|gt|ge)"});
}

void add_floats(Probes &probes) {
  probes.add_all(
      Inputs::f32,
      {"(add|sub|mul|div).(rn|rz|rm|rp).f32 d, a, b", "(add|mul).rn.(ftz|sat).f32 d, a, b",
       "fma.(rn|rz|rm|rp|rn.ftz|rn.sat).f32 d, a, b, c", "(rcp|sqrt).(rn|rz|rp|rn.ftz).f32 d, a",
       "(min|max)(|.NaN|.ftz).f32 d, a, b", "(neg|abs)(|.ftz).f32 d, a", "copysign.f32 d, a, b",
       "testp.(finite|infinite|number|notanumber|normal|subnormal).f32 q, a",
       "setp.(eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan|eq.ftz).f32 q, a, b",
       "cvt.(rni|rzi|rmi|rpi).(s32|f32).f32 d, a",
       "cvt.rzi.(u32.f32 d|s64.f32 D|u64.f32 D|s16.f32 hd|u16.f32 hd), a",
       "cvt.(sat|ftz|rpi.ftz).f32.f32 d, a", "cvt.(rn|rz|rm|rp|rn.relu).(f16|bf16).f32 hd, a",
       "cvt.(rn|rz|rn.relu|rn.satfinite).(f16x2|bf16x2).f32 d, a, b",
       "red.global.add.f32 [slot], b; ld.global.b32 d, [slot]"});
  for (const auto &[inputs, type] : {std::pair{Inputs::f16, "f16"}, {Inputs::bf16, "bf16"}})
    for (const std::string pattern :
         {"(add.rn|sub.rn|mul.rn|min|max|max.NaN).T( hd, ha, hb|x2 d, a, b)",
          "fma.rn(|.relu).Tx2 d, a, b, c", "(neg|abs).Tx2 d, a", "setp.(lt|neu).T q, ha, hb",
          "setp.le.Tx2 p|q, a, b", "set.gt.(u32|Tx2).Tx2 d, a, b", "cvt.f32.T d, ha",
          "cvt.rzi.s32.T d, ha", "cvt.rmi.T.T hd, ha",
          "red.global.add.noftz.Tx2 [slot], b; ld.global.b32 d, [slot]"}) {
      std::string typed;
      for (const char c : pattern)
        typed += c == 'T' ? type : std::string(1, c);
      probes.add(inputs, typed);
    }
}

/// The ISA's own bounds, plus the emulator's half unit of rounding.
void add_approximations(Probes &probes) {
  constexpr double ulp = 0x1p-23;
  constexpr double subnormal = 0x1p-148;
  probes.add(Inputs::f32, "ex2.approx(|.ftz).f32 d, a", Tolerance{2.5 * ulp, subnormal});
  probes.add(Inputs::f32, "lg2.approx(|.ftz).f32 d, a", Tolerance{2.5 * ulp, 0x1p-22});
  probes.add(Inputs::f32, "(rcp|sqrt).approx(|.ftz).f32 d, a", Tolerance{1.5 * ulp, subnormal});
  probes.add(Inputs::f32, "rsqrt.approx(|.ftz).f32 d, a", Tolerance{1.6 * ulp});
  probes.add(Inputs::f32, "div.(approx|full)(|.ftz).f32 d, a, b", Tolerance{2.5 * ulp, subnormal});
  probes.add(Inputs::f32, "tanh.approx.f32 d, a", Tolerance{0x1p-11});
  probes.add(Inputs::f32, "min.f32 a, a, 300.0; max.f32 a, a, -300.0; (sin|cos).approx.f32 d, a",
             Tolerance{.absolute = 0x1p-14});
  probes.add(Inputs::f16, "(ex2|tanh).approx.f16 hc, ha; cvt.f32.f16 d, hc",
             Tolerance{0x1p-9, 0x1p-24});
  probes.add(Inputs::bf16, "(ex2.approx.ftz|tanh.approx).bf16 hc, ha; cvt.f32.bf16 d, hc",
             Tolerance{0x1.8p-7});
}

} // namespace

std::vector<Probe> scalar_probes() {
  Probes probes;
  add_integers(probes);
  add_collectives(probes);
  add_floats(probes);
  add_approximations(probes);
  return std::move(probes.all);
}

} // namespace kiln::emulator::test
