// Each check, as a correct kernel and the small changes that break it. A fault must be found under
// every schedule, not only those in which it would have corrupted data.

#include "test/emulator/harness.h"

namespace kiln::emulator::test {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;
using testing::StartsWith;

const auto race = StartsWith("shared-memory race");
const auto deadlock = StartsWith("deadlock");
const auto proxy_fence = StartsWith("missing proxy fence");
const auto mbarrier_misuse = StartsWith("mbarrier misuse");
const auto unfinished = StartsWith("unfinished work");

/// Each thread passes its index to the thread `distance` away, twice.
Snippet exchange(const std::string &distance, const std::string &barrier) {
  return {.body = "mad.lo.u32 %r0, thread, 4, smem; xor.b32 %r1, thread, " + distance + R"(;
    mad.lo.u32 %r1, %r1, 4, smem;
    .loc 1 10 0
    st.shared.b32 [%r0], thread;
    )" + barrier + R"(; // stored
    .loc 1 20 0
    ld.shared.b32 %r2, [%r1];
    )" + barrier + R"(; // loaded
    st.shared.b32 [%r0], 0;
    st.global.b32 [mine], %r2;
  )",
          .threads = 64};
}

TEST(Races, BetweenWarps) {
  const Snippet good = exchange("32", "bar.sync 0");
  expect_output(good, {32, 33});
  expect_fault(good.without("bar.sync 0; // stored"),
               AllOf(race, HasSubstr("kernel.cpp:10"), HasSubstr("kernel.cpp:20"),
                     HasSubstr("warp 0"), HasSubstr("warp 1")));
  expect_fault(good.without("bar.sync 0; // loaded"), race);
  expect_fault(exchange("32", "bar.warp.sync -1"), race);
}

TEST(Races, BetweenLanes) {
  const Snippet good = exchange("1", "bar.warp.sync -1");
  expect_output(good, {1, 0, 3, 2});
  expect_fault(good.without("bar.warp.sync -1; // stored"), AllOf(race, HasSubstr("another lane")));
  expect_fault(good.without("bar.warp.sync -1; // loaded"), race);
}

TEST(Races, AreFoundByTheByte) {
  const Snippet bytes{.body = R"(
    mad.lo.u32 %r0, lane, 2, warp;
    add.u32 %r0, %r0, smem;
    st.shared.u8 [%r0], thread;
    bar.sync 0;
    ld.shared.b32 %r1, [smem];
    st.global.b32 [mine], %r1;
  )",
                      .threads = 64};
  expect_output(bytes, {0x21012000});
  expect_fault(bytes.with("lane, 2, warp", "lane, 1, warp"), race);
}

TEST(Races, LanesMayStoreTheSameValueButNotDifferentOnes) {
  const Snippet same{
      "st.shared.b32 [smem], 9; ld.shared.b32 %r0, [smem]; st.global.b32 [mine], %r0;"};
  expect_output(same, {9, 9});
  expect_fault(same.with("9", "lane"), race);
}

TEST(Races, AtomicsConflictOnlyWithOtherAccesses) {
  const Snippet count{.body = R"(
    setp.eq.u32 %p0, thread, 0;
    @%p0 st.shared.b32 [smem], 0;
    bar.sync 0;
    red.shared.add.u32 [smem], 1;
    bar.sync 1;
    ld.shared.b32 %r0, [smem];
    st.global.b32 [mine], %r0;
  )",
                      .threads = 96};
  expect_output(count, {96});
  expect_fault(count.without("bar.sync 0;"), race);
  expect_fault(count.without("bar.sync 1;"), race);
}

/// Warp 0 feeds four boxes through a ring of one slot, and warp 1 sums them.
const Snippet ring{.body = R"(
    setp.eq.u32 %p0, thread, 0;
    @%p0 mbarrier.init.shared.b64 [bar], 1;
    @%p0 mbarrier.init.shared.b64 [bar+8], 1;
    fence.mbarrier_init.release.cluster;
    bar.sync 0;
    mov.b32 %r0, 0;
    mov.b32 %r4, 0;
    setp.eq.u32 %p1, warp, 1;
    @%p1 bra consume;
    @!leader ret;
  produce:
    not.b32 %r1, %r0;
    wait bar+8, %r1
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 128;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [smem], [in_map, {0, %r0}], [bar];
    add.u32 %r0, %r0, 1;
    setp.lt.u32 %p2, %r0, 4;
    @%p2 bra produce;
    ret;
  consume:
    wait bar, %r0
    mad.lo.u32 %r2, lane, 4, smem;
    ld.shared.b32 %r3, [%r2];
    add.u32 %r4, %r4, %r3;
    bar.warp.sync -1;
    @leader mbarrier.arrive.shared.b64 _, [bar+8];
    add.u32 %r0, %r0, 1;
    setp.lt.u32 %p3, %r0, 4;
    @%p3 bra consume;
    st.global.b32 [mine+-128], %r4;
  )",
                   .threads = 64};

