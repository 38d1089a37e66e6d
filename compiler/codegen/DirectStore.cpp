// Stores a tile straight from registers, row by row. Lanes first trade elements wherever that lets
// each instruction fill whole sectors or lines.

#include "compiler/analysis/Alignment.h"
#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Ordering.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

constexpr int64_t kVectorColumns = 4;

class DirectStore {
public:
  DirectStore(Emitter &e, StoreOp op)
      : e(e), op(op), tile(op.getTile().getType()), tensor(getViewed(op.getTensor())),
        columnDim(tensor.getType().getRank() - 1), size(getSize(tile, op.getWindowAttr())) {}

  void emit() {
    e.signature.getUse(tensor).written = true;
    if (isOrdered(tensor))
      emitSyncConsumers(e);
    if (canStoreWide())
      return emitWide();
    Scalar stride(e.b, e.signature.getStride(tensor, columnDim));
    if (!op.getAdd() || !op.getTensor().getDefiningOp<GatherOp>() || tile.getColumns() == 1 ||
        op.getWindow())
      return emitStrided(stride);
    if (addsVectors(op)) {
      Scalar isDense = Scalar(e.b, e.signature.getLoadable(tensor)).differs(0);
      e.emitIf(!isDense, [&] { emitStrided(stride); });
      return e.emitIf(isDense, [&] { emitVectorAdds(); });
    }
    Scalar isInterleaved = stride.equals(kInterleavedRows);
    if (!countSafeColumns()) {
      Scalar first = e.getScalar(op.getOffsets().back());
      isInterleaved = isInterleaved & (first >= 0) &
                      (first <= e.getExtent(tensor, columnDim) - tile.getColumns());
    }
    e.emitIf(!isInterleaved, [&] { emitStrided(stride); });
    emitInterleaved(isInterleaved);
  }

private:
  static constexpr int64_t kInterleavedRows = 8;

  /// Bits to store at `threadColumn + column`.
  struct Piece {
    Scalar bits;
    Scalar threadColumn;
    int64_t column;
    int64_t lastColumn = 0; ///< The largest column that any thread stores to.
  };
  struct Row {
    SmallVector<Piece> pieces;
    SmallVector<Scalar> indices;
    Scalar exists;
  };

  /// This thread's rows, with `perPiece` elements in each of `registers`.
  SmallVector<Row> listRows(const Values &registers, size_t perPiece) {
    DistributedAttr layout = tile.getDistribution();
    auto [threadRow, threadColumn] = e.getThreadOrigin(layout);
    SmallVector<Offset> offsets = getRegisterOffsets(layout);
    int64_t lastThreadColumn = tile.getColumns() - 1 - offsets.back().column;
    std::map<int64_t, SmallVector<Piece>> byRow;
    for (auto [index, value] : llvm::enumerate(registers)) {
      Offset offset = offsets[perPiece * index];
      if (offset.row >= size.row || offset.column >= size.column)
        continue;
      byRow[offset.row].push_back(
          {Scalar(e.b, value), threadColumn, offset.column, offset.column + lastThreadColumn});
    }
    SmallVector<Row> rows;
    for (auto &[row, pieces] : byRow) {
      auto [indices, end] = findRow(threadRow, row);
      rows.push_back(
          {pieces, indices,
           e.holdsFirstCopy(layout) & emitInBounds(e, tensor, indices) & (indices.back() < end)});
      if (row + getLastOrigin(layout).row >= size.row)
        rows.back().exists = rows.back().exists & (threadRow < size.row - row);
    }
    return rows;
  }

  void emitWide() {
    for (Row &row : listRows(e.get(op.getTile()), 2)) {
      widen(row.pieces);
      e.emitIf(row.exists, [&] {
        Value start = emitAddress(e, tensor, row.indices);
        for (const Piece &piece : row.pieces)
          storeWide(start, piece);
      });
    }
  }

  void emitStrided(Scalar columnStride) {
    for (const Row &row : listRows(e.getElements(op.getTile()), 1))
      e.emitIf(row.exists, [&] {
        storeElements(findOrigin(row, columnStride), row.pieces, columnStride,
                      countSafeColumns().value_or(0));
      });
  }

