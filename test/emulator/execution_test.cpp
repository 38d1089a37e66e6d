// Loading, launching, control flow, bounds and counters.

#include "test/emulator/harness.h"

#include "emulator/instructions/real.h"
#include "emulator/machine/poison.h"

#include <kiln/error.h>

#include <set>

namespace kiln::emulator::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

TEST(Loading, NamesWhatItDoesNotKnow) {
  EXPECT_THAT(error_of({"tcgen05.shift.cta_group::1.down [%r0];"}),
              AllOf(HasSubstr("`tcgen05.shift.cta_group::1.down`"), HasSubstr("line 19")));
  EXPECT_THAT(error_of({"add.sat.s32 %r0, 1, 2;"}), HasSubstr("`add.sat.s32` is not"));
  EXPECT_THAT(error_of({"mov.u32 %r0, %clock;"}), HasSubstr("`%clock`"));
  EXPECT_THAT(error_of({"mov.u32 %r32, 0;"}), HasSubstr("`%r32`"));
  EXPECT_THAT(error_of({"bra nowhere;"}), HasSubstr("`nowhere`"));
  EXPECT_THAT(error_of({"add.s32 %r0, 1;"}), HasSubstr("too few operands"));
  EXPECT_THAT(error_of({"add.s32 %r0, 1, 2, 3;"}), HasSubstr("too many operands"));
  EXPECT_THAT(error_of({"add.s64 %r0, 1, 2;"}), HasSubstr("more bits"));
}

TEST(Loading, RefusesEveryTruncationOfAKernel) {
  const std::string ptx = ".entry k(.param .u64 a) .reqntid 32, 1 { .reg .b32 %r<2>; /* c */ l: "
                          "@!%r0 ld.param.v2.b32 {%r0, %r1}, [a+0]; }";
  const auto device = make_emulator();
  EXPECT_NO_THROW(device->load(ptx));
  for (size_t length = 1; length < ptx.size(); ++length)
    EXPECT_THROW(device->load(ptx.substr(0, length)), Error) << length;
}