TEST(Ring, Works) { expect_output(ring, {384, 388, 392, 396, 640}); }

TEST(Ring, NeedsItsWaits) {
  expect_fault(ring.without("wait bar, %r0"), AnyOf(race, mbarrier_misuse));
  expect_fault(ring.without("wait bar+8, %r1"), AnyOf(race, mbarrier_misuse));
  expect_fault(ring.with("wait bar+8, %r1", "wait bar+8, %r0"), deadlock);
  expect_fault(ring.without("bar.warp.sync -1;"), race);
  expect_fault(ring.without("bar.sync 0;"), AnyOf(race, mbarrier_misuse));
  expect_fault(ring.without("fence.mbarrier_init.release.cluster;"), proxy_fence);
}

TEST(Ring, DeadlockListsEachWarpAndWhatItWaitsFor) {
  expect_fault(ring.without("@leader mbarrier.arrive.shared.b64 _, [bar+8];"),
               AllOf(deadlock,
                     HasSubstr("warp 0 waits for the mbarrier at 0x408 (phase 0, with 1 of 1"),
                     HasSubstr("warp 1 waits for the mbarrier at 0x400 (phase 1,")));
}

TEST(Ring, NeedsTheRightByteCount) {
  expect_fault(ring.with("128;", "144;"), AllOf(deadlock, HasSubstr("16 bytes pending")));
  expect_fault(ring.with("128;", "112;"), AllOf(deadlock, HasSubstr("-16 bytes pending")));
}

TEST(Ring, ChecksItsCopies) {
  expect_fault(ring.with("[smem], [in_map", "[smem+64], [in_map"), StartsWith("misaligned"));
  expect_fault(ring.with("{0, %r0}", "{1, %r0}"), StartsWith("misaligned"));
  expect_fault(ring.with("[in_map", "[out"),
               AnyOf(StartsWith("invalid copy"), StartsWith("misal")));
  expect_fault(ring.with("[smem], [in_map", "[bar], [in_map"), mbarrier_misuse);
  expect_fault(ring.with("%p3, %r0, 4", "%p3, %r0, 3"), unfinished);
}

TEST(Mbarriers, MayNotEndTwoPhasesBeforeAWaitForTheFirst) {
  const Snippet twice{.body = R"(
    @!leader ret;
    setp.eq.u32 %p0, warp, 0;
    @%p0 mbarrier.init.shared.b64 [bar], 1;
    bar.sync 0;
    @%p0 mbarrier.arrive.shared.b64 _, [bar];
    bar.sync 1;
    wait bar, 0
    bar.sync 2;
    @%p0 mbarrier.arrive.shared.b64 _, [bar];
  )",
                      .threads = 64};
  expect_output(twice, {});
  // The wait either comes first and is reported, or comes too late and hangs.
  expect_fault(twice.without("bar.sync 2;"),
               AnyOf(AllOf(mbarrier_misuse, HasSubstr("may miss it")), deadlock));
}

