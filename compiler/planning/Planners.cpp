#include "compiler/planning/Planners.h"

#include "compiler/planning/Simt.h"
#include "compiler/planning/Spans.h"
#include "compiler/support/Regions.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

namespace {

/// A warp for each tile of a group.
constexpr int64_t kWarps = kGroupTiles;
constexpr int64_t kLeastBlock = 16;

/// What the code of a planner starts from.
struct Planner {
  ImplicitLocOpBuilder &b;
  const MaskFunction &mask;
  const IRMapping &arguments;
  const Plan &plan;
  Scalar lane;
  Scalar warp;
  Scalar block;
  Scalar blocks;
};

void emitList(const Planner &p) {
  emitIf(p.block.equals(0) & emitThread(p.b).equals(0), [&] {
    IRMapping known = p.arguments;
    for (auto [address, number] : llvm::enumerate(p.mask.getUnions().numbers))
      PlanStoreOp::create(p.b, Scalar(p.b, p.mask.emit(p.b, number, known)).toI32(),
                          constantI64(p.b, static_cast<int64_t>(address)));
  });
}

/// A block for each group of each slice.
void emitSummarize(const Planner &p) {
  const Plan &plan = p.plan;
  Scalar groups = max(plan.groups, 1).toI64();
  emitFor(p.block, plan.slices * plan.groups.toI64(), p.blocks, [&](Scalar task) {
    Scalar slice = task / groups;
    Scalar group = (task - slice * groups).toI32();
    IRMapping item = p.arguments;
    plan.mapSlice(slice, item);

    Scalar tile = group * kGroupTiles + p.warp;
    emitIf(tile < plan.columnTiles, [&] {
      Intervals roots = emitRootRanges(p.mask, item, Axis::Column, getColumns(plan, tile), p.lane);
      emitIf(p.lane.equals(0), [&] { plan.storeSummary(slice, tile, roots); });
    });
    NVVM::Barrier0Op::create(p.b);
    emitIf(p.warp.equals(0), [&] {
      Scalar own = min(group * kGroupTiles + p.lane, plan.columnTiles - 1);
      Intervals roots = reduceOverWarp(plan.loadSummary(slice, own));
      emitIf(p.lane.equals(0), [&] { plan.storeSummary(slice, plan.columnTiles + group, roots); });
    });
  });
}

void declareSize(const Planner &p) {
  IRMapping largest = p.arguments;
  p.mask.mapSizesToBounds(p.b, largest);
  PlanSizeOp::create(p.b, Plan(p.b, p.mask, largest).emitWords());
}

/// A warp for each region of each slice.
void emitGather(const Planner &p) {
  const Plan &plan = p.plan;
  declareSize(p);
  Scalar regions = plan.emitRegions().toI64();
  emitFor(p.warp.toI64() * p.blocks + p.block, plan.slices * regions, p.blocks * kWarps,
          [&](Scalar task) {
            Scalar slice = task / max(regions, 1);
            Scalar region = (task - slice * regions).toI32();
            Scalar own = min(region * kGroupTiles + p.lane, plan.groups - 1);
            Intervals roots = reduceOverWarp(plan.loadSummary(slice, plan.columnTiles + own));
            emitIf(p.lane.equals(0), [&] {
              plan.storeSummary(slice, plan.columnTiles + plan.groups + region, roots);
            });
          });
}

/// Fills one row of the plan. Every warp of the block runs the interval tests, which are cheap, and
/// so knows which tiles are in doubt without being told. Warp w then evaluates tile w of the group.
class RowClassifier {
public:
  RowClassifier(const Planner &p, Scalar slice, Scalar row, const IRMapping &item, Span queries)
      : p(p), plan(p.plan), slice(slice), row(row), item(item), queries(queries) {
    for (const Span &part : divideQueries())
      rowRoots.push_back(emitRootRanges(p.mask, item, Axis::Row, part, p.lane));
  }