TEST(Launching, RefusesWhatTheDriverWould) {
  const auto module = make_emulator()->load(".entry k() .reqntid 64 { ret; }");
  const auto refuses = [&](runtime::Launch launch, const char *reason) {
    EXPECT_THAT([&] { module->function("k", 300000)->launch(launch); },
                ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses({.threads = 32}, "needs 64 threads");
  refuses({.blocks = {1, 65536, 1}, .threads = 64}, "no grid");
  refuses({.blocks = {3, 1, 1}, .threads = 64, .cluster = 2}, "cluster size 2");
  refuses({.threads = 64, .shared_bytes = 232449}, "exceed 232448");
  EXPECT_THAT([&] { module->function("other", 0); }, ThrowsMessage<Error>(HasSubstr("`other`")));
}

TEST(Launching, RefusesTensorMapsThatTheDriverWould) {
  const auto refuses = [](runtime::TensorMapSpec spec, const char *reason) {
    EXPECT_THAT([&] { make_emulator()->encode(spec); }, ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses({.rank = 1, .extents = {0}, .box = {8}}, "extent 0");
  refuses({.rank = 1, .extents = {8}, .box = {4}}, "8 bytes is no multiple");
  refuses({.rank = 1, .extents = {8}, .box = {128}, .swizzle_bytes = 128}, "wider than");
  refuses({.rank = 2, .extents = {8, 8}, .byte_strides = {0, 24}, .box = {8, 8}}, "stride 24");
}

TEST(Divergence, LanesRejoinAfterABranchLaidOutOfLine) {
  expect_output({R"(
    @leader bra cold;
  back:
    activemask.b32 %r0;
    st.global.b32 [mine], %r0;
    ret;
  cold:
    bra back;
  )"},
                {~0U, ~0U});
}

TEST(Divergence, LanesLeaveALoopOneByOneAndRejoin) {
  expect_output({R"(
    mov.b32 %r0, 0;
  loop:
    add.s32 %r0, %r0, 1;
    setp.le.s32 %p0, %r0, lane;
    @%p0 bra loop;
    redux.sync.add.s32 %r1, %r0, -1;
    st.global.b32 [mine], %r1;
  )"},
                {32 * 33 / 2});
}

TEST(Divergence, OneSideOfABranchMayWaitForTheOther) {
  expect_output({R"(
    @leader mbarrier.init.shared.b64 [bar], 31;
    bar.warp.sync -1;
    @!leader bra others;
    wait bar, 0
    bra done;
  others:
    mbarrier.arrive.shared.b64 _, [bar];
  done:
    st.global.b32 [mine], 1;
  )"},
                {1, 1});
}

TEST(Divergence, CollectivesNeedTheirMembers) {
  expect_fault({"@leader shfl.sync.idx.b32 %r0, lane, 0, 31, -1;"}, StartsWith("divergence"));
  expect_fault({"vote.sync.any.pred %p0, leader, 0xffff;"}, StartsWith("divergence"));
  expect_fault({"@leader ret; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [smem];"},
               StartsWith("divergence"));
}

TEST(Rounding, TheShortcutsEqualTheGeneralWayAtEveryTie) {
  // No tie of either format has a bit below the twelfth.
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t bits : {(high << 12) - 1, high << 12, (high << 12) + 1}) {
      const float value = std::bit_cast<float>(bits);
      if (to_f16(bits) != from_real(value, types::f16) ||
          to_bf16(bits) != from_real(value, types::bf16))
        FAIL() << std::hex << bits;
    }
  }
}

TEST(Memory, UndefinedStorageIsPoison) {
  expect_output({R"(
    .local .align 4 .b8 stack[4];
    ld.shared.b32 %r1, [smem];
    ld.local.b32 %r2, [stack];
    st.global.v4.b32 [out], {%r0, %r1, %r2, 7};
  )"},
                {poison_word, poison_word, poison_word, 7});
}

TEST(Memory, AccessesAreBoundedAndAligned) {
  expect_output({"ld.global.b32 %r0, [in+16380]; st.global.b32 [out], %r0;"}, {4095});
  expect_fault({"ld.global.u8 %r0, [in+16384];"},
               AllOf(StartsWith("out-of-bounds"), HasSubstr("offset 16384 from `in`")));
  expect_fault({"st.global.b32 [in], 0;"}, HasSubstr("`in`, which is read-only"));
  expect_fault({"ld.shared.b32 %r0, [smem+16384];"}, StartsWith("out-of-bounds"));
  expect_fault({"ld.shared.b32 %r0, [0];"}, StartsWith("out-of-bounds"));
  expect_fault({"ld.param.b32 %r0, [out_+8];"}, StartsWith("out-of-bounds"));
  expect_fault({"ld.local.b32 %r0, [0];"}, StartsWith("out-of-bounds"));
  expect_fault({"ld.global.v2.b32 {%r0, %r1}, [in+4];"}, StartsWith("misaligned"));
  expect_fault({"st.shared.b32 [smem+2], 0;"}, StartsWith("misaligned"));
}

TEST(Faults, SayWhere) {
  expect_fault({.body = R"(
    setp.eq.u32 %p0, warp, 1;
    .loc 2 7 3, function_name $L__info_string0, inlined_at 1 40 1
    @%p0 trap;
  )",
                .threads = 64},
               AllOf(StartsWith("trap"), HasSubstr("kernel snippet, block (0, 0, 0), warp 1"),
                     HasSubstr("at mask.cpp:7"), HasSubstr("inlined at kernel.cpp:40"),
                     HasSubstr("PTX line 22: @%p0 trap")));
}

TEST(Counters, CountBytesByRegionAndLeaveOutWhatIsClipped) {
  const Snippet snippet{.body = R"(
    ld.global.v2.b32 {%r0, %r1}, [in];
    @!leader ret;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [out_map, {0, 61}], [smem];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
  )"};
  const Counters counters = run(snippet).counters;
  EXPECT_EQ(counters.global.bytes_read, 32 * 8);
  EXPECT_EQ(counters.global.bytes_written, 3 * 16);
  EXPECT_EQ(counters.regions.at("in").bytes_read, 32 * 8);
  EXPECT_EQ(counters.regions.at("in").bytes_written, 0);
  EXPECT_EQ(counters.regions.at("out").bytes_written, 3 * 16);
  EXPECT_EQ(counters.launches, 1);
}

TEST(Scheduling, ASeedFixesTheOrderOfWarps) {
  const Snippet tickets{.body = R"(
    @leader atom.global.inc.u32 %r0, [out+4096], 1000;
    @leader st.global.b32 [mine], %r0;
  )",
                        .threads = 256};
  std::set<std::vector<uint32_t>> orders;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    orders.insert(run(tickets, {.seed = seed}).out);
    EXPECT_TRUE(orders.contains(run(tickets, {.seed = seed}).out));
  }
  EXPECT_GT(orders.size(), 4);
}

TEST(Scheduling, EveryBlockRunsOnceOnAnyNumberOfThreads) {
  const Snippet sum{.body = "mov.u32 %r0, %ctaid.x; red.global.add.u32 [out], %r0;", .blocks = 500};
  for (const int threads : {1, 2, 7})
    EXPECT_EQ(run(sum, {.threads = threads}).out[0], 32 * (499 * 500 / 2));
}

TEST(Scheduling, ResidentBlocksRunSideBySideEvenOnOneThread) {
  const Snippet meeting{.body = R"(
    red.global.add.u32 [out], 1;
  spin:
    ld.acquire.gpu.global.u32 %r0, [out];
    setp.lt.u32 %p0, %r0, 96;
    @%p0 bra spin;
  )",
                        .blocks = 3};
  EXPECT_EQ(run(meeting, {.multiprocessors = 3, .threads = 1}).out[0], 96);
}

TEST(Scheduling, AStoreLandsAsEarlyOrAsLateAsAsked) {
  const Snippet peek{R"(
    @!leader ret;
    st.shared.v4.b32 [smem], {5, 5, 5, 5};
    fence.proxy.async;
    cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [out+16], [smem], 16;
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group.read 0;
    ld.relaxed.gpu.global.b32 %r0, [out+16];
    st.global.b32 [out], %r0;
  )"};
  EXPECT_EQ(run(peek, {.completion = Completion::early}).out[0], 5);
  EXPECT_EQ(run(peek, {.completion = Completion::late}).out[0], 0);
  expect_output(peek.without(".read"), {5, 0, 0, 0, 5});
}

} // namespace
} // namespace kiln::emulator::test
