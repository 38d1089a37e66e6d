// Moving tiles between registers and shared memory.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, BufferOp op) {
  e.set(op, e.getShared(static_cast<int64_t>(*op.getOffset())));
}

Value emitSwizzledAddress(Emitter &e, Value base, TileType tile, Scalar row, Scalar column,
                          Offset offset) {
  // The two columns are combined by XOR, which is all that is left for run time.
  int64_t elementBytes = getElementBytes(tile.getElementType());
  int64_t bytes = offset.column * elementBytes;
  Scalar inRow = (column * elementBytes) ^ (row % 8 * 16) ^ (bytes % kPanelBytes);
  return e.advance(e.advance(base, row * kPanelBytes + inRow),
                   (bytes / kPanelBytes * tile.getRows() + offset.row) * kPanelBytes);
}

/// The same for a thread's column in `layout`, which may be in any panel if warps split the
/// columns.
static Value emitOwnAddress(Emitter &e, Value base, TileType shared, DistributedAttr layout,
                            Scalar row, Scalar column, Offset offset) {
  int64_t panel = getPanelColumns(shared);
  // Warps that share rows each take one group of columns at a time, and often all within a panel.
  int64_t sharers = e.schedule.getRowSharers();
  if (!splitsWarps(layout, Axis::Column) || (sharers > 1 && sharers * kColumnGroup <= panel))
    return emitSwizzledAddress(e, base, shared, row, column, offset);
  if (layout.getWarps().back().stride.column % panel != 0)
    column = column + std::exchange(offset.column, 0);
  base = e.advance(base, column / panel * (shared.getRows() * kPanelBytes));
  return emitSwizzledAddress(e, base, shared, row, column % panel, offset);
}

/// For ldmatrix and stmatrix, each lane names one 16-byte row of the 16 x 16 block at `offset`.
static Value emitMatrixAddress(Emitter &e, Value base, TileType shared, DistributedAttr layout,
                               Offset offset) {
  return emitOwnAddress(e, base, shared, layout, e.getWarpRow(layout) + e.getLane() % 16,
                        e.getWarpColumn(layout) + e.getLane() / 16 * 8, offset);
}

static NVVM::LdStMatrixShapeAttr getMatrixShape(Emitter &e) {
  return NVVM::LdStMatrixShapeAttr::get(e.b.getContext(), 8, 8);
}

Values emitMatrixLoad(Emitter &e, Value address, int64_t count, bool transposes) {
  auto type = LLVM::LLVMStructType::getLiteral(e.b.getContext(),
                                               SmallVector<Type>(count, e.b.getI32Type()));
  return e.emitMembers(NVVM::LdMatrixOp::create(
      e.b, type, address, count, transposes ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      getMatrixShape(e), NVVM::LdStMatrixEltType::B16));
}

/// Where a transposed read finds the element of its result at `offset` past (`row`, `column`).
static Value emitTransposedAddress(Emitter &e, ReadOp op, Scalar row, Scalar column,
                                   Offset offset) {
  TileType source = op.getSource().getType();
  int64_t panel = getPanelColumns(source);
  Scalar along = row + offset.row;
  Value base =
      e.advance(e.get(op.getSource()).front(), along / panel * (source.getRows() * kPanelBytes));
  return emitSwizzledAddress(e, base, source, column + offset.column % 8, along % panel,
                             {offset.column / 8 * 8, 0});
}

/// The elements of the 16 x 16 block at `offset`.
static Values emitBlockLoad(Emitter &e, ReadOp op, Offset offset) {
  DistributedAttr layout = op.getType().getDistribution();
  Value address =
      op.getTransposed()
          ? emitTransposedAddress(e, op, e.getWarpRow(layout) + e.getLane() / 8 % 2 * 8,
                                  e.getWarpColumn(layout) + e.getLane() / 16 * 8 + e.getLane() % 8,
                                  offset)
          : emitMatrixAddress(e, e.get(op.getSource()).front(), op.getSource().getType(), layout,
                              offset);
  return e.unpack(emitMatrixLoad(e, address, 4, op.getTransposed()), op.getType().getElementType());
}