  void emit() {
    emitFor(constantI32(p.b, 0), plan.groups, kWarpSize, [&](Scalar firstGroup) {
      Scalar group = firstGroup + p.lane;
      Interval visible = test(group, plan.groups, plan.columnTiles);
      Scalar tiles = min(plan.columnTiles - group * kGroupTiles, kGroupTiles);
      Scalar all = tiles.constant(-1) >> ((tiles.constant(0) - tiles) & (kGroupTiles - 1));
      mark(p.warp.equals(0) & visible.low, group, all, all);

      emitWhile(
          {emitBallot(visible.high & !visible.low)},
          [](const State &doubtful) { return doubtful[0].differs(0); },
          [&](const State &doubtful) {
            classifyGroup(firstGroup + emitLowestBit(doubtful[0]));
            return State{doubtful[0] & (doubtful[0] - 1)};
          });
    });
  }

private:
  /// Where tiles are as wide as a mask's blocks, intervals are exact for as many rows.
  SmallVector<Span> divideQueries() const {
    if (getSchedule(p.mask.getOp()).getFoldDivisions() == 0)
      return {queries};
    int64_t size = std::min(std::max(plan.tileWidth, kLeastBlock), queries.size);
    SmallVector<Span> parts;
    for (int64_t offset = 0; offset < queries.size; offset += size) {
      Scalar first = min(queries.first + offset, queries.last);
      parts.push_back({first, min(first + (size - 1), queries.last), size});
    }
    return parts;
  }

  /// The mask's interval over entry `index` of the `count` summaries from `first` on.
  Interval test(Scalar index, Scalar count, Scalar::Operand first) {
    Intervals columnRoots = plan.loadSummary(slice, min(index, count - 1) + first);
    Interval visible = emitMaskInterval(p.b, p.mask, item, rowRoots.front(), columnRoots);
    for (const Intervals &part : llvm::drop_begin(rowRoots))
      visible = hull(visible, emitMaskInterval(p.b, p.mask, item, part, columnRoots));
    return {visible.low & (index < count), visible.high & (index < count)};
  }

  void classifyGroup(Scalar group) {
    Interval visible = test(group * kGroupTiles + p.lane, plan.columnTiles, 0);
    Scalar full = emitBallot(visible.low);
    Scalar doubtful = emitBallot(visible.high & !visible.low);
    mark(p.warp.equals(0) & p.lane.equals(0), group, full, full);

    Scalar own = full.constant(1) << p.warp;
    emitIf((doubtful & own).differs(0), [&] {
      Interval exact = evaluateElements(p.mask, item, queries,
                                        getColumns(plan, group * kGroupTiles + p.warp), p.lane);
      mark(p.lane.equals(0) & exact.high, group, own, select(exact.low, own, 0));
    });
  }

  /// Each bit is set once, so adding is as good as a bitwise or.
  void mark(Scalar condition, Scalar group, Scalar visible, Scalar full) {
    emitIf(condition & visible.differs(0), [&] {
      PlanAddOp::create(p.b, visible, plan.emitVisibleAddress(row, group));
      PlanAddOp::create(p.b, full, plan.emitFullAddress(row, group));
      PlanAddOp::create(p.b, emitCountBits(visible), plan.emitCountAddress(row));
    });
  }

