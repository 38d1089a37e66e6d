// MMAs in s8 and tf32, with each fragment placed by the formulas of the PTX ISA.

#include "test/emulator/harness.h"

#include <bit>
#include <functional>

namespace kiln::emulator::test {
namespace {

/// A lane's word of a fragment, from its `groupID` and `threadID_in_group`.
using FragmentWord = std::function<uint32_t(int group, int thread, int index)>;

/// Each lane has A in %r4-7, B in %r8-9 and C in %r0-3, which `mma` replaces. %d0 describes the
/// same B in shared memory, unswizzled. Every warp must then hold `d`.
void expect_sums(const std::string &mma, const FragmentWord &a, const FragmentWord &b,
                 const FragmentWord &c, const FragmentWord &d) {
  Snippet snippet{R"(
    mad.wide.u32 %d1, lane, 48, in;
    ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d1];
    ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%d1+16];
    ld.global.v2.b32 {%r8, %r9}, [%d1+32];
    mad.lo.u32 %r10, lane, 4, smem;  setp.eq.u32 %p0, warp, 0;
    @%p0 st.shared.b32 [%r10], %r8;  @%p0 st.shared.b32 [%r10+128], %r9;
    fence.proxy.async;  bar.sync 0;
    shr.u32 %r10, smem, 4;  cvt.u64.u32 %d0, %r10;  or.b64 %d0, %d0, 0x80000;
    wgmma.fence.sync.aligned;
    )" + mma + R"(;
    wgmma.commit_group.sync.aligned;  wgmma.wait_group.sync.aligned 0;
    mad.wide.u32 %d1, thread, 16, out;
    st.global.v4.b32 [%d1], {%r0, %r1, %r2, %r3};)",
                  128};
  for (int lane = 0; lane < 32; ++lane)
    for (const FragmentWord &fragment : {c, a, b})
      for (int i = 0; i < 4; ++i)
        snippet.input.push_back(fragment(lane >> 2, lane % 4, i));
  std::vector<uint32_t> sums;
  for (int thread = 0; thread < 128; ++thread)
    for (int i = 0; i < 4; ++i)
      sums.push_back(d(thread % 32 >> 2, thread % 4, i));
  SCOPED_TRACE(mma);
  expect_output(snippet, sums);
}

int byte_of_a(int row, int k) { return (row * 37 + k * 101 + row * k) % 256 - 128; }
int byte_of_b(int k, int column) { return (k * 59 + column * 83 + 7) % 256 - 128; }

/// Element i of a lane's sums, over `depth` steps.
int sum_in(int group, int thread, int i, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k)
    sum += byte_of_a(group + i / 2 * 8, k) * byte_of_b(k, thread * 2 + (i & 1));
  return sum;
}

const std::string sums_and_a = " {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, ";

TEST(S8, SumsWrap) {
  const auto word_of = [](int index, const auto &element) {
    uint32_t word = 0;
    for (int i = 4 * index; i < 4 * index + 4; ++i)
      word |= (element(i) & 0xffU) << i % 4 * 8;
    return word;
  };
  const auto a = [&](int group, int thread, int index) {
    return word_of(index, [&](int i) {
      return byte_of_a(i < 4 || (i >= 8 && i < 12) ? group : group + 8,
                       thread * 4 + (i & 3) + (i < 8 ? 0 : 16));
    });
  };
  const auto b = [&](int group, int thread, int index) {
    return word_of(
        index, [&](int i) { return byte_of_b(thread * 4 + (i & 3) + (i < 4 ? 0 : 16), group); });
  };
  const auto c = [](int, int, int i) { return 0x7fffffffU - i; };
  const auto d = [&](int group, int thread, int i) {
    return c(group, thread, i) + sum_in(group, thread, i, 32);
  };
  expect_sums("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" + sums_and_a +
                  "{%r8, %r9}, {%r0, %r1, %r2, %r3}",
              a, b, c, d);
  expect_sums("wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8" + sums_and_a + "%d0, 1", a, b, c,
              d);
}

TEST(Tf32, IgnoresTheLastThirteenBits) {
  const auto bits_of = [](int value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); };
  const auto a = [&](int group, int thread, int i) {
    return bits_of(byte_of_a(i % 2 == 0 ? group : group + 8, i < 2 ? thread : thread + 4)) | 8191;
  };
  const auto b = [&](int group, int thread, int i) {
    return bits_of(byte_of_b(i == 0 ? thread : thread + 4, group)) | 4096;
  };
  const auto c = [&](int, int, int i) { return bits_of(i); };
  const auto d = [&](int group, int thread, int i) {
    return bits_of(i + sum_in(group, thread, i, 8));
  };
  expect_sums("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32" + sums_and_a +
                  "{%r8, %r9}, {%r0, %r1, %r2, %r3}",
              a, b, c, d);
  expect_sums("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32" + sums_and_a + "%d0, 1, 1, 1", a,
              b, c, d);
}

} // namespace
} // namespace kiln::emulator::test