  /// Takes a lane's `own` values, which are for two owners, and swaps half with the lane `distance`
  /// away. The lower lane gets both first halves, and the upper one both second halves.
  Values transposeHalves(ArrayRef<Value> own, int distance) {
    Scalar isUpper = (e.getLane() & distance).differs(0);
    auto choose = [&](Value upper, Value lower) -> Value {
      return arith::SelectOp::create(e.b, isUpper, upper, lower);
    };
    size_t half = own.size() / 2;
    Values swapped(own);
    for (size_t index = 0; index < half; ++index) {
      Value other = e.emitButterfly(choose(own[index], own[half + index]), distance);
      swapped[index] = choose(other, own[index]);
      swapped[half + index] = choose(own[half + index], other);
    }
    return swapped;
  }

  /// An atomic of one element sends L2 half-empty sectors, a request for each. So neighbours swap
  /// pairs of two blocks of eight columns, and each adds four floats. Where the width allows, two
  /// rows also swap such vectors, so that one request has a whole line of a row.
  void emitVectorAdds() {
    int64_t width = tile.getColumns() / e.schedule.getColumnGroups(tile.getRows());
    bool fillsLines = width % 32 == 0;
    size_t vectors = fillsLines ? 2 : 1;
    Scalar lane = e.getLane();
    for (const Row &row : listRows(e.getElements(op.getTile()), 1)) {
      Scalar first = getFirstColumn(row.pieces) + (lane & 1) * 6;
      Value start = emitAddress(e, tensor, row.indices);
      // A row that does not exist has the address 0.
      SmallVector<Scalar> starts{select(
          row.exists, Scalar(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI64Type(), start)), 0)};
      if (fillsLines) {
        Scalar low = starts[0].toI32(), high = (starts[0] >> 32).toI32();
        Values words = transposeHalves({low, high, low, high}, 4);
        starts = {joinWords(words[0], words[1]), joinWords(words[2], words[3])};
        first = first + (lane & 4) * 4;
      }
      for (size_t index = 0; index < row.pieces.size(); index += vectors * kVectorColumns) {
        Values addends;
        for (size_t at = index; at < index + vectors * kVectorColumns; at += kVectorColumns) {
          auto own = [&](size_t part) -> Value { return row.pieces[at + part].bits; };
          addends.append(transposeHalves({own(0), own(1), own(2), own(3)}, 1));
        }
        if (fillsLines)
          addends = transposeHalves(addends, 4);
        for (auto [vector, rowStart] : llvm::enumerate(starts))
          emitVectorAdd(rowStart, first, row.pieces[index].column,
                        ArrayRef(addends).slice(vector * kVectorColumns, kVectorColumns));
      }
    }
  }

  Scalar joinWords(Value low, Value high) {
    return Scalar(e.b, high).toI64() << 32 |
           Scalar(e.b, arith::ExtUIOp::create(e.b, e.b.getI64Type(), low));
  }

  void emitVectorAdd(Scalar rowStart, Scalar first, int64_t column, ArrayRef<Value> addends) {
    int64_t bytes = getElementBytes(tile.getElementType());
    Values operands{rowStart + first.toI64() * bytes + column * bytes};
    llvm::append_range(operands, addends);
    // LLVM would take a vector's atomic apart.
    e.emitIf(rowStart.differs(0) & (first + column).isBelow(tensor.getType().getShape().back()),
             [&] { e.emitAsm("red.global.add.v4.f32 [$0], {$1, $2, $3, $4};", {}, {}, operands); });
    e.emitReconverge();
  }

  /// A warp holds eight rows of a column. With those side by side in memory, four columns are one
  /// line, and one request to L2. A request takes five cycles, and a backlog stalls shared memory
  /// too, so the atomics are dealt out to the steps of the MMAs that follow.
  void emitInterleaved(Scalar isInterleaved) {
    Scalar stride = constantI64(e.b, kInterleavedRows);
    int64_t safeColumns = countSafeColumns().value_or(tile.getColumns());
    SmallVector<Row> rows = listRows(e.getElements(op.getTile()), 1);
    size_t steps = sm80::countFollowingSteps(op);
    size_t perStep = 2 * llvm::divideCeil(rows.front().pieces.size() / 2,
                                          std::max<size_t>(steps / rows.size(), 1));
    for (Row &row : rows) {
      closeUp(row.pieces);
      Scalar exists = isInterleaved & row.exists;
      Value origin = findOrigin(row, stride);
      for (size_t first = 0; first < row.pieces.size(); first += perStep) {
        auto pieces = llvm::to_vector(ArrayRef(row.pieces).slice(first).take_front(perStep));
        e.postponed.push_back([=, self = *this]() mutable {
          self.e.emitIf(exists, [&] { self.storeElements(origin, pieces, stride, safeColumns); });
        });
      }
    }
    while (e.postponed.size() > steps)
      e.emitPostponed();
  }

  /// Four lanes hold the columns 0 2 4 6, and then 1 3 5 7. Lanes that are two apart swap an
  /// element, so that they hold 0 2 1 3, and then 4 6 5 7.
  void closeUp(SmallVector<Piece> &pieces) {
    Scalar isHigh = (e.getLane() & 2).differs(0);
    Scalar threadColumn = pieces.front().threadColumn - select(isHigh, constantI32(e.b, 3), 0);
    auto choose = [&](Value high, Value low) {
      return arith::SelectOp::create(e.b, isHigh, high, low).getResult();
    };
    for (size_t index = 0; index < pieces.size(); index += 2) {
      auto [even, _, column, lastColumn] = pieces[index];
      Scalar odd = pieces[index + 1].bits;
      Value received = e.emitButterfly(choose(even, odd), 2);
      // An atomic holds its register until it is sent, so each needs one of its own.
      Values pair = e.pin({choose(received, even), choose(odd, received)});
      pieces[index] = {Scalar(e.b, pair[0]), threadColumn, column, lastColumn + 1};
      pieces[index + 1] = {Scalar(e.b, pair[1]), threadColumn, column + 4, lastColumn + 1};
    }
  }

  /// How many of the tile's columns are in bounds, if that is known now.
  std::optional<int64_t> countSafeColumns() {
    std::optional<int64_t> first = getConstantIntValue(op.getOffsets().back());
    int64_t extent = tensor.getType().getShape().back();
    if (!first || *first < 0 || ShapedType::isDynamic(extent))
      return std::nullopt;
    return extent - *first;
  }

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
    indices.back() = emitViewedRow(e, op.getTensor(), indices.back() + threadRow + row);
    auto cut = op.getTensor().getDefiningOp<CutOp>();
    return {indices, cut ? e.getScalar(cut.getEnd()) : e.getExtent(tensor, columnDim - 1)};
  }

  /// Whole dense rows need no check per column, and their stores are aligned.
  bool canStoreWide() {
    if (!isPacked(tile) || tile.getRows() == 1 || !isZeroInteger(op.getOffsets().back()) ||
        tensor.getType().getShape().back() != tile.getColumns() || size.column != tile.getColumns())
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
      auto [first, threadColumn, column, _] = pieces[index];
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

  Scalar getFirstColumn(ArrayRef<Piece> pieces) {
    return e.getScalar(op.getOffsets().back()) + pieces.front().threadColumn;
  }

  /// The address of the thread's first column.
  Value findOrigin(const Row &row, Scalar columnStride) {
    return e.advance(emitAddress(e, tensor, row.indices),
                     getFirstColumn(row.pieces).toI64() *
                         (columnStride * getElementBytes(tile.getElementType())));
  }

  /// The address moves by a few distinct steps. ptxas would keep each multiple of the stride in
  /// registers across the loop.
  void storeElements(Value address, ArrayRef<Piece> pieces, Scalar columnStride,
                     int64_t safeColumns) {
    Type element = tile.getElementType();
    Scalar first = getFirstColumn(pieces);
    Scalar stride = columnStride * getElementBytes(element);
    for (int64_t previous = 0; const Piece &piece : pieces) {
      address = e.advance(address, stride * (piece.column - std::exchange(previous, piece.column)));
      Scalar exists = piece.lastColumn < safeColumns
                          ? constantBool(e.b, true)
                          : (first + piece.column).isBelow(e.getExtent(tensor, columnDim));
      if (op.getWindow() && piece.lastColumn >= size.column)
        exists = exists & (piece.threadColumn < size.column - piece.column);
      e.emitIf(exists, [&] {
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
  /// The size of the part of the tile that is stored.
  Offset size;
};

} // namespace

/// Every GPU with TMA has these atomics. No vector may cross the end of a row.
bool addsVectors(StoreOp op) {
  TileType tile = op.getTile().getType();
  ScheduleAttr schedule = getSchedule(op);
  int64_t extent = op.getTensor().getType().getShape().back();
  return op.getAdd() && op.getTensor().getDefiningOp<GatherOp>() && !op.getWindow() &&
         schedule.getAbilities().hasTma && !ShapedType::isDynamic(extent) &&
         extent % kVectorColumns == 0 && startsOnChunk(op.getOffsets(), tile.getElementType()) &&
         tile.getColumns() % (kColumnGroup * schedule.getColumnGroups(tile.getRows())) == 0;
}

void emit(Emitter &e, StoreOp op) {
  DirectStore(e, op).emit();
  e.emitReconverge();
}

} // namespace kiln::compiler
