// Ordinary loads and stores of global memory, and what a launch tells its blocks.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, ExtentOp op) {
  e.set(op, Value(e.getExtent(op.getTensor(), static_cast<int64_t>(op.getDim()))));
}

void emit(Emitter &e, LoadableOp op) {
  e.set(op, Value(Scalar(e.b, e.signature.getLoadable(op.getTensor())).differs(0)));
}

/// Indices in bounds are unsigned 32-bit numbers, each of which costs two multiply-adds.
Value emitAddress(Emitter &e, TypedValue<GlobalType> tensor, ArrayRef<Scalar> indices) {
  Value address = e.signature.getAddress(tensor);
  for (auto [dim, index] : llvm::enumerate(indices)) {
    Scalar stride = Scalar(e.b, e.signature.getStride(tensor, static_cast<int64_t>(dim))) *
                    getElementBytes(tensor.getType().getElementType());
    address = e.advance(
        address, stride * arith::ExtUIOp::create(e.b, e.b.getI64Type(), index.toI32()).getResult());
  }
  return address;
}

Scalar emitInBounds(Emitter &e, Value tensor, ArrayRef<Scalar> indices) {
  Scalar inBounds = constantBool(e.b, true);
  for (auto [dim, index] : llvm::enumerate(indices))
    inBounds = inBounds & index.isBelow(e.getExtent(tensor, static_cast<int64_t>(dim)));
  return inBounds;
}

void emitAtomic(Emitter &e, LLVM::AtomicBinOp kind, Value address, Value value) {
  LLVM::AtomicRMWOp::create(e.b, kind, address, value, LLVM::AtomicOrdering::monotonic, "device");
}

void emit(Emitter &e, LookupOp op) {
  SmallVector<Scalar> indices;
  for (auto [dim, index] : llvm::enumerate(op.getIndices())) {
    Scalar last = e.getExtent(op.getTable(), static_cast<int64_t>(dim)) - 1;
    indices.push_back(max(min(e.getScalar(index), last.to(index.getType())), 0));
  }
  bool isBool = op.getType().isInteger(1);
  auto load = LLVM::LoadOp::create(e.b, isBool ? e.b.getI8Type() : getLoweredType(op.getType()),
                                   emitAddress(e, op.getTable(), indices));
  load.setInvariant(true);
  Value element = isBool ? Value(Scalar(e.b, load).differs(0)) : load.getResult();
  if (!isa<MapOp>(op->getParentOp()) && op->getParentOfType<WarpRoleOp>()) {
    // An integer may decide a loop, which ptxas would otherwise have to treat as divergent. The
    // read of a float stays where the passes have put it.
    if (op.getType().isInteger(32))
      element = e.emitFromFirstLane(element);
    else if (op.getType().isF32())
      element = e.pin(element)[0];
  }
  e.set(op, element);
}

namespace {

/// Stores a tile straight from registers, row by row.
class DirectStore {
public:
  DirectStore(Emitter &e, StoreOp op)
      : e(e), op(op), tile(op.getTile().getType()), tensor(getViewed(op.getTensor())),
        columnDim(tensor.getType().getRank() - 1) {}

