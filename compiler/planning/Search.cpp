#include "compiler/planning/Search.h"

#include "compiler/planning/Simt.h"
#include "compiler/planning/Spans.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Scalar emitScan(const Plan &plan, Scalar row, Scalar tile) {
  ImplicitLocOpBuilder &b = tile.getBuilder();
  Scalar firstGroup = tile / kGroupTiles;
  Scalar none = constantI32(b, -1);
  return emitWhile(
      {firstGroup, none},
      [&](const State &state) { return (state[0] < plan.groups) & (state[1] < 0); },
      [&](const State &state) {
        Scalar group = state[0] + emitLane(b);
        Scalar read = min(group, plan.groups - 1);
        Scalar ahead = select(group.equals(firstGroup), none << tile % kGroupTiles, none);
        Scalar visible = plan.load(plan.emitVisibleAddress(row, read));
        Scalar full = plan.load(plan.emitFullAddress(row, read));
        Scalar own = select(group < plan.groups, visible & ahead, 0);
        // If the word could be zero, LLVM would branch on it, and load `full` only after that.
        Scalar bit = emitLowestBit(own | INT32_MIN);

        // Each lane offers its first tile, and the lowest wins.
        Scalar best = emitWarpMin(
            select(own.differs(0), (group * kGroupTiles + bit) * 2 + (full >> bit & 1), INT32_MAX));
        return State{state[0] + kWarpSize, select(best < INT32_MAX, best, none)};
      })[1];
}

Scalar emitScanBack(const Plan &plan, Scalar row, Scalar tile) {
  ImplicitLocOpBuilder &b = tile.getBuilder();
  Scalar none = constantI32(b, -1);
  Scalar lastGroup = select(tile < 0, none, tile >> llvm::Log2_64(kGroupTiles));
  return emitWhile(
      {lastGroup, none}, [&](const State &state) { return (state[0] >= 0) & (state[1] < 0); },
      [&](const State &state) {
        Scalar group = state[0] - emitLane(b);
        Scalar read = max(group, 0);
        Scalar behind = select(group.equals(lastGroup),
                               !(none.constant(-2) << (tile & (kGroupTiles - 1))), none);
        Scalar visible = plan.load(plan.emitVisibleAddress(row, read));
        Scalar full = plan.load(plan.emitFullAddress(row, read));
        Scalar own = select(group >= 0, visible & behind, 0);
        Scalar bit = emitHighestBit(own | 1);
        Scalar offer = (group * kGroupTiles + bit) * 2 + (full >> bit & 1);
        return State{state[0] - kWarpSize, emitWarpMax(select(own.differs(0), offer, none))};
      })[1];
}

static IRMapping mapToThemselves(const MaskFunction &mask) {
  IRMapping item;
  for (Block *block : {mask.getLoop()->getBlock(), mask.getLoop().getBody()})
    item.map(block->getArguments(), block->getArguments());
  for (const MaskFunction::SliceIndex &each : mask.getSliceIndices())
    item.map(each.index, each.index);
  return item;
}

Scalar emitSearch(const Plan &plan, Scalar tile) {
  ImplicitLocOpBuilder &b = tile.getBuilder();
  const MaskFunction &mask = plan.mask;
  VisibleTilesOp tiles = mask.getOp();
  IRMapping item = mapToThemselves(mask);
  Scalar lane = emitLane(b);
  Scalar slice = plan.emitSlice();
  Scalar firstRow(b, tiles.getRowStart());
  Scalar rowEnd = min(firstRow + tiles.getRows(), tiles.getRowEnd());
  Span rows{firstRow, max(rowEnd - 1, firstRow), static_cast<int64_t>(tiles.getRows())};
  Intervals rowRoots = emitRootRanges(mask, item, Axis::Row, rows, lane);

  // Level 0 holds tiles, level 1 groups and level 2 regions.
  auto byLevel = [](Scalar level, Scalar ofTiles, Scalar ofGroups, Scalar ofRegions) {
    return select(level.equals(0), ofTiles, select(level.equals(1), ofGroups, ofRegions));
  };
  auto countAt = [&](Scalar level) {
    return byLevel(level, plan.columnTiles, plan.groups, plan.emitRegions());
  };
  Scalar zero = constantI32(b, 0);
  Scalar none = constantI32(b, -1);
  // The state is the first entry still to test, its level, and the two results.
  State last = emitWhile(
      {tile, zero, none, constantBool(b, false)},
      [&](const State &state) {
        return (state[0] < countAt(state[1])) & (state[2] < 0) & (firstRow < rowEnd);
      },
      [&](const State &state) {
        Scalar level = state[1];
        Scalar window = state[0] & -kGroupTiles;
        Scalar own = window + lane;
        Scalar summary = byLevel(level, zero, plan.columnTiles, plan.columnTiles + plan.groups) +
                         min(own, countAt(level) - 1);
        Interval bounds =
            emitMaskInterval(b, mask, item, rowRoots, plan.loadSummary(slice, summary));
        Scalar hits = emitBallot(bounds.high & (own >= state[0]) & (own < countAt(level)));
        Scalar hit = window + emitLowestBit(hits);
        Scalar isTile = hits.differs(0) & level.equals(0);
        Scalar isSure = isTile & (emitBallot(bounds.low) >> hit % kGroupTiles & 1).differs(0);

        auto ifInDoubt = [&](Span span) {
          return Span{span.first, select(isTile & !isSure, span.last, span.first - 1), span.size};
        };
        Interval exact =
            evaluateElements(mask, item, ifInDoubt(rows), ifInDoubt(getColumns(plan, hit)), lane);
        Scalar descends = hits.differs(0) & (level > 0);
        Scalar ascends = hits.equals(0) & (level < 2);
        return State{select(descends, hit * kGroupTiles,
                            select(ascends, hit / kGroupTiles, hit + isTile.toI32())),
                     level + ascends.toI32() - descends.toI32(),
                     select(isSure | exact.high, hit, none), exact.low};
      });
  b.getBlock()->walk([&](LookupOp lookup) { lookup->setAttr(kVariesByLane, b.getUnitAttr()); });
  return select(last[2] >= 0, last[2] * 2 + last[3].toI32(), none);
}

} // namespace kiln::compiler
