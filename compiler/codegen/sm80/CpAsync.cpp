// Tile copies by cp.async, into the same swizzled panels that TMA fills on later GPUs. Eight
// threads take a row of a panel, 16 bytes each, and the copying warps sweep down the rows. Whatever
// is out of bounds is given a source of no bytes, and so becomes zeros.

#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm80 {
namespace {

constexpr int64_t kRowThreads = kPanelBytes / kChunkBytes;
constexpr int64_t kWarpSweepRows = kWarpSize / kRowThreads;
constexpr int64_t kRowsTogether = 16;

/// Consecutive rows of a tensor.
struct Run {
  /// The address of the first row, as an integer.
  Scalar address;
  Scalar row;
  /// Rows are in bounds from 0 up to this.
  Scalar end;
};

class Copy {
public:
  /// This is warp number `warp` of the `warps` that copy.
  Copy(Emitter &e, AsyncCopyOp op, Scalar warp, int64_t warps)
      : e(e), b(e.b), op(op), tile(op.getSlot().getType()), tensor(getViewed(op.getTensor())),
        rowDim(tensor.getType().getRank() - 2),
        elementBytes(getElementBytes(tile.getElementType())),
        rows(getSize(tile, op.getWindowAttr()).row), sweepRows(warps * kWarpSweepRows),
        threadRow(warp * kWarpSweepRows + e.getLane() / kRowThreads),
        threadColumn(e.getLane() % kRowThreads * (kChunkBytes / elementBytes)),
        rowBytes(Scalar(b, e.signature.getStride(tensor, rowDim)) * elementBytes) {}

  void emit() {
    e.signature.requireLoadable(tensor);
    if (auto gather = op.getTensor().getDefiningOp<GatherOp>())
      return emitRuns(gather);

    auto cut = op.getTensor().getDefiningOp<CutOp>();
    Run run = findRun(llvm::map_to_vector(op.getOffsets().drop_back(),
                                          [&](Value offset) { return e.getScalar(offset); }),
                      cut ? std::optional(e.getScalar(cut.getEnd())) : std::nullopt);
    if (op.getTensor().getDefiningOp<BoxesOp>())
      return emitBoxes(run);
    Scalar address = run.address + threadRow.toI64() * rowBytes;
    for (int64_t first = 0; first < rows; first += sweepRows) {
      emitRow(first, address, (run.row + threadRow + first).isBelow(run.end));
      address = address + rowBytes * sweepRows;
    }
  }

private:
  Run findRun(ArrayRef<Scalar> indices, std::optional<Scalar> cut) {
    Scalar row = indices.back();
    Scalar end = e.getExtent(tensor, rowDim);
    if (cut)
      end = select(row >= 0, clamp(*cut, 0, end), 0);
    Scalar matrix(b, LLVM::PtrToIntOp::create(b, b.getI64Type(),
                                              emitAddress(e, tensor, indices.drop_back())));
    return {matrix + row.toI64() * rowBytes, row,
            select(emitInBounds(e, tensor, indices.drop_back()), end, 0)};
  }

  /// `run` is where the tile would be if the rows were in their stored order.
  void emitBoxes(const Run &run) {
    for (int64_t first = 0; first < rows; first += sweepRows) {
      Scalar row = emitViewedRow(e, op.getTensor(), run.row + threadRow + first);
      emitRow(first, run.address + (row.toI64() - run.row.toI64()) * rowBytes,
              row.isBelow(run.end));
    }
  }

  /// What a lane knows of the run that it has found.
  struct Found {
    Scalar low, high, rows;
  };

  /// Each register of the gather's vectors describes 32 runs, one in each lane. A thread gets its
  /// row's run from that lane, by a shuffle.
  void emitRuns(GatherOp gather) {
    SmallVector<Found> found;
    for (size_t index = 0; index < e.get(gather.getEnds()).size(); ++index) {
      auto read = [&](Value vector) { return Scalar(b, e.get(vector)[index]); };
      Run run = findRun(llvm::map_to_vector(gather.getIndices(), read), read(gather.getEnds()));
      found.push_back({run.address.toI32(), (run.address >> 32).toI32(),
                       select(run.end > 0, run.end - run.row, 0)});
    }
    auto length = static_cast<int64_t>(gather.getRun());
    if (runsIn(op, Role::Copier))
      emitRunsInLoops(found, length, gather.getEnds().getType().getDistribution());
    else
      emitRunsUnrolled(found, length);
  }

  /// Every warp has found all the runs.
  void emitRunsUnrolled(ArrayRef<Found> found, int64_t length) {
    for (int64_t first = 0; first < rows; first += sweepRows) {
      Scalar run = (threadRow + first) / length;
      int64_t last = std::min(first + sweepRows, rows) - 1;
      auto ask = [&](Scalar Found::*part) {
        std::optional<Scalar> answer;
        for (int64_t index = first / length / kWarpSize; index <= last / length / kWarpSize;
             ++index) {
          Scalar offered(b, e.emitFromLane(found[index].*part, run % kWarpSize));
          answer = answer ? select(run < index * kWarpSize, *answer, offered) : offered;
        }
        return *answer;
      };
      emitRowOfRun(first, {ask(&Found::low), ask(&Found::high), ask(&Found::rows)},
                   threadRow + first - run * length);
    }
  }