TEST(BulkStore, NeedsAFenceABarrierAndAWait) {
  const Snippet store{R"(
    mad.lo.u32 %r0, lane, 4, smem;
    st.shared.b32 [%r0], lane;
    fence.proxy.async.shared::cta;
    bar.warp.sync -1; // filled
    @leader cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [out_map, {0, 0}], [smem];
    cp.async.bulk.commit_group;
    @leader cp.async.bulk.wait_group.read 0;
    bar.warp.sync -1; // drained
    st.shared.b32 [%r0], 0;
  )"};
  expect_output(store, {0, 1, 2, 3, 0});
  const Snippet unfenced = store.without("fence.proxy.async.shared::cta;");
  expect_fault(unfenced, proxy_fence);
  expect_fault(unfenced.with("mad.lo", "fence.proxy.async; mad.lo"), proxy_fence);
  expect_output(unfenced.with("// filled", "@leader fence.proxy.async;"), {0, 1, 2, 3, 0});
  expect_fault(store.without("bar.warp.sync -1; // filled"), race);
  expect_fault(store.without("bar.warp.sync -1; // drained"), race);
  expect_fault(store.without("cp.async.bulk.commit_group;"), race);
  expect_fault(store.with(".read 0", ".read 1"), race);
  expect_fault(store.with(".read 0", ".read 1").without("st.shared.b32 [%r0], 0;"), unfinished);
  expect_fault(store.with("{0, 0}", "{0, -1}"), StartsWith("invalid copy"));
}

TEST(AsyncCopy, IsReadableOnlyAfterItsGroup) {
  const Snippet copy{R"(
    mad.lo.u32 %r0, lane, 4, smem;
    mad.wide.u32 %d0, lane, 4, in;
    cp.async.ca.shared.global [%r0], [%d0], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [%r0+128], [%d0], 4;
    cp.async.commit_group;
    cp.async.wait_group 1;
    ld.shared.b32 %r1, [%r0+0];
    st.global.b32 [mine], %r1;
  )"};
  expect_output(copy, {0, 1, 2});
  expect_fault(copy.with("[%r0+0]", "[%r0+128]"), race);
  expect_fault(copy.with("[%r0+0]", "[smem]"), race);
  expect_fault(copy.with("wait_group 1", "wait_group 2"), race);
  expect_fault(copy.with("[%r0+128], [%d0]", "[%r0], [%d0]"), race);
}

/// Warp 4 gathers 512 bytes and signals an mbarrier. The others multiply those by themselves.
const Snippet gather{.body = R"(
    setp.eq.u32 %p0, thread, 0;
    @%p0 mbarrier.init.shared.b64 [bar], 32;
    bar.sync 0;
    setp.lt.u32 %p1, warp, 4;
    @%p1 bra consume;
    mad.lo.u32 %r0, lane, 16, smem;
    cp.async.cg.shared.global [%r0], [in], 16;
    cp.async.mbarrier.arrive.noinc.shared.b64 [bar];
    ret;
  consume:
    wait bar, 0
    fence.proxy.async.shared::cta;
    shr.u32 %r21, smem, 4;
    cvt.u64.u32 %d0, %r21;
    or.b64 %d0, %d0, 0x80000;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    cvt.rni.s32.f32 %r9, %r0;
    st.global.b32 [mine], %r9;
  )",
                     .threads = 160,
                     .input = std::vector<uint32_t>(4, 0x3c003c00)};

const std::string copy_arrival = "cp.async.mbarrier.arrive.noinc.shared.b64 [bar];";
const std::string plain_arrival = "mbarrier.arrive.shared.b64 _, [bar];";
const std::string shared_fence = "fence.proxy.async.shared::cta;";

TEST(Gather, NeedsAProxyFenceAfterTheCopiesHaveLanded) {
  expect_output(gather, {16, 16});
  const Snippet unfenced = gather.without(shared_fence);
  expect_fault(unfenced, proxy_fence);
  expect_fault(unfenced.with(copy_arrival, shared_fence + copy_arrival), proxy_fence);
  expect_output(unfenced.with(copy_arrival, "cp.async.wait_all;" + shared_fence + plain_arrival),
                {16, 16});
  expect_fault(gather.with(copy_arrival, plain_arrival), race);
}

TEST(Gather, WithoutNoincAPlainArrivalMustFollow) {
  const std::string incrementing = "cp.async.mbarrier.arrive.shared.b64 [bar];";
  expect_output(gather.with(copy_arrival, incrementing + plain_arrival), {16, 16});
  expect_fault(gather.with(copy_arrival, incrementing), deadlock);
  expect_fault(gather.with(copy_arrival, plain_arrival + incrementing),
               AnyOf(mbarrier_misuse, race));
}

TEST(Gather, ItsArrivalReleasesOnlyTheCopies) {
  const Snippet mixed = gather.with("cp.async.cg", "st.shared.b32 [%r0+512], 1; cp.async.cg")
                            .with("cvt.rni", "ld.shared.b32 %r8, [smem+512]; cvt.rni");
  expect_fault(mixed, race);
  expect_output(mixed.with("[bar], 32", "[bar], 64").with("ret;", plain_arrival + "ret;"), {16});
}

