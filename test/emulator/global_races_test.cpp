// Races in global memory, as correct kernels and the small changes that break them.

#include "test/emulator/harness.h"

namespace kiln::emulator::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

const auto global_race = StartsWith("global-memory race");
const auto global_proxy_fence = AllOf(StartsWith("missing proxy fence"), HasSubstr("`out`"));

/// The body runs in one thread of each of two blocks, where %p0 holds in the first.
Snippet in_two_blocks(const std::string &body, uint32_t cluster = 1) {
  return {.body = "@!leader ret; mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 0;\n" + body,
          .blocks = 2,
          .cluster = cluster};
}

/// Block 0 stores 7 and raises a flag. Block 1 waits for the flag, and copies the 7 to out[0].
Snippet message(const std::string &raise, const std::string &poll, const std::string &then = "",
                uint32_t cluster = 1) {
  return in_two_blocks(R"(
    @!%p0 bra spin;
    st.global.b32 [out+64], 7;
    )" + raise + R"( [out+128], 1;
    ret;
  spin:
    )" + poll + R"(;
    setp.eq.u32 %p1, %r1, 0;
    @%p1 bra spin;
    )" + then + R"(
    ld.global.b32 %r2, [out+64];
    st.global.b32 [out], %r2;
  )",
                       cluster);
}

TEST(GlobalRaces, NameTheTensorTheOffsetAndBothLines) {
  expect_fault(in_two_blocks(R"(
    .loc 1 10 0
    @%p0 st.global.v2.b32 [out+40], {1, 2};
    .loc 1 20 0
    @!%p0 ld.global.u8 %r1, [out+45];
  )"),
               AllOf(global_race, HasSubstr("`out` at offset 45"), HasSubstr("kernel.cpp:10"),
                     HasSubstr("kernel.cpp:20"), HasSubstr("block (0, 0, 0)"),
                     HasSubstr("block (1, 0, 0)")));
}

TEST(GlobalRaces, AreFoundByTheByteHoweverTheBlocksRun) {
  const Snippet bytes = in_two_blocks("mad.wide.u32 %d0, %r0, 1, out; st.global.u8 [%d0], 3;");
  expect_output(bytes, {0x0303});
  for (const int multiprocessors : {1, 2})
    for (const int threads : {1, 2})
      EXPECT_THAT(error_of(bytes.with("%r0, 1, out", "%r0, 0, out"),
                           {.multiprocessors = multiprocessors, .threads = threads}),
                  global_race);
}

TEST(GlobalRaces, WithinABlockNeedABarrier) {
  const Snippet swap{.body = R"(
    st.global.b32 [mine+512], thread;
    bar.sync 0; // stored
    xor.b32 %r0, thread, 32;
    mad.wide.u32 %d0, %r0, 4, out;
    ld.global.b32 %r1, [%d0+512];
    bar.sync 0; // loaded
    st.global.b32 [mine+512], 0;
    st.global.b32 [mine], %r1;
  )",
                     .threads = 64};
  expect_output(swap, {32, 33});
  expect_fault(swap.without("bar.sync 0; // stored"), global_race);
  expect_fault(swap.without("bar.sync 0; // loaded"), global_race);
  const Snippet lanes = swap.with("thread, 32", "thread, 1");
  expect_output(lanes.with("bar.sync 0; // stored", "bar.warp.sync -1;"), {1, 0});
  expect_fault(lanes.without("bar.sync 0; // stored"), HasSubstr("another lane"));
}

TEST(GlobalRaces, OnlyTheLanesOfOneInstructionMayStoreTheSameValue) {
  Snippet same{"st.global.b32 [out+4], 9; ld.global.b32 %r0, [out+4]; st.global.b32 [out], %r0;"};
  expect_output(same, {9, 9});
  expect_fault(same.with("9", "lane"), global_race);
  expect_fault(same.with("st.global.b32 [out+4]", "@leader st.global.b32 [out+4]"), global_race);
  same.threads = 64;
  expect_fault(same, global_race);
}

TEST(GlobalRaces, AtomicsConflictWithWeakAccessesAndWithNarrowScopes) {
  const Snippet sum = in_two_blocks("red.relaxed.gpu.global.add.u32 [out], 1; // added");
  expect_output(sum, {2});
  expect_output(sum.with("// added", "ld.volatile.global.b32 %r1, [out];"), {2});
  expect_fault(sum.with("// added", "@%p0 ld.global.b32 %r1, [out];"), global_race);
  expect_fault(sum.with("red.", "@%p0 st.global.b32 [out], 0; red."), global_race);
  expect_fault(sum.with(".gpu", ".cta"), AllOf(global_race, HasSubstr("scope")));
  Snippet narrow = sum.with(".gpu", ".cluster");
  expect_fault(narrow, global_race);
  narrow.cluster = 2;
  expect_output(narrow, {2});
}

