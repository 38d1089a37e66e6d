// Each check of tcgen05, as a correct kernel and the small changes that break it.

#include "test/emulator/tcgen05_snippet.h"

#include "emulator/text.h"

namespace kiln::emulator::test {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;
using testing::StartsWith;

const auto missing_fence = StartsWith("missing tcgen05.fence");
const auto shared_race = StartsWith("shared-memory race");

auto tensor_race(const std::string &detail) {
  return AllOf(StartsWith("tensor-memory race"), HasSubstr(detail));
}
auto misuse(const std::string &detail) {
  return AllOf(StartsWith("tensor-memory misuse"), HasSubstr(detail));
}

/// Attention in small, on ones: an MMA leaves scores, each warp replaces its own by weights, and a
/// second MMA takes those as A. One thread issues both, and `%r20` describes them.
Snippet attention(uint32_t blocks) {
  const std::string commit =
      "@first tcgen05.commit.GROUP.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64";
  Snippet snippet = with_tensor_memory(concat(describe_matrix("%d1", 0), "mov.b32 %r20, ",
                                              mma_form(128 * blocks, 32), "; mov.b16 %h0, ",
                                              (1 << blocks) - 1, R"(;
    @first tcgen05.mma.GROUP.kind::f16 [columns], %d1, %d1, %r20, 0;
    // scores issued
    )",
                                              commit, R"( [bar], %h0;
    wait bar, 0
    tcgen05.fence::after_thread_sync; // scores
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [quarter];
    tcgen05.wait::ld.sync.aligned; // scores
    cvt.rn.f16x2.f32 %r1, %r0, %r0;
    tcgen05.st.sync.aligned.32x32b.x8.b32 [quarter], {%r1, %r1, %r1, %r1, %r1, %r1, %r1, %r1};
    tcgen05.wait::st.sync.aligned;
    tcgen05.fence::before_thread_sync; // weights
    mapa.shared::cluster.u32 %r2, bar, 0;
    mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2+16];
    @!first bra issued;
    wait bar+16, 0
    tcgen05.fence::after_thread_sync; // weights
    tcgen05.mma.GROUP.kind::f16 [columns+32], [columns], %d1, %r20, 0;
    // sums issued
    )",
                                              commit, R"( [bar+8], %h0;
  issued:
    // sums in flight
    wait bar+8, 0
    tcgen05.fence::after_thread_sync; // sums
    // sums done
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r3}, [quarter+32];
    tcgen05.wait::ld.sync.aligned; // sums
    cvt.rni.s32.f32 %r3, %r3;
    mad.wide.u32 %d2, rank, 512, mine;
    st.global.b32 [%d2], %r3;)"),
                                       blocks);
  snippet.input.assign(snippet.words, 0x3c003c00);
  return snippet;
}

void expect_works(const Snippet &snippet) { expect_output(snippet, {256, 256}); }

/// In one block, and in a pair.
class Tcgen05 : public testing::TestWithParam<uint32_t> {
protected:
  const Snippet good = attention(GetParam());
  const std::string group = concat("cta_group::", GetParam());
  const std::string mma = concat("@first tcgen05.mma.", group, ".kind::f16 ");
};

INSTANTIATE_TEST_SUITE_P(Blocks, Tcgen05, testing::Values(1, 2));

TEST_P(Tcgen05, Works) { expect_works(good); }

TEST_P(Tcgen05, AnAccumulatorIsReadableOnlyAfterItsCommit) {
  const auto early =
      tensor_race("tcgen05.ld is not ordered after an earlier MMA's write; a tcgen05.commit");
  // The barrier only keeps the loads from coming before the MMA is issued.
  expect_fault(good.with("wait bar, 0", "barrier.cluster.arrive; barrier.cluster.wait;"), early);
  expect_fault(good.with("[bar], %h0;", "[bar], %h0;" + mma + "[columns], %d1, %d1, %r20, 1;" +
                                            "barrier.cluster.arrive; barrier.cluster.wait;"),
               early);
}

TEST_P(Tcgen05, ACommitCoversOnlyItsOwnThreadsMmas) {
  const std::string another = "mad.lo.u32 %r9, rank, 128, thread; setp.eq.u32 %p1, %r9, 1; @%p1";
  expect_fault(good.with(mma + "[columns], %d1", another + mma.substr(6) + "[columns], %d1"),
               tensor_race("MMA's write"));
}

TEST_P(Tcgen05, NeedsEachFence) {
  for (const char *place : {"scores", "weights", "sums"})
    expect_fault(good.without(concat("tcgen05.fence::after_thread_sync; // ", place)),
                 missing_fence);
  expect_fault(good.without("tcgen05.fence::before_thread_sync; // weights"),
               tensor_race("fence::before_thread_sync"));
  expect_fault(good.without("tcgen05.fence::before_thread_sync; // finished"),
               tensor_race("tcgen05.dealloc is not ordered after an earlier tcgen05.ld"));
  expect_fault(good.without("fence.proxy.async; // filled"), StartsWith("missing proxy fence"));
}

