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

/// A warp for each list.
void emitMark(const Planner &p) {
  for (const Marks &marks : p.mask.getMarks()) {
    IRMapping known = p.arguments;
    emitFor(p.warp.toI64() * p.blocks + p.block, p.mask.emit(p.b, marks.lists, known),
            p.blocks * kWarps, [&](Scalar list) { emitMarking(marks, list, p.lane, known); });
  }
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

/// Neighbouring warps that share a task. Their number is a power of two.
struct Crew {
  Scalar size;
  Scalar member; ///< This warp's number among them.

  /// The largest crews into which `warps` divide so that each of `tasks` has one, or single warps.
  static Crew of(const Planner &p, Scalar warps, Scalar tasks) {
    Scalar size = constantI32(p.b, 1);
    for (int64_t larger = 2; larger <= kWarps; larger *= 2)
      size = select(tasks * larger <= warps, size.constant(larger), size);
    return {size, p.warp & (size - 1)};
  }
};

/// Calls `body` with the number of each lane in which `holds` is true.
void emitForLanes(Scalar holds, function_ref<void(Scalar)> body) {
  emitWhile(
      {emitBallot(holds)}, [](const State &left) { return left[0].differs(0); },
      [&](const State &left) {
        body(emitLowestBit(left[0]));
        return State{left[0] & (left[0] - 1)};
      });
}

/// A crew fills one row of the plan. Each of its warps runs the interval tests, which are cheap,
/// and so knows what is in doubt without being told. The crew divides to take those groups, and a
/// group's warps take turns at the tiles that are in doubt still.
class RowClassifier {
public:
  RowClassifier(const Planner &p, Crew crew, Scalar slice, Scalar row, const IRMapping &item,
                Span queries)
      : p(p), plan(p.plan), crew(crew), slice(slice), row(row), item(item), queries(queries) {
    for (const Span &part : divideQueries())
      rowRoots.push_back(emitRootRanges(p.mask, item, Axis::Row, part, p.lane));
  }

  void emit() {
    emitFor(constantI32(p.b, 0), plan.groups, kWarpSize, [&](Scalar firstGroup) {
      Scalar group = firstGroup + p.lane;
      Interval visible = test(group, plan.groups, plan.columnTiles);
      Scalar tiles = min(plan.columnTiles - group * kGroupTiles, kGroupTiles);
      Scalar all = tiles.constant(-1) >> ((tiles.constant(0) - tiles) & (kGroupTiles - 1));
      mark(crew.member.equals(0) & visible.low, group, all, all);

      Scalar isInDoubt = visible.high & !visible.low;
      Scalar doubtful = emitBallot(isInDoubt);
      Crew part = Crew::of(p, crew.size, max(emitCountBits(doubtful), 1));
      Scalar earlier = emitCountBits(doubtful & !(doubtful.constant(-1) << p.lane));
      emitForLanes(isInDoubt &
                       ((earlier * part.size + part.member) & (crew.size - 1)).equals(crew.member),
                   [&](Scalar own) { classifyGroup(firstGroup + own, part); });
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

  void classifyGroup(Scalar group, Crew part) {
    Interval visible = test(group * kGroupTiles + p.lane, plan.columnTiles, 0);
    Scalar full = emitBallot(visible.low);
    mark(part.member.equals(0) & p.lane.equals(0), group, full, full);

    Scalar isOwn = (p.lane & (part.size - 1)).equals(part.member);
    emitForLanes(visible.high & !visible.low & isOwn, [&](Scalar tile) {
      Interval exact = evaluateElements(p.mask, item, queries,
                                        getColumns(plan, group * kGroupTiles + tile), p.lane);
      Scalar own = full.constant(1) << tile;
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
  Crew crew;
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

/// A crew for each row, which is a whole block if the rows are few.
void emitClassify(const Planner &p) {
  const Plan &plan = p.plan;
  VisibleTilesOp tiles = p.mask.getOp();
  Crew crew = Crew::of(p, p.blocks * kWarps, plan.rows);
  Scalar crews = (constantI32(p.b, kWarps) / crew.size).toI64();
  emitFor(p.block, plan.rows, p.blocks * crews, [&](Scalar firstRow) {
    Scalar row = firstRow + (p.warp / crew.size).toI64() * p.blocks;
    Scalar exists = row < plan.rows;
    auto [slice, tile] = splitRow(plan, min(row, plan.rows - 1));
    IRMapping item = p.arguments;
    plan.mapSlice(slice, item);
    item.map(p.mask.getLoop().getBody()->getArgument(0), Value(tile));

    Scalar zero = constantI32(p.b, 0);
    Scalar thread = crew.member * kWarpSize + p.lane;
    emitFor(thread, select(exists, plan.groups * 2, 0), crew.size * kWarpSize, [&](Scalar word) {
      PlanStoreOp::create(p.b, zero, plan.emitVisibleAddress(row, zero) + word.toI64());
    });
    emitIf(exists & thread.equals(0),
           [&] { PlanStoreOp::create(p.b, zero, plan.emitCountAddress(row)); });
    NVVM::Barrier0Op::create(p.b);

    Scalar first(p.b, p.mask.emit(p.b, tiles.getRowStart(), item));
    Scalar end = min(first + tiles.getRows(), p.mask.emit(p.b, tiles.getRowEnd(), item));
    emitIf(exists & (first < end), [&] {
      Span queries{first, max(end - 1, first), static_cast<int64_t>(tiles.getRows())};
      RowClassifier(p, crew, slice, row, item, queries).emit();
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
  if (!mask.getMarks().empty())
    addPlanner(mask, "mark", emitMark);
  if (!mask.getColumnRoots().empty())
    addPlanner(mask, "summarize", emitSummarize);
  if (!hasBits(mask))
    return addPlanner(mask, "gather", emitGather);
  addPlanner(mask, "classify", emitClassify);
  addPlanner(mask, "rank", emitRank);
}

} // namespace kiln::compiler
