// Turns the work loop into a while loop over *tickets*, which number the work items. It is run by
// one persistent block per multiprocessor. A block's first ticket is its own number. It gets the
// next by striding or, for work of uneven length, from a counter.
//
// Problems are taken a section at a time, and within one the problem varies fastest:
//
//   ticket    0  1 | 2  3  4  5 | 6  7  8  9 10 11 12 13      7 problems of 2 tiles, sections of 2
//   problem   0  0 | 1  2  1  2 | 3  4  5  6  3  4  5  6
//   tile      0  1 | 0  0  1  1 | 0  0  0  0  1  1  1  1
//
// Earlier passes put each problem's longest tiles first, so a section runs from long to short while
// its inputs stay in L2. The incomplete section goes first. If a section has few items for
// each block, the last two are joined, so that their longest items start early enough for the short
// ones to even out the end.
//
// Only the producer decodes tickets, ahead of the consumers, who never wait for a division.

#include "compiler/support/Scalar.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ORDERWORK
#include "compiler/transforms/Passes.h.inc"

namespace {

/// Sizes that are at least 1, so that they can divide even when there is no work.
struct Grid {
  SmallVector<Scalar> counts;
  Scalar problems;
  Scalar section;
};

SmallVector<Value> decode(Scalar ticket, const Grid &grid, Scalar blocks) {
  constexpr int64_t fewItems = 4;
  Scalar tiles = grid.counts[0];
  Scalar firstSize = grid.problems % grid.section;
  Scalar whole = grid.problems - firstSize;
  Scalar joins = grid.section * tiles < blocks * fewItems;
  Scalar lastSize = grid.section + select(joins, min(grid.section, whole - grid.section), 0);
  Scalar lastStart = grid.problems - lastSize;

  // This is the ticket's problem if each were a section, and so is in the right section.
  Scalar place = ticket / tiles;
  Scalar inFirst = place < firstSize;
  Scalar size = select(inFirst, firstSize, select(place < lastStart, grid.section, lastSize));
  Scalar start = select(!inFirst, min(place - (place - firstSize) % grid.section, lastStart), 0);
  Scalar local = ticket - start * tiles;
  Scalar problem = start + local % size;

  SmallVector<Value> indices{local / size};
  for (size_t dim = 1; dim < grid.counts.size(); ++dim) {
    bool isLast = dim + 1 == grid.counts.size();
    indices.push_back(isLast ? problem : problem % grid.counts[dim]);
    if (!isLast)
      problem = problem / grid.counts[dim];
  }
  return indices;
}

void makePersistent(WorkLoopOp loop, bool dynamic) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Scalar total = constantI32(b, 1);
  Grid grid{{}, total, total};
  for (Value count : loop.getCounts()) {
    total = total * max(Scalar(b, count), 0);
    grid.counts.push_back(max(Scalar(b, count), 1));
  }
  for (Scalar count : llvm::drop_begin(grid.counts))
    grid.problems = grid.problems * count;
  grid.section = clamp(Scalar(b, loop.getSection()), 1, grid.problems);

  auto block = BlockOp::create(b);
  SmallVector<Type> types(1 + loop.getCounts().size(), b.getI32Type());
  scf::WhileOp::create(
      b, types, block.getId(),
      [&](OpBuilder &, Location, ValueRange arguments) {
        Scalar ticket(b, arguments[0]);
        SmallVector<Value> message{ticket < total};
        message.append(decode(ticket, grid, {b, block.getCount()}));
        SmallVector<Value> values = forwardToConsumers(b, loop.getParentOp(), message);
        Value more = std::exchange(values[0], ticket);
        scf::ConditionOp::create(b, more, values);
      },
      [&](OpBuilder &, Location, ValueRange arguments) {
        IRRewriter(b).mergeBlocks(loop.getBody(), b.getBlock(), arguments.drop_front());
        Value previous = dynamic ? DrawTicketOp::create(b, total).getResult() : arguments[0];
        scf::YieldOp::create(b, Value(Scalar(b, previous) + block.getCount()));
      });
  loop.erase();
}

struct OrderWork : impl::OrderWorkBase<OrderWork> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    auto loops = kernel.getOps<WorkLoopOp>();
    bool strays = false;
    kernel.walk([&](Operation *op) {
      strays |= isa<StoreOp, AsyncStoreOp, ScatterOp, AtomicOp, PrintOp, TileLoopOp>(op) &&
                !op->getParentOfType<WorkLoopOp>();
    });
    if (!llvm::hasSingleElement(loops) || strays) {
      emitError(kernel.getLoc(),
                "a kernel needs exactly one work loop, around its loops and stores");
      return signalPassFailure();
    }
    // The blocks of a pair must agree on their work without communicating.
    ScheduleAttr schedule = kernel.getSchedule();
    makePersistent(*loops.begin(), schedule.getDynamicOrder() != 0 && schedule.getBlocks() == 1);
  }
};

} // namespace
} // namespace kiln::compiler