TEST(Gather, MustArriveBeforeItsBlockExits) {
  expect_fault(gather.with("wait bar, 0", "ret;"), AllOf(unfinished, HasSubstr("a cp.async may")));
}

/// Multiplies ones by ones, in two groups.
const Snippet mma{.body = R"(
    mad.lo.u32 %r20, thread, 16, smem;
    mov.b32 %r8, 0x3c003c00;
    st.shared.v4.b32 [%r20], {%r8, %r8, %r8, %r8};
    fence.proxy.async;
    bar.sync 0;
    shr.u32 %r21, smem, 4;
    cvt.u64.u32 %d0, %r21;
    or.b64 %d0, %d0, 0x1000080000;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    // between
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {%r4, %r5, %r6, %r7}, {%r8, %r8, %r8, %r8}, %d0, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 1;
    cvt.rni.s32.f32 %r9, %r0;
    // half done
    wgmma.wait_group.sync.aligned 0;
    bar.sync 1;
    st.shared.b32 [%r20], 0;
    st.global.b32 [mine], %r9;
  )",
                  .threads = 128};

TEST(Wgmma, Works) {
  expect_output(mma, {16, 16});
  EXPECT_EQ(run(mma).counters.mma_flops, 2 * (2 * 64 * 8 * 16));
}

TEST(Wgmma, HoldsItsRegistersUntilTheWait) {
  const auto in_flight = StartsWith("accumulator in flight");
  expect_fault(mma.with("aligned 1", "aligned 2"), in_flight);
  expect_fault(mma.with("// half done", "add.f32 %r10, %r4, %r4;"), in_flight);
  expect_fault(mma.with("// half done", "mov.b32 %r4, 0;"), in_flight);
  expect_fault(mma.with("// half done", "add.u32 %r8, 1, 1;"), StartsWith("operand in flight"));
}

TEST(Wgmma, AMoveRenamesAnAccumulatorInFlight) {
  const Snippet moved =
      mma.with("// between", "mov.b32 %r10, %r0; mov.b32 %r0, 0; mov.b32 %r11, %r10;")
          .with("%r9, %r0", "%r9, %r11");
  expect_output(moved, {16, 16});
  expect_fault(moved.with("aligned 1", "aligned 2"), StartsWith("accumulator in flight"));
}

TEST(Wgmma, NeedsItsFences) {
  const auto wgmma_fence = StartsWith("missing wgmma.fence");
  expect_fault(mma.without("wgmma.fence.sync.aligned;"), wgmma_fence);
  expect_fault(mma.with("// between", "add.f32 %r4, %r8, %r8;"), wgmma_fence);
  expect_fault(mma.with("// between", "or.b32 %r8, %r8, 0;"), wgmma_fence);
  expect_fault(mma.without("fence.proxy.async;"), proxy_fence);
}

TEST(Wgmma, HoldsItsSharedMemoryUntilTheWait) {
  expect_fault(mma.without("bar.sync 1;"), race);
  const Snippet only_warp_2_is_late =
      mma.with("wgmma.wait_group.sync.aligned 0;",
               "setp.ne.u32 %p0, warp, 2; @%p0 wgmma.wait_group.sync.aligned 0;")
          .with("st.global.b32 [mine], %r9;", "bar.sync 2;");
  expect_fault(only_warp_2_is_late, HasSubstr("earlier instruction: block (0, 0, 0), warp 2"));
  const Snippet hasty = mma.without("wgmma.wait_group.sync.aligned 0;");
  expect_fault(hasty.without("st.shared.b32 [%r20], 0;"), unfinished);
  expect_fault(hasty.with("st.global.b32 [mine], %r9;", "bar.sync 2;"), race);
}

TEST(Wgmma, NeedsFourWarpsThatAgree) {
  Snippet three_warps = mma;
  three_warps.threads = 96;
  expect_fault(three_warps, HasSubstr("not all four warps"));
  expect_fault(mma.with("cvt.u64.u32", "add.u32 %r21, %r21, warp; cvt.u64.u32"),
               HasSubstr("other descriptors"));
  expect_fault(mma.with("cvt.u64.u32", "add.u32 %r21, %r21, lane; cvt.u64.u32"),
               HasSubstr("lanes 0 and 1"));
  expect_fault(mma.with("// between", "setp.ne.u32 %p0, warp, 1; @%p0"),
               HasSubstr("not all four warps"));
}