TEST_P(Tcgen05, FencesCountOnlyOnTheRightSideOfTheWait) {
  expect_fault(good.without("tcgen05.fence::after_thread_sync; // sums")
                   .with("// sums in flight", "tcgen05.fence::after_thread_sync;"),
               missing_fence);
  expect_fault(good.without("tcgen05.wait::st.sync.aligned;")
                   .with("mapa", "tcgen05.wait::st.sync.aligned; mapa"),
               tensor_race("earlier tcgen05.st"));
}

TEST_P(Tcgen05, NeedsEachWait) {
  expect_fault(
      good.without("tcgen05.wait::ld.sync.aligned; // scores"),
      tensor_race("tcgen05.st is not ordered after an earlier tcgen05.ld; a tcgen05.wait::ld is"));
  expect_fault(good.without("tcgen05.wait::ld.sync.aligned; // sums"),
               tensor_race("tcgen05.wait::ld"));
  expect_fault(good.with("wait::st", "wait::ld"), tensor_race("tcgen05.wait::st"));
  expect_fault(good.without("wait bar+16, 0"),
               AnyOf(tensor_race("MMA's read of A"), missing_fence));
  expect_fault(good.without("barrier.cluster.arrive; barrier.cluster.wait; // finished"),
               AnyOf(tensor_race("tcgen05.dealloc"), HasSubstr("is not allocated")));
}

TEST_P(Tcgen05, AnMmaHoldsItsOperandsUntilItsCommit) {
  const std::string barrier = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string overwrite_a = "tcgen05.st.sync.aligned.32x32b.x1.b32 [quarter+7], {%r1};"
                                  "tcgen05.wait::st.sync.aligned;";
  const std::string overwrite_b = "setp.eq.u32 %p1, thread, 127; @%p1 st.shared.b32 [smem], 0;";
  expect_works(good.with("// sums done", overwrite_a + overwrite_b));
  expect_fault(good.with("// sums in flight", barrier + overwrite_a),
               tensor_race("MMA's read of A"));
  expect_fault(good.with("// sums in flight", barrier + overwrite_b), shared_race);
}

TEST_P(Tcgen05, MmasAreInOrderOnlyWithTheSameAccumulatorAndShape) {
  const std::string operands = ", %d1, %d1, %r20, 0;";
  expect_works(good.with("// scores issued", mma + "[columns]" + operands));
  expect_fault(good.with("// scores issued", mma + "[columns+16]" + operands),
               tensor_race("MMA's write"));
  expect_fault(good.with("// scores issued", concat(mma, "[columns], %d1, %d1, ",
                                                    mma_form(128 * GetParam(), 16), ", 0;")),
               tensor_race("MMA's write"));
  expect_fault(good.with("// sums issued", mma + "[columns]" + operands),
               tensor_race("MMA's write is not ordered after an earlier MMA's read of A"));
}

TEST_P(Tcgen05, AWarpReachesOnlyItsQuarterOfTheAllocation) {
  expect_fault(good.with("{%r0}, [quarter]", "{%r0}, [columns]"),
               HasSubstr("reaches lanes 0 to 31 of tensor memory, but the warp has only"));
  expect_fault(good.with("[quarter+32]", "[quarter+0x100020]"), HasSubstr("the warp has only"));
  expect_fault(
      good.with("32x32b.x1.b32 {%r3}, [quarter+32]", "16x64b.x1.b32 {%r3}, [quarter+0x80020]"),
      StartsWith("misaligned"));
  expect_fault(good.with("[quarter+32]", "[quarter+-1]"), HasSubstr("447 of tensor memory is not"));
  expect_fault(good.with("[columns+32]", "[columns+40]"), HasSubstr("512 of tensor memory is not"));
  expect_fault(good.with("// sums done", "add.u32 quarter, quarter, lane;"),
               HasSubstr("lanes 0 and 1 give different addresses"));
  expect_fault(good.with("// sums done", "@leader"), StartsWith("divergence"));
}

TEST_P(Tcgen05, ABlockOutlivesTheCommitsThatSignalIt) {
  const std::string commit =
      concat("@first tcgen05.commit.", group, ".mbarrier::arrive::one.b64 [%d2];");
  const Snippet ready =
      good.with("// scores issued", "cvt.u64.u32 %d2, bar; cvta.shared.u64 %d2, %d2;");
  // The wait for the sums' commit covers an earlier one too.
  expect_works(ready.with("// sums issued", commit));
  expect_fault(ready.with("// sums done", commit),
               AllOf(StartsWith("unfinished work"), HasSubstr("a tcgen05.commit may yet signal")));
}

