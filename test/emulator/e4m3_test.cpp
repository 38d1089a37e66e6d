// The 8-bit float's conversions and wgmma, against values worked out from their definitions.

#include "test/emulator/harness.h"

#include "emulator/instructions/e4m3.h"

namespace kiln::emulator::test {
namespace {

using testing::HasSubstr;

TEST(E4m3, RoundsToNearestEven) {
  const auto value_of = [](int bits) {
    return bits < 8 ? std::ldexp(bits, -9) : std::ldexp(8 + bits % 8, bits / 8 - 10);
  };
  for (int bits = 0; bits < 0x7e; ++bits) {
    const double tie = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(from_e4m3(bits | 0x80), -value_of(bits));
    ASSERT_EQ(to_e4m3(-value_of(bits)), bits | 0x80);
    ASSERT_EQ(to_e4m3(std::nextafter(tie, 0)), bits);
    ASSERT_EQ(to_e4m3(tie), bits + bits % 2);
    ASSERT_EQ(to_e4m3(std::nextafter(tie, INFINITY)), bits + 1);
  }
}

TEST(E4m3, ConvertsPairsWithTheFirstOperandHigh) {
  const Snippet there_and_back{R"(
    cvt.rn.satfinite.e4m3x2.f32 %h0, 1.0, -1000.0;
    cvt.rn.f16x2.e4m3x2 %r0, %h0;
    cvt.u32.u16 %r1, %h0;
    @leader st.global.v2.b32 [out], {%r1, %r0};)"};
  expect_output(there_and_back, {0x38fe, 0x3c00df00});
  expect_output(there_and_back.with("1.0, -1000.0", "0fFFC00000, 0f7F800000"),
                {0x7f7e, 0x7fff5f00});
  EXPECT_THAT(error_of(there_and_back.without(".satfinite")), HasSubstr("`cvt.rn.e4m3x2.f32`"));
}

/// Shared memory holds 64 rows of 128 bytes with the 128-byte swizzle, which are A and also B.
/// `element` leaves in %r22 the value of row %r20 and column %r21, as an f32. `mmas` follow with
/// their descriptor in %d0, and each thread stores its accumulator, %r0-3.
Snippet product(const std::string &element, const std::string &mmas) {
  return {R"(
    mov.u32 %r20, 0;  mov.u32 %r21, thread;
  next_row:
    )" + element +
              R"(
    cvt.rn.satfinite.e4m3x2.f32 %h0, %r22, %r22;
    and.b32 %r23, %r20, 7;  shl.b32 %r23, %r23, 4;  xor.b32 %r23, %r23, thread;
    mad.lo.u32 %r23, %r20, 128, %r23;  add.u32 %r23, %r23, smem;
    st.shared.b8 [%r23], %h0;
    add.u32 %r20, %r20, 1;  setp.lt.u32 %p0, %r20, 64;  @%p0 bra next_row;
    fence.proxy.async;  bar.sync 0;
    shr.u32 %r23, smem, 4;  cvt.u64.u32 %d0, %r23;  or.b64 %d0, %d0, 0x4000004000010000;
    )" + mmas +
              R"(
    wgmma.commit_group.sync.aligned;  wgmma.wait_group.sync.aligned 0;
    mad.wide.u32 %d1, thread, 16, out;
    st.global.v4.b32 [%d1], {%r0, %r1, %r2, %r3};)",
          128};
}

std::string e4m3_mma(const std::string &operands) {
  return "wgmma.fence.sync.aligned;\n"
         "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%r0, %r1, %r2, %r3}, " +
         operands + ";\n";
}

/// The words that `product` stores for this result.
std::vector<uint32_t> stored(const std::function<float(int, int)> &result) {
  std::vector<uint32_t> words;
  for (int thread = 0; thread < 128; ++thread)
    for (int i = 0; i < 4; ++i)
      words.push_back(std::bit_cast<uint32_t>(
          result(thread / 32 * 16 + thread % 32 / 4 + i / 2 * 8, thread % 4 * 2 + i % 2)));
  return words;
}

const std::string pattern = "mad.lo.u32 %r22, %r20, %r21, %r20;  add.u32 %r22, %r22, %r21;\n"
                            "rem.u32 %r22, %r22, 13;  cvt.rn.f32.u32 %r22, %r22;";
int pattern_at(int row, int k) { return (row * k + row + k) % 13; }

TEST(E4m3, MultipliesFromSharedMemory) {
  // B begins 32 bytes into its rows.
  const Snippet snippet = product(pattern, "add.u64 %d1, %d0, 2;" + e4m3_mma("%d0, %d1, 0, -1, 1"));
  expect_output(snippet, stored([](int row, int column) {
                  int sum = 0;
                  for (int k = 0; k < 32; ++k)
                    sum -= pattern_at(row, k) * pattern_at(column, 32 + k);
                  return static_cast<float>(sum);
                }));
  EXPECT_EQ(run(snippet).counters.mma_flops, 2 * 64 * 8 * 32);
  EXPECT_THAT(error_of(snippet.with("-1, 1;", "-1, 1, 0, 0;")), HasSubstr("too many operands"));
  expect_fault(snippet.without("fence.proxy.async;"), HasSubstr("missing proxy fence"));
}

TEST(E4m3, MultipliesFromRegisters) {
  // Lane l holds a 1 in byte 1 of register 0, and a 2 in byte 3 of register 3, if l % 4 is 2.
  const std::string a = "and.b32 %r8, lane, 3;  setp.eq.u32 %p1, %r8, 2;\n"
                        "selp.b32 %r4, 0x3800, 0, %p1;  selp.b32 %r7, 0x40000000, 0, %p1;\n"
                        "mov.b32 %r5, 0;  mov.b32 %r6, 0;\n";
  expect_output(product(pattern, a + e4m3_mma("{%r4, %r5, %r6, %r7}, %d0, 0, 1, 1")),
                stored([](int row, int column) {
                  return static_cast<float>(row % 16 < 8 ? pattern_at(column, 9)
                                                         : 2 * pattern_at(column, 27));
                }));
}

TEST(E4m3, SumsKeepThirteenFractionBits) {
  const auto after_32_ones = [](const std::string &start) {
    std::string set;
    for (const char *name : {"%r0", "%r1", "%r2", "%r3"})
      set += "mov.f32 " + std::string(name) + ", " + start + ";\n";
    return std::bit_cast<float>(
        run(product("mov.f32 %r22, 1.0;", set + e4m3_mma("%d0, %d0, 1, 1, 1"))).out[0]);
  };
  EXPECT_EQ(after_32_ones("8192.75"), 8224);
  EXPECT_EQ(after_32_ones("-8192.75"), -8160);
  EXPECT_EQ(after_32_ones("16383.0"), 16414);
  EXPECT_EQ(after_32_ones("16384.0"), 16384);
  EXPECT_EQ(after_32_ones("0f7F800000"), INFINITY);
  EXPECT_TRUE(std::isnan(after_32_ones("0f7FC00000")));
}

} // namespace
} // namespace kiln::emulator::test