TEST(GlobalRaces, TheReadOnlyPathMayNotMeetAWriteInEitherOrder) {
  const Snippet apart{"ld.global.nc.b32 %r0, [mine+128]; st.global.b32 [mine], 1; // stored"};
  expect_output(apart, {1});
  expect_fault(apart.with("+128", ""), StartsWith("stale read"));
  expect_fault(apart.with("// stored", "ld.global.nc.b32 %r0, [mine];"), StartsWith("stale read"));
}

TEST(Flags, NeedAReleaseAndAnAcquire) {
  const std::string acquire = "ld.acquire.gpu.b32 %r1, [out+128]";
  const std::string relaxed = "ld.relaxed.gpu.b32 %r1, [out+128]";
  const std::string fence = "fence.acq_rel.gpu;";
  expect_output(message("st.release.gpu.b32", acquire), {7});
  expect_output(message("red.release.sys.add.u32", "atom.acquire.or.b32 %r1, [out+128], 0"), {7});
  expect_output(message(fence + "st.relaxed.gpu.b32", relaxed, fence), {7});
  expect_output(message("membar.gl; st.volatile.b32", relaxed, "fence.acquire.gpu;"), {7});

  expect_fault(message("st.relaxed.gpu.b32", acquire), global_race);
  expect_fault(message("st.release.gpu.b32", relaxed), global_race);
  expect_fault(message("st.release.gpu.b32", fence + relaxed), global_race);
  expect_fault(message("st.release.gpu.b32", relaxed, "fence.release.gpu;"), global_race);
  expect_fault(message("fence.acquire.gpu; st.relaxed.gpu.b32", acquire), global_race);
  expect_fault(message(fence + "st.b32", acquire), global_race);
  // A fence releases only what came before it, and a release only into its own address.
  expect_fault(message(fence + "st.b32 [out+64], 8; st.relaxed.gpu.b32", acquire), global_race);
  expect_fault(message("st.release.gpu.b32 [out+132], 1; st.relaxed.gpu.b32", acquire),
               global_race);
}

TEST(Flags, ReachOnlyAsFarAsTheScopesOfBothFences) {
  const auto fenced = [](const std::string &release, const std::string &acquire, uint32_t cluster) {
    return message("fence." + release + "; st.relaxed.gpu.b32", "ld.relaxed.gpu.b32 %r1, [out+128]",
                   "fence." + acquire + ";", cluster);
  };
  expect_output(fenced("cluster", "gpu", 2), {7});
  expect_fault(fenced("cluster", "gpu", 1), global_race);
  expect_fault(fenced("gpu", "cluster", 1), global_race);
  expect_fault(fenced("gpu", "cta", 2), global_race);
}

TEST(Flags, AreObservedByAtomButNotByRed) {
  // The first flag makes sure of the order, and itself releases nothing.
  const Snippet observed =
      message("st.release.gpu.b32 [out+132], 1; st.relaxed.gpu.b32",
              "ld.relaxed.gpu.b32 %r1, [out+128]", "atom.add.u32 %r3, [out+132], 1; fence.gpu;");
  expect_output(observed, {7});
  expect_fault(observed.with("atom.add.u32 %r3,", "red.add.u32"), global_race);
  expect_fault(observed.with("atom.add", "st.relaxed.gpu.b32 [out+132], 2; atom.add"), global_race);
}

/// Each of four blocks stores 64 numbers, and the last to arrive sums them.
const Snippet last_arriver{.body = R"(
    mov.u32 %r0, %ctaid.x;
    setp.eq.u32 %p0, thread, 0;
    mad.wide.u32 %d0, %r0, 256, mine;
    st.global.b32 [%d0+1024], thread;
    bar.sync 0; // stored
    @%p0 atom.acq_rel.gpu.global.inc.u32 %r1, [out+512], 3; // counted
    @%p0 st.shared.b32 [smem], %r1;
    bar.sync 0;
    ld.shared.b32 %r1, [smem];
    setp.ne.u32 %p1, %r1, 3;
    @%p1 ret;
    mov.b32 %r2, 0;
    mov.b64 %d1, mine;
  next:
    ld.global.b32 %r3, [%d1+1024];
    add.u32 %r2, %r2, %r3;
    add.u64 %d1, %d1, 256;
    sub.u32 %r1, %r1, 1;
    setp.ge.s32 %p2, %r1, 0;
    @%p2 bra next;
    st.global.b32 [mine], %r2;
    @%p0 st.global.b32 [out+512], 0;
  )",
                           .threads = 64,
                           .blocks = 4};

