// The DSL makes one map per elementwise operation. Later passes reason about a whole scalar
// function, so this pass inlines a map into the one that consumes it wherever no work is repeated.
// A map with no inputs depends on positions alone and is inlined into all its users:
// kiln-split-maps then finds the cheapest place for each part of it. But a column or a matrix that
// reads tables stays as it is for several users, each of which would otherwise repeat those reads,
// and for a column in a loop.

#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_FUSEMAPS
#include "compiler/transforms/Passes.h.inc"

namespace {

bool shouldFuse(MapOp producer, MapOp consumer) {
  // A matrix has too many registers to be held across a loop, and the producer stages a row.
  TileType tile = producer.getType();
  bool canHold = tile.getColumns() == 1 ||
                 (tile.getRows() > 1 && !producer->isUsedOutsideOfBlock(producer->getBlock()));
  // kiln-split-maps takes only matrices apart, so nothing would get the reads out of a loop again.
  bool entersLoop =
      consumer.getType().getColumns() == 1 &&
      consumer->getParentOfType<TileLoopOp>() != producer->getParentOfType<TileLoopOp>();
  bool isKept =
      canHold && (entersLoop || !producer->hasOneUse()) && !producer.getOps<LookupOp>().empty();
  return (producer.getInputs().empty() && !isKept) ||
         (producer->hasOneUse() && producer->getBlock() == consumer->getBlock() &&
          producer.getType().hasShapeOf(consumer.getType()));
}

LogicalResult fuseProducer(MapOp consumer, PatternRewriter &rewriter) {
  for (BlockArgument argument : consumer.getBody()->getArguments()) {
    auto producer = consumer.getInputs()[argument.getArgNumber()].getDefiningOp<MapOp>();
    if (!producer || argument.use_empty() || !shouldFuse(producer, consumer))
      continue;

    // An index along a broadcast axis is 0 in the producer, but would not be in the consumer.
    for (auto index : producer.getOps<IndexOp>())
      if (producer.getType().getExtent(index.getAxis()) == 1)
        return failure();

    SmallVector<Value> arguments;
    rewriter.modifyOpInPlace(consumer, [&] {
      for (Value input : producer.getInputs())
        arguments.push_back(consumer.addInput(input));
    });
    rewriter.setInsertionPointToStart(consumer.getBody());
    rewriter.replaceAllUsesWith(argument, inlineBlock(rewriter, *producer.getBody(), arguments)[0]);
    return success();
  }
  return failure();
}

struct FuseMaps : impl::FuseMapsBase<FuseMaps> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    MapOp::getCanonicalizationPatterns(patterns, &getContext());
    patterns.add(fuseProducer);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln::compiler