TEST_P(Tcgen05, AllocationsAreFreedWhole) {
  const std::string release = concat("@manages tcgen05.dealloc.", group, ".sync.aligned.b32 ");
  expect_fault(good.without(release + "columns, 64;"),
               AllOf(StartsWith("unfinished work"), HasSubstr("tcgen05.alloc")));
  expect_fault(good.with("columns, 64;", "columns, 32;"), misuse("no allocation of 32 columns"));
  expect_fault(good.with("columns, 64;", "columns, 64;" + release + "columns, 64;"),
               misuse("no allocation"));
}

TEST(TensorMma, PassesItsAccumulatorToAnotherThreadByTheFencesAlone) {
  const Snippet relay = attention(1).with("// scores issued", R"(
    tcgen05.fence::before_thread_sync; // relay
    bar.sync 1;
    tcgen05.fence::after_thread_sync; // relay
    setp.eq.u32 first, thread, 64;
    @first tcgen05.mma.cta_group::1.kind::f16 [columns], %d1, %d1, %r20, 1;)");
  expect_output(relay, {512, 512});
  expect_fault(relay.without("tcgen05.fence::before_thread_sync; // relay"),
               tensor_race("MMA's write"));
  expect_fault(relay.without("tcgen05.fence::after_thread_sync; // relay"), missing_fence);
}

TEST(TensorMemory, IsAllocatedByTheRules) {
  const auto allocate = [](int count) {
    return concat("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem], ", count, ";");
  };
  expect_fault({allocate(48)}, misuse("no power of two"));
  expect_fault({allocate(16)}, misuse("no power of two"));
  expect_fault({allocate(32) + allocate(64)}, misuse("follows a smaller one"));
  expect_fault({"tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + allocate(32)},
               misuse("given up"));
  expect_fault({allocate(512) + allocate(32)},
               AllOf(StartsWith("deadlock"), HasSubstr("32 free columns")));
}

TEST(TensorMemory, IsUsableOnlyAfterABarrier) {
  // All 512 columns can only be at 0, so a warp need not read their address.
  const Snippet whole{.body = R"(
    setp.eq.u32 %p0, warp, 0;
    @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem], 512;
    bar.sync 0;
    mul.lo.u32 %r0, warp, 0x200000;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r0];
    tcgen05.wait::ld.sync.aligned;
    tcgen05.fence::before_thread_sync;
    bar.sync 1;
    @%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 512;
  )",
                      .threads = 64};
  expect_output(whole, {});
  expect_fault(whole.without("bar.sync 0;"),
               AnyOf(tensor_race("after its allocation"), HasSubstr("is not allocated")));
}

TEST(Pairs, UseOneCtaGroup) {
  EXPECT_THAT(error_of(attention(2).with("dealloc.cta_group::2", "dealloc.cta_group::1")),
              HasSubstr("is in a kernel that uses cta_group::2"));
}

TEST(Pairs, NeedBothBlocks) {
  Snippet alone = attention(2);
  alone.cluster = 1;
  expect_fault(alone, AllOf(StartsWith("missing peer"), HasSubstr("does not exist")));
  const std::string only_even = "setp.eq.and.u32 manages, rank, 0, manages;";
  expect_fault(attention(2).with("@manages tcgen05.alloc", only_even + "@manages tcgen05.alloc"),
               AllOf(StartsWith("deadlock"), HasSubstr("a warp of the peer block")));
  expect_fault(attention(2).with("%h0, 3", "%h0, 1"), StartsWith("deadlock"));
}

TEST(Pairs, FreeTheirColumnsOnlyOnceBothAreDone) {
  expect_fault(
      attention(2).with("barrier.cluster.arrive; barrier.cluster.wait; // finished", "bar.sync 0;"),
      tensor_race("tcgen05.dealloc is not ordered after an earlier tcgen05.ld"));
}

TEST(Pairs, LetBothBlocksCopiesSignalOneMbarrier) {
  const Snippet copies{.body = R"(
    mov.u32 %r0, %cluster_ctarank;
    @leader mbarrier.init.shared.b64 [bar], 1;
    fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive; barrier.cluster.wait;
    and.b32 %r1, bar, 0xfeffffff;
    @leader cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes
        [smem], [in_map, {0, %r0}], [%r1];
    setp.ne.u32 %p0, %r0, 0;
    @%p0 bra landed;
    @leader mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;
    wait bar, 0
  landed:
    barrier.cluster.arrive; barrier.cluster.wait; // landed
    ld.shared.b32 %r2, [smem+4];
    mad.wide.u32 %d0, %r0, 4, out;
    st.global.b32 [%d0], %r2;
  )",
                       .blocks = 2,
                       .cluster = 2};
  expect_output(copies, {1, 65});
  expect_fault(copies.without(".cta_group::2"), HasSubstr("another block than the destination"));
  expect_fault(copies.without("barrier.cluster.arrive; barrier.cluster.wait; // landed"),
               shared_race);
}

} // namespace
} // namespace kiln::emulator::test