TEST(LastArriver, SeesTheStoresOfAllBlocks) {
  expect_output(last_arriver, {0, 4, 8});
  expect_output(last_arriver.with("@%p0 atom.acq_rel", "@%p0 fence.gpu; @%p0 atom.relaxed")
                    .with("// counted", "@%p0 fence.gpu;"),
                {0, 4, 8});
}

TEST(LastArriver, NeedsItsBarrierItsReleaseAndItsAcquire) {
  expect_fault(last_arriver.without("bar.sync 0; // stored"), global_race);
  for (const char *weaker : {"acquire.gpu", "release.gpu", "relaxed.gpu", "acq_rel.cta"})
    expect_fault(last_arriver.with("acq_rel.gpu", weaker), global_race);
}

const std::string bulk_store = R"(
    st.shared.v4.b32 [smem], {7, 7, 7, 7};
    fence.proxy.async.shared::cta;
    cp.async.bulk.global.shared::cta.bulk_group [out+64], [smem], 16;
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
)";

const std::string bulk_load = R"(
    mbarrier.init.shared.b64 [bar], 1;
    fence.mbarrier_init.release.cluster;
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem+16], [out+64], 16, [bar];
    // loading
    wait bar, 0
    ld.shared.b32 %r2, [smem+16];
)";

Snippet released_message() {
  return message("st.release.gpu.b32", "ld.acquire.gpu.b32 %r1, [out+128]");
}

TEST(GlobalCopies, AStoreCountsUntilAWaitForItsWrites) {
  const Snippet stored = released_message().with("st.global.b32 [out+64], 7;", bulk_store);
  expect_output(stored, {7});
  expect_fault(stored.with("wait_group", "wait_group.read"),
               AllOf(global_race, HasSubstr("without .read")));

  const Snippet twice{"@!leader ret;" + bulk_store + "// again" + bulk_store};
  expect_output(twice, {});
  expect_fault(twice.with("wait_group 0;\n// again", "wait_group.read 0;"), global_race);
}

TEST(GlobalCopies, ALoadCountsUntilItsMbarrierIsWaitedFor) {
  const Snippet reused{"@!leader ret;" + bulk_load + "st.global.b32 [out+64], 1;"};
  expect_output(reused, {});
  expect_fault(reused.with("// loading", "st.global.b32 [out+68], 1;"), global_race);
}

TEST(GlobalCopies, CpAsyncReadsUntilItsWaitAndNeedsNoProxyFence) {
  const Snippet reused{R"(
    mad.lo.u32 %r0, lane, 4, smem;
    st.global.b32 [mine], 1;
    cp.async.ca.shared.global [%r0], [mine], 4;
    cp.async.wait_all;
    st.global.b32 [mine], 2;
  )"};
  expect_output(reused, {2});
  expect_fault(reused.without("cp.async.wait_all;"), global_race);
}

TEST(GlobalCopies, TmaNeedsAGlobalProxyFenceOnTheWayFromAWrite) {
  const std::string fence = "fence.proxy.async.global;";
  const Snippet loaded = released_message().with("ld.global.b32 %r2, [out+64];", bulk_load);
  expect_fault(loaded, global_proxy_fence);
  expect_output(loaded.with("st.release", fence + "st.release"), {7});
  expect_output(loaded.with("mbarrier.init.", "fence.proxy.async; mbarrier.init."), {7});
  expect_fault(loaded.with("ld.acquire", fence + "ld.acquire"), global_proxy_fence);
  expect_fault(loaded.with("st.release", "fence.proxy.async.shared::cta; st.release"),
               global_proxy_fence);

  const Snippet by_tma = loaded.with("st.global.b32 [out+64], 7;", bulk_store);
  expect_fault(by_tma, AllOf(global_proxy_fence, HasSubstr("another block's")));
  expect_output(by_tma.with("st.release", fence + "st.release"), {7});
}

} // namespace
} // namespace kiln::emulator::test