TEST(NamedBarriers, CountTheirWarps) {
  const Snippet handoff{.body = R"(
    setp.eq.u32 %p0, warp, 0;
    @%p0 st.shared.b32 [smem], 3;
    @%p0 bar.arrive 1, 64;
    @%p0 ret;
    bar.sync 1, 64;
    ld.shared.b32 %r0, [smem];
    st.global.b32 [out], %r0;
  )",
                        .threads = 64};
  expect_output(handoff, {3});
  expect_fault(handoff.without("@%p0 bar.arrive 1, 64;"),
               AllOf(deadlock, HasSubstr("warp 1 waits for a barrier that 1 of 2 warps")));
  expect_fault(handoff.with("bar.sync 1, 64", "bar.sync 1, 96"), StartsWith("barrier misuse"));
  expect_fault({"bar.arrive 1, 64; bar.arrive 1, 64;"}, StartsWith("barrier misuse"));
}

TEST(NamedBarriers, WithoutACountDoNotWaitForExitedWarps) {
  expect_output({.body = "setp.ne.u32 %p0, warp, 0; @%p0 ret; bar.sync 0; st.global.b32 [out], 1;",
                 .threads = 96},
                {1});
}

TEST(Setmaxnreg, WaitsForRegistersThatOthersGiveUp) {
  const Snippet split{.body = R"(
    setp.lt.u32 %p0, warp, 4;
    @%p0 setmaxnreg.dec.sync.aligned.u32 24;
    @!%p0 setmaxnreg.inc.sync.aligned.u32 240;
    st.global.b32 [mine], 1;
  )",
                      .threads = 384};
  expect_output(split, {1});
  expect_fault(split.with("24;", "32;"), AllOf(deadlock, HasSubstr("72 more registers")));
}

TEST(Clusters, OrderRemoteAccessesByTheirBarrier) {
  const Snippet swap{.body = R"(
    mov.u32 %r0, %cluster_ctarank;
    xor.b32 %r1, %r0, 1;
    mapa.shared::cluster.u32 %r2, smem, %r1;
    st.shared::cluster.b32 [%r2], %r0;
    barrier.cluster.arrive; barrier.cluster.wait;
    ld.shared.b32 %r3, [smem];
    mad.wide.u32 %d0, %r0, 4, out;
    st.global.b32 [%d0], %r3;
  )",
                     .blocks = 2,
                     .cluster = 2};
  expect_output(swap, {1, 0});
  expect_fault(swap.without("barrier.cluster.arrive; barrier.cluster.wait;"),
               AnyOf(race, HasSubstr("which has exited")));
  expect_fault(swap.with("%r0, 1;", "%r0, 2;"), HasSubstr("of a cluster of 2"));
}

// Block 1 gives its slot back to block 0 twice. Only the copy in between tells it that block 0 has
// seen the first time.
TEST(Clusters, LearnOfAPhaseFromACopyThatFollowedIt) {
  const Snippet feed{.body = R"(
    @!leader ret;
    mov.u32 %r0, %cluster_ctarank;
    xor.b32 %r1, %r0, 1;
    mapa.shared::cluster.u32 %r2, bar, %r1;
    mapa.shared::cluster.u32 %r3, smem, %r1;
    mbarrier.init.shared.b64 [bar], 1;
    fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive; barrier.cluster.wait;
    setp.eq.u32 %p0, %r0, 1;
    @%p0 bra consume;
    wait bar, 0
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r3], [in], 16, [%r2];
    wait bar, 1
    ret;
  consume:
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
    mbarrier.arrive.shared::cluster.b64 _, [%r2];
    wait bar, %r1
    ld.shared.b32 %r4, [smem+12];
    st.global.b32 [out], %r4;
    mbarrier.arrive.shared::cluster.b64 _, [%r2];
  )",
                     .blocks = 2,
                     .cluster = 2};
  expect_output(feed, {3});
  expect_fault(feed.without("wait bar, %r1").without("ld.shared.b32 %r4, [smem+12];"),
               mbarrier_misuse);
}

} // namespace
} // namespace kiln::emulator::test
