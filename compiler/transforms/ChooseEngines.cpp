// Chooses what moves each load's tile:
//
//   direct     the consumers' own loads, if the first column may not be a multiple of 16 bytes
//   cp.async   of the consumers, where there is no TMA, and else of the copiers, for a gather of
//              short runs in a tile loop
//   TMA        for the rest
//
// TMA takes one instruction for each run and panel, all from one lane. With runs of one row that is
// 512 for a pair of 128 x 128 tiles, against 128 cp.async that two warps share. Even with runs of
// 16 rows, one warp takes as long to issue such a pair as the tensor cores take to use it. So the
// copiers also make every other gather of many runs, by TMA.

#include "compiler/analysis/Alignment.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_CHOOSEENGINES
#include "compiler/transforms/Passes.h.inc"

namespace {

constexpr uint64_t kManyRuns = 4;

/// The issuers may take every spare warp, and only TMA can signal the other block of a pair.
bool hasCopiers(ScheduleAttr schedule) {
  return schedule.getAbilities().hasTma && schedule.getBlocks() == 1 &&
         !(schedule.hasTensorMemory() && schedule.getConsumers() == kMaxTeams);
}

void shareGathers(TileLoopOp loop) {
  bool isCopiersTurn = false;
  loop.walk([&](LoadOp load) {
    auto gather = load.getTensor().getDefiningOp<GatherOp>();
    if (!gather || load->getParentOfType<TileLoopOp>() != loop)
      return;
    if (!gather.suitsTma())
      load.setByCopiers(true);
    else if (load.getType().getRows() / gather.getRun() >= kManyRuns)
      load.setByCopiers(isCopiersTurn = !isCopiersTurn);
  });
}

void chooseEngine(LoadOp load) {
  if (load.getTensor().getDefiningOp<GatherOp>())
    return;
  Type element = load.getType().getElementType();
  if (startsOnChunk(load.getOffsets(), element))
    return;
  emitRemark(load.getLoc()) << "this load is not fetched ahead, since its first column is not "
                               "provably a multiple of "
                            << kChunkBytes / getElementBytes(element);
  IRRewriter(load).replaceOpWithNewOp<DirectLoadOp>(load, load.getType(), load.getTensor(),
                                                    load.getOffsets(), /*ordered=*/false,
                                                    /*window=*/nullptr);
}

struct ChooseEngines : impl::ChooseEnginesBase<ChooseEngines> {
  void runOnOperation() override {
    if (hasCopiers(getOperation().getSchedule()))
      getOperation().walk(shareGathers);
    getOperation().walk(chooseEngine);
  }
};

} // namespace
} // namespace kiln::compiler