  void emit() {
    e.signature.getUse(tensor).written = true;
    if (canStoreWide())
      return emitRows(/*columnStride=*/nullptr);
    Scalar stride(e.b, e.signature.getStride(tensor, columnDim));
    if (!op.getAdd() || !op.getTensor().getDefiningOp<GatherOp>())
      return emitRows(stride);
    // A warp holds eight rows of a column. With those side by side, its atomics fill whole sectors
    // and are worth having constant offsets.
    auto branch = scf::IfOp::create(e.b, stride.equals(kInterleavedRows), /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(e.b);
    e.b.setInsertionPoint(branch.thenYield());
    emitRows(stride.constant(kInterleavedRows));
    e.b.setInsertionPoint(branch.elseYield());
    emitRows(stride);
  }

private:
  static constexpr int64_t kInterleavedRows = 8;

  /// With no stride, rows are dense and are stored in wide pieces.
  void emitRows(Value columnStride) {
    DistributedAttr layout = tile.getDistribution();
    auto [threadRow, threadColumn] = e.getThreadOrigin(layout);
    bool wide = !columnStride;
    Values registers = wide ? e.get(op.getTile()) : e.getElements(op.getTile());
    SmallVector<Offset> offsets = getRegisterOffsets(layout);

    std::map<int64_t, SmallVector<Piece>> rows;
    for (auto [index, value] : llvm::enumerate(registers)) {
      Offset offset = offsets[wide ? 2 * index : index];
      rows[offset.row].push_back({Scalar(e.b, value), threadColumn, offset.column});
    }
    for (auto &[row, pieces] : rows) {
      if (wide)
        widen(pieces);
      auto [indices, end] = findRow(threadRow, row);
      e.emitIf(e.holdsFirstCopy(layout) & emitInBounds(e, tensor, indices) & (indices.back() < end),
               [&] {
                 Value start = emitAddress(e, tensor, indices);
                 if (!wide)
                   return storeElements(start, pieces, Scalar(e.b, columnStride));
                 for (const Piece &piece : pieces)
                   storeWide(start, piece);
               });
    }
  }

  /// Bits to store at `threadColumn + column`.
  struct Piece {
    Scalar bits;
    Scalar threadColumn;
    int64_t column;
  };

  /// The indices of the row that is `row` past the thread's first, and where the rows end there.
  std::pair<SmallVector<Scalar>, Scalar> findRow(Scalar threadRow, int64_t row) {
    if (auto gather = op.getTensor().getDefiningOp<GatherOp>()) {
      SmallVector<Offset> rows = getRegisterOffsets(gather.getEnds().getType().getDistribution());
      size_t index = llvm::find(rows, Offset{row, 0}) - rows.begin();
      auto read = [&](Value vector) { return Scalar(e.b, e.get(vector)[index]); };
      return {llvm::map_to_vector(gather.getIndices(), read), read(gather.getEnds())};
    }
    SmallVector<Scalar> indices = llvm::map_to_vector(
        op.getOffsets().drop_back(), [&](Value offset) { return e.getScalar(offset); });
    indices.back() = indices.back() + threadRow + row;
    auto cut = op.getTensor().getDefiningOp<CutOp>();
    return {indices, cut ? e.getScalar(cut.getEnd()) : e.getExtent(tensor, columnDim - 1)};
  }

  /// Whole dense rows need no check per column, and their stores are aligned.
  bool canStoreWide() {
    if (!isPacked(tile) || tile.getRows() == 1 || !matchPattern(op.getOffsets().back(), m_Zero()) ||
        tensor.getType().getShape().back() != tile.getColumns())
      return false;
    e.signature.getUse(tensor).needs_aligned_rows = true;
    return true;
  }

  /// Four lanes hold 16 bytes of each block of eight columns, which is half a sector. Neighbours
  /// swap words of two blocks, so that the four store 32 contiguous bytes.
  void widen(SmallVector<Piece> &pieces) {
    Scalar isOdd = (e.getLane() & 1).differs(0);
    SmallVector<Piece> wider;
    for (size_t index = 0; index + 1 < pieces.size(); index += 2) {
      auto [first, threadColumn, column] = pieces[index];
      Scalar second = pieces[index + 1].bits;
      Scalar received(e.b, e.emitButterfly(select(isOdd, first, second), 1));
      Value pair = e.emitVector({select(isOdd, received, first), select(isOdd, second, received)});
      wider.push_back({Scalar(e.b, pair), select(isOdd, threadColumn + 6, threadColumn), column});
    }
    if (pieces.size() % 2 != 0)
      wider.push_back(pieces.back());
    pieces = wider;
  }

  void storeWide(Value row, const Piece &piece) {
    Value address = e.advance(e.advance(row, piece.threadColumn * 2), piece.column * 2);
    LLVM::StoreOp::create(e.b, piece.bits, address);
  }

  /// The address moves by a few distinct steps. ptxas would keep each multiple of the stride in
  /// registers across the loop.
  void storeElements(Value row, ArrayRef<Piece> pieces, Scalar columnStride) {
    Type element = tile.getElementType();
    Scalar first = e.getScalar(op.getOffsets().back()) + pieces.front().threadColumn;
    Scalar stride = columnStride * getElementBytes(element);
    Value address = e.advance(row, first.toI64() * stride);
    for (int64_t previous = 0; const Piece &piece : pieces) {
      address = e.advance(address, stride * (piece.column - std::exchange(previous, piece.column)));
      e.emitIf((first + piece.column).isBelow(e.getExtent(tensor, columnDim)), [&] {
        if (op.getAdd())
          emitAtomic(e, LLVM::AtomicBinOp::fadd, address, piece.bits);
        else
          LLVM::StoreOp::create(
              e.b, element.isInteger(1) ? piece.bits.to(e.b.getI8Type()) : piece.bits, address);
      });
    }
  }

  Emitter &e;
  StoreOp op;
  TileType tile;
  TypedValue<GlobalType> tensor;
  int64_t columnDim;
};

} // namespace

void emit(Emitter &e, StoreOp op) {
  DirectStore(e, op).emit();
  e.emitReconverge();
}

void emitLaunchWait(Emitter &e) {
  NVVM::GriddepcontrolOp::create(e.b, NVVM::GridDepActionKind::wait);
  NVVM::GriddepcontrolOp::create(e.b, NVVM::GridDepActionKind::launch_dependents);
}

void emit(Emitter &e, BlockOp op) {
  int64_t blocks = op->getParentOfType<KernelOp>() ? e.schedule.getBlocks() : 1;
  e.set(op.getId(), Value(Scalar(e.b, NVVM::BlockIdXOp::create(e.b, e.b.getI32Type())) / blocks));
  e.set(op.getCount(),
        Value(Scalar(e.b, NVVM::GridDimXOp::create(e.b, e.b.getI32Type())) / blocks));
}

void emit(Emitter &e, DrawTicketOp op) {
  ImplicitLocOpBuilder &b = e.b;
  bool isOneWarp = runsIn(op, Role::Producer);
  auto drawn = scf::IfOp::create(
      b, (isOneWarp ? e.getLane() : e.getLane() | e.getWarp()).equals(0),
      [&](OpBuilder &, Location) {
        Value ticket = LLVM::AtomicRMWOp::create(
            b, LLVM::AtomicBinOp::uinc_wrap, e.signature.getCounter(),
            e.getScalar(op.getTotal()) - 1, LLVM::AtomicOrdering::monotonic, "device");
        scf::YieldOp::create(b, ticket);
      },
      [&](OpBuilder &, Location) { scf::YieldOp::create(b, Value(constantI32(b, 0))); });
  e.set(op, isOneWarp ? e.emitFromFirstLane(drawn.getResult(0)) : drawn.getResult(0));
}

void emit(Emitter &e, PlanSizeOp op) {
  FailureOr<HostExpression> size = toHostExpression(op.getWords());
  if (failed(size))
    return e.fail();
  size->steps.push_back({HostExpression::Op::constant, 4});
  size->steps.push_back({HostExpression::Op::multiply});
  e.signature.setPlanBytes(*size);
}

static Value emitPlanAddress(Emitter &e, Value index) {
  return e.advance(e.signature.getPlan(), e.getScalar(index) * 4);
}

void emit(Emitter &e, PlanLoadOp op) {
  e.set(op, LLVM::LoadOp::create(e.b, op.getType(), emitPlanAddress(e, op.getIndex())).getResult());
}

void emit(Emitter &e, PlanAddOp op) {
  emitAtomic(e, LLVM::AtomicBinOp::add, emitPlanAddress(e, op.getIndex()),
             e.getScalar(op.getWord()));
}

void emit(Emitter &e, PlanStoreOp op) {
  LLVM::StoreOp::create(e.b, e.getScalar(op.getWord()), emitPlanAddress(e, op.getIndex()));
}

} // namespace kiln::compiler