  const Planner &p;
  const Plan &plan;
  Scalar slice;
  Scalar row;
  const IRMapping &item;
  Span queries;
  SmallVector<Intervals> rowRoots; ///< For each part of the queries.
};

/// The slice and the query tile of a row. There are fewer rows than work items, so they fit i32.
std::pair<Scalar, Scalar> splitRow(const Plan &plan, Scalar row) {
  Scalar tiles = max(plan.queryTiles, 1);
  return {(row.toI32() / tiles).toI64(), clamp(row.toI32() % tiles, 0, tiles - 1)};
}

/// A block for each row.
void emitClassify(const Planner &p) {
  const Plan &plan = p.plan;
  VisibleTilesOp tiles = p.mask.getOp();
  emitFor(p.block, plan.rows, p.blocks, [&](Scalar row) {
    auto [slice, tile] = splitRow(plan, row);
    IRMapping item = p.arguments;
    plan.mapSlice(slice, item);
    item.map(p.mask.getLoop().getBody()->getArgument(0), Value(tile));

    Scalar zero = constantI32(p.b, 0);
    Scalar thread = emitThread(p.b);
    emitFor(thread, plan.groups * 2, kWarps * kWarpSize, [&](Scalar word) {
      PlanStoreOp::create(p.b, zero, plan.emitVisibleAddress(row, zero) + word.toI64());
    });
    emitIf(thread.equals(0), [&] { PlanStoreOp::create(p.b, zero, plan.emitCountAddress(row)); });
    NVVM::Barrier0Op::create(p.b);

    Scalar first(p.b, p.mask.emit(p.b, tiles.getRowStart(), item));
    Scalar end = min(first + tiles.getRows(), p.mask.emit(p.b, tiles.getRowEnd(), item));
    emitIf(first < end, [&] {
      Span queries{first, max(end - 1, first), static_cast<int64_t>(tiles.getRows())};
      RowClassifier(p, slice, row, item, queries).emit();
    });
  });
}

/// A warp for each row, whose place is the number of rows ahead of it.
void emitRank(const Planner &p) {
  const Plan &plan = p.plan;
  declareSize(p);
  emitFor(p.warp.toI64() * p.blocks + p.block, plan.rows, p.blocks * kWarps, [&](Scalar row) {
    auto [slice, tile] = splitRow(plan, row);
    Scalar count = plan.load(plan.emitCountAddress(row));
    State last = emitWhile(
        {p.lane, constantI32(p.b, 0)},
        [&](const State &state) { return state[0] < plan.queryTiles; },
        [&](const State &state) {
          Scalar other = plan.load(plan.emitCountAddress(plan.emitRow(slice, state[0])));
          Scalar isAhead = (other > count) | (other.equals(count) & (state[0] < tile));
          return State{state[0] + kWarpSize, state[1] + isAhead.toI32()};
        });
    Scalar place = emitWarpSum(last[1]);
    emitIf(p.lane.equals(0), [&] {
      PlanStoreOp::create(p.b, tile, plan.emitOrderAddress(plan.emitRow(slice, place)));
    });
  });
}

void addPlanner(const MaskFunction &mask, StringRef job, void (*emitBody)(const Planner &)) {
  KernelOp kernel = mask.getLoop().getParentOp();
  ImplicitLocOpBuilder b(mask.getOp().getLoc(), kernel);
  auto planner = PlannerOp::create(b, (kernel.getSymName() + "_" + job).str(), kWarps);
  Block *body = b.createBlock(&planner.getRegion());
  IRMapping arguments;
  for (BlockArgument argument : kernel.getBody()->getArguments())
    arguments.map(argument, body->addArgument(argument.getType(), argument.getLoc()));

  Plan plan(b, mask, arguments);
  auto block = BlockOp::create(b);
  emitBody({b, mask, arguments, plan, emitLane(b), emitThread(b) / kWarpSize,
            Scalar(b, block.getId()).toI64(), Scalar(b, block.getCount()).toI64()});
  hoistInvariants(planner);
}

} // namespace

void emitPlanners(const MaskFunction &mask) {
  if (!mask.getUnions().numbers.empty())
    addPlanner(mask, "list", emitList);
  if (!mask.getColumnRoots().empty())
    addPlanner(mask, "summarize", emitSummarize);
  if (!hasBits(mask))
    return addPlanner(mask, "gather", emitGather);
  addPlanner(mask, "classify", emitClassify);
  addPlanner(mask, "rank", emitRank);
}

} // namespace kiln::compiler
