#include "test/emulator/tcgen05_snippet.h"

#include "emulator/text.h"

namespace kiln::emulator::test {
namespace {

constexpr uint32_t threads = 128;

constexpr std::string_view before = R"(
    .reg .b32 rank, columns, quarter;
    .reg .pred first, manages;
    mov.u32 rank, %cluster_ctarank;
    or.b32 %r0, rank, thread;  setp.eq.u32 first, %r0, 0;
    setp.eq.u32 manages, warp, 1;
    @manages tcgen05.alloc.GROUP.sync.aligned.shared::cta.b32 [bar+56], 64;
    @manages tcgen05.relinquish_alloc_permit.GROUP.sync.aligned;
    setp.eq.u32 %p0, thread, 0;
    mov.u32 %r0, %cluster_nctarank;  mul.lo.u32 %r0, %r0, 128;
    @%p0 mbarrier.init.shared.b64 [bar], 1;
    @%p0 mbarrier.init.shared.b64 [bar+8], 1;
    @%p0 mbarrier.init.shared.b64 [bar+16], %r0;
    mul.lo.u32 %r4, thread, 16;
  fill:
    mad.lo.u32 %r5, rank, 16384, %r4;  mad.wide.u32 %d0, %r5, 1, in;
    ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];
    add.u32 %r5, %r4, smem;
    st.shared.v4.b32 [%r5], {%r0, %r1, %r2, %r3};
    add.u32 %r4, %r4, 2048;  setp.lt.u32 %p0, %r4, 16384;  @%p0 bra fill;
    fence.proxy.async; // filled
    barrier.cluster.arrive; barrier.cluster.wait; // allocated
    ld.shared.b32 columns, [bar+56];
    mad.lo.u32 quarter, warp, 0x200000, columns;
)";

constexpr std::string_view after = R"(
    tcgen05.fence::before_thread_sync; // finished
    barrier.cluster.arrive; barrier.cluster.wait; // finished
    @manages tcgen05.dealloc.GROUP.sync.aligned.b32 columns, 64;
)";

} // namespace

Snippet with_tensor_memory(const std::string &body, uint32_t blocks) {
  constexpr std::string_view group = "GROUP";
  std::string text = concat(before, body, after);
  for (size_t at = text.find(group); at != std::string::npos; at = text.find(group, at))
    text.replace(at, group.size(), concat("cta_group::", blocks));
  return {.body = text, .threads = threads, .blocks = blocks, .cluster = blocks, .words = 8192};
}

std::string describe_matrix(const std::string &result, uint32_t offset) {
  return concat("{ .reg .b32 low; add.u32 low, smem, ", offset,
                "; bfe.u32 low, low, 4, 14; or.b32 low, low, 0x1000000; mov.b64 ", result,
                ", {low, 0x40004040}; }\n");
}

} // namespace kiln::emulator::test