/// Each lane stores its own words, `count` neighbours at a time. One at a time, that is what
/// stmatrix does, for a GPU without it.
static void emitWordStore(Emitter &e, TypedValue<TileType> tile, Value buffer, size_t count) {
  DistributedAttr layout = tile.getType().getDistribution();
  SmallVector<Offset> offsets = getRegisterOffsets(layout);
  auto [row, column] = e.getThreadOrigin(layout);
  Values words = e.get(tile);
  for (size_t index = 0; index < words.size(); index += count)
    LLVM::StoreOp::create(
        e.b, e.emitVector(ArrayRef(words).slice(index, count)),
        emitOwnAddress(e, buffer, tile.getType(), layout, row, column, offsets[2 * index]));
}

/// Each lane stores its pairs. In f32, neighbouring rows of one block of eight columns would meet
/// in the same banks, so lanes in odd rows take the halves of a panel in the opposite order.
static void emitPairStore(Emitter &e, Value tile, TileType type, int64_t first, int64_t count,
                          Value buffer) {
  int64_t half = getPanelColumns(type) / 2;
  SmallVector<Offset> offsets = getRegisterOffsets(type.getDistribution());
  auto [row, column] = e.getThreadOrigin(type.getDistribution());
  Values elements = e.get(tile);
  bool isWide = type.getElementType().isF32();
  // A warp that has only some of the columns may start in either half.
  bool maySwap = isWide && !splitsWarps(type.getDistribution(), Axis::Column);
  for (auto [index, offset] : llvm::enumerate(offsets)) {
    if (offset.column % 2 != 0 || offset.column < first || offset.column >= first + count)
      continue;
    auto *twin = llvm::find(offsets, Offset{offset.row, offset.column ^ half});
    size_t other = maySwap && twin != offsets.end() ? twin - offsets.begin() : index;
    Scalar swaps = (row & int{other != index}).differs(0);
    auto choose = [&, own = index](int part) {
      return e.b.createOrFold<arith::SelectOp>(swaps, elements[other + part], elements[own + part]);
    };
    Value pair =
        isWide ? e.emitVector({choose(0), choose(1)}) : emitBytePair(e, choose(0), choose(1));
    LLVM::StoreOp::create(e.b, pair,
                          emitOwnAddress(e, buffer, type, type.getDistribution(), row,
                                         column + swaps.toI32() * half,
                                         {offset.row, offset.column - first}));
  }
}

void emitMatrixStore(Emitter &e, Value tile, TileType type, int64_t first, int64_t count,
                     Value buffer) {
  Value start = e.get(buffer).front();
  if (!isPacked(type))
    return emitPairStore(e, tile, type, first, count, start);
  DistributedAttr layout = type.getDistribution();
  Values words = e.get(tile);
  for (auto [index, offset] : llvm::enumerate(getRegisterOffsets(layout))) {
    if (offset.row % 16 != 0 || offset.column % 16 != 0 || offset.column < first ||
        offset.column >= first + count)
      continue;
    size_t matrices = type.getColumns() - offset.column > 8 ? 4 : 2;
    Value address = emitMatrixAddress(e, start, type, layout, {offset.row, offset.column - first});
    NVVM::StMatrixOp::create(e.b, address, ArrayRef(words).slice(index / 2, matrices),
                             NVVM::MMALayout::row, getMatrixShape(e), NVVM::LdStMatrixEltType::B16);
  }
}

Type getStoredType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8) : getLoweredType(element);
}

Value emitFromStored(Emitter &e, Value stored, Type element) {
  return element.isInteger(1) ? Value(Scalar(e.b, stored).differs(0)) : stored;
}