  /// The copiers have few registers, and ptxas would keep each unrolled row's numbers in them. A
  /// warp copies the rows of the runs that it has found, or its share of them if others have too.
  void emitRunsInLoops(ArrayRef<Found> found, int64_t length, DistributedAttr layout) {
    int64_t finders = splitsWarps(layout, Axis::Column) ? layout.getWarps().front().extent : 1;
    int64_t sharers = sweepRows / kWarpSweepRows / finders;
    int64_t share = kWarpSize * length / sharers;
    Scalar begin = e.getWarp() / finders % sharers * share;
    // The answers for several rows are asked for together, so that their latencies overlap.
    int64_t together = std::gcd(std::gcd(share, roundUp(rows, 8)), kRowsTogether);
    sweepRows = roundUp(rows, together) - together + kWarpSweepRows;
    for (auto [offset, runs] : llvm::zip(getRegisterOffsets(layout), found)) {
      Scalar start = (e.getWarpColumn(layout) + offset.column) * length;
      // A short run's row count goes in the address bits that alignment leaves free, which saves a
      // shuffle.
      bool isShort = length < kChunkBytes;
      Scalar low = isShort ? (runs.low & -kChunkBytes) | clamp(runs.rows, 0, length) : runs.low;
      auto emitTogether = [&](OpBuilder &, Location, Value first, ValueRange) {
        Scalar own = e.getLane() / kRowThreads + first;
        threadRow = start + own;
        SmallVector<Found> answers;
        for (int64_t shift = 0; shift < together; shift += kWarpSweepRows) {
          auto ask = [&](Scalar part) {
            return Scalar(b, e.emitFromLane(part, (own + shift) / length));
          };
          Scalar bits = ask(low);
          answers.push_back({isShort ? bits & -kChunkBytes : bits, ask(runs.high),
                             isShort ? bits & (kChunkBytes - 1) : ask(runs.rows)});
        }
        // Where runs divide a sweep, a thread has the same place in each.
        bool keepsPlace = kWarpSweepRows % length == 0;
        for (int64_t shift = 0; shift < together; shift += kWarpSweepRows)
          emitRowOfRun(shift, answers[shift / kWarpSweepRows],
                       (keepsPlace ? e.getLane() / kRowThreads : own + shift) % length);
        e.emitReconverge();
        scf::YieldOp::create(b);
      };
      Scalar end = min(begin + share, start.constant(rows) - start);
      scf::ForOp::create(b, begin, end, start.constant(together), ValueRange(), emitTogether);
    }
  }

  /// `emitRow`, for the row that is `within` past the start of a run.
  void emitRowOfRun(int64_t first, const Found &run, Scalar within) {
    Scalar low(b, arith::ExtUIOp::create(b, b.getI64Type(), run.low));
    emitRow(first, (run.high.toI64() << 32 | low) + within.toI64() * rowBytes, within < run.rows);
  }

  /// How much of the chunk at `column + start` is within a row. Unless that is all or nothing, a
  /// copy costs several more instructions.
  Scalar countBytes(Scalar column, int64_t start) {
    int64_t perChunk = kChunkBytes / elementBytes;
    int64_t extent = tensor.getType().getShape().back();
    if (ShapedType::isDynamic(extent) || extent % perChunk != 0) {
      Scalar left = e.getExtent(tensor, rowDim + 1) - start - column;
      return select(column + start >= 0, clamp(left, 0, perChunk) * elementBytes, 0);
    }
    Scalar whole = constantI32(b, kChunkBytes);
    std::optional<int64_t> first = getConstantIntValue(op.getOffsets().back());
    if (first && *first >= 0 && *first + start + getPanelColumns(tile) <= extent)
      return whole;
    return select((column + start).isBelow(extent), whole, 0);
  }

  /// Copies this thread's chunk of each panel of the row that is `first` past its own.
  void emitRow(int64_t first, Scalar address, Scalar isInBounds) {
    Scalar column = e.getScalar(op.getOffsets().back()) + threadColumn;
    Value source = e.toPointer(address + column.toI64() * elementBytes, kGlobalSpace);
    for (int64_t start = 0; start < tile.getColumns(); start += getPanelColumns(tile)) {
      Scalar bytes = select(isInBounds, countBytes(column, start), 0);
      Value destination =
          emitSwizzledAddress(e, e.get(op.getSlot()).front(), tile, threadRow + first % 8,
                              threadColumn, {first - first % 8, start});
      auto copy = [&] {
        NVVM::CpAsyncOp::create(b, destination, e.advance(source, start * elementBytes),
                                kChunkBytes, NVVM::LoadCacheModifierKind::CG, bytes);
      };
      if (first + sweepRows <= rows && start + getPanelColumns(tile) <= tile.getColumns())
        copy();
      else
        e.emitIf((threadRow < rows - first) & (threadColumn < tile.getColumns() - start), copy);
    }
  }

  Emitter &e;
  ImplicitLocOpBuilder &b;
  AsyncCopyOp op;
  TileType tile;
  TypedValue<GlobalType> tensor;
  int64_t rowDim;
  int64_t elementBytes;
  int64_t rows;
  /// No `threadRow` reaches this.
  int64_t sweepRows;
  Scalar threadRow;
  Scalar threadColumn;
  Scalar rowBytes;
};

} // namespace

void emitCopyDrain(Emitter &e) {
  LLVM::CallIntrinsicOp::create(e.b, e.b.getStringAttr("llvm.nvvm.cp.async.wait.all"),
                                ValueRange());
}

void emit(Emitter &e, AsyncCopyOp op) {
  if (!runsIn(op, Role::Copier))
    return Copy(e, op, e.getWarp(), e.schedule.getConsumers() * kWarpgroupWarps).emit();
  int64_t warps = countCopiers(op->getParentOfType<KernelOp>());
  Copy(e, op, e.getWarp() % warps, warps).emit();
}

} // namespace kiln::compiler::sm80