/// `count` neighbours in a row, from `offset` past the thread's origin.
static Values emitRowLoad(Emitter &e, ReadOp op, Scalar row, Scalar column, Offset offset,
                          int64_t count) {
  TileType source = op.getSource().getType();
  Type element = source.getElementType();
  int64_t bytes = getElementBytes(element);
  Value address = e.get(op.getSource()).front();
  if (op.getTransposed()) {
    address = emitTransposedAddress(e, op, row, column, offset);
  } else if (source.isSwizzled()) {
    address =
        emitOwnAddress(e, address, source, op.getType().getDistribution(), row, column, offset);
  } else {
    // A diagonal is one step back for each row down, from a start that keeps it in range.
    int64_t rowStep = op.getDiagonals() ? -1 : source.getColumns();
    int64_t start = op.getDiagonals() ? op.getType().getRows() - 1 : 0;
    address = e.advance(e.advance(address, (row * rowStep + column + start) * bytes),
                        (offset.row * rowStep + offset.column) * bytes);
  }

  Value loaded = LLVM::LoadOp::create(e.b, VectorType::get(count, getStoredType(element)), address,
                                      count * bytes);
  Values elements;
  for (int64_t part = 0; part < count; ++part)
    elements.push_back(emitFromStored(
        e, LLVM::ExtractElementOp::create(e.b, loaded, constantI32(e.b, part)), element));
  return elements;
}

void emit(Emitter &e, ReadOp op) {
  TileType tile = op.getType();
  SmallVector<Offset> offsets = getRegisterOffsets(tile.getDistribution());
  bool byMatrix = op.getSource().getType().isSwizzled() && isPacked(tile) && tile.getRows() > 1 &&
                  tile.getColumns() % 16 == 0;
  // A thread holds its columns in pairs, which are aligned neighbours in a plain read.
  bool byPair = !op.getDiagonals() && !op.getTransposed() && tile.getColumns() > 1;
  size_t perLoad = isChunkLayout(tile.getDistribution()) ? kChunkBytes : byMatrix ? 8 : 1 + byPair;

  ElementFn getElement = [=, &e, origin = e.getThreadOrigin(tile.getDistribution()),
                          loads =
                              std::vector<Values>(offsets.size() / perLoad)](size_t index) mutable {
    Values &load = loads[index / perLoad];
    Offset first = offsets[index - index % perLoad];
    if (load.empty())
      load = byMatrix ? emitBlockLoad(e, op, first)
                      : emitRowLoad(e, op, origin.first, origin.second, first,
                                    static_cast<int64_t>(perLoad));
    return load[index % perLoad];
  };
  if (op.getFusedMap())
    return e.defer(op, getElement);
  Values elements;
  for (size_t index = 0; index < offsets.size(); ++index)
    elements.push_back(getElement(index));
  e.setElements(op, elements);
}

void emit(Emitter &e, WriteOp op) {
  TileType tile = op.getTile().getType();
  Value slot = e.get(op.getSlot()).front();
  if (op.getSlot().getType().isSwizzled()) {
    bool byChunk = isChunkLayout(tile.getDistribution());
    if (byChunk || (isPacked(tile) && !e.abilities.storesMatrices))
      emitWordStore(e, op.getTile(), slot, byChunk ? kChunkBytes / 4 : 1);
    else
      emitMatrixStore(e, op.getTile(), tile, 0, tile.getColumns(), op.getSlot());
    return;
  }

  DistributedAttr layout = tile.getDistribution();
  int64_t bytes = getElementBytes(tile.getElementType());
  auto store = [&] {
    auto [row, column] = e.getThreadOrigin(layout);
    Value start = e.advance(slot, (row + column) * bytes);
    for (auto [offset, element] :
         llvm::zip(getRegisterOffsets(layout), e.getElements(op.getTile())))
      LLVM::StoreOp::create(e.b, Scalar(e.b, element).to(getStoredType(element.getType())),
                            e.advance(start, (offset.row + offset.column) * bytes));
  };
  if (runsIn(op, Role::Producer))
    return store();
  // Every warp has computed all of a row that is laid out for one.
  e.emitIf(layout.getWarps().empty() ? e.getWarp().equals(0) : e.holdsFirstCopy(layout), store);
}

} // namespace kiln::compiler
