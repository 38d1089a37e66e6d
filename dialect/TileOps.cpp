#include "dialect/Dialect.h"
#include "dialect/Layout.h"
#include "dialect/Verifiers.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace kiln::ir;

LogicalResult LoadOp::verify() {
  if (getChannel() && getChannel().getType().getSlot() != getType())
    return emitOpError("must give a slot of its channel");
  return success(
      succeeded(verifyCorner(*this, getWindowAttr(), getType())) &&
      succeeded(verifyTileAccess(*this, getTensor().getType(), getOffsets(), getType())));
}

LogicalResult DirectLoadOp::verify() {
  if (getTensor().getDefiningOp<GatherOp>())
    return emitOpError("cannot gather");
  return success(
      succeeded(verifyCorner(*this, getWindowAttr(), getType())) &&
      succeeded(verifyTileAccess(*this, getTensor().getType(), getOffsets(), getType())));
}

LogicalResult AtomicOp::verify() {
  GlobalType tensor = getTensor().getType();
  if (!tensor.getElementType().isInteger(32) || std::ssize(getIndices()) != tensor.getRank())
    return emitOpError("needs a tensor of i32, and an index for each of its dimensions");
  return success();
}

LogicalResult StoreOp::verify() {
  TileType tile = getTile().getType();
  return success(
      succeeded(verifyCorner(*this, getWindowAttr(), tile)) &&
      succeeded(verifyStore(*this, getTensor().getType(), getOffsets(), tile, getAdd())));
}

LogicalResult ScatterOp::verify() {
  TileType values = getValues().getType();
  GlobalType tensor = getTensor().getType();
  Type target = tensor.getElementType();
  if (!values.getElementType().isF32() ||
      !(target.isF32() || (target.isInteger(64) && getCombine() == Combine::Add)))
    return emitOpError("combines f32 values with a tensor of f32, or adds them to one of i64");
  TileType index = values.withElement(IntegerType::get(getContext(), 32));
  if (std::ssize(getIndices()) != tensor.getRank() ||
      llvm::any_of(getIndices().getTypes(), [&](Type type) { return type != index; }))
    return emitOpError("needs ") << tensor.getRank() << " indices of " << index;
  return success();
}

LogicalResult PrintOp::verify() {
  if (!getTile().getType().getElementType().isF32())
    return emitOpError("takes an f32 tile");
  return verifyCorner(*this, getWindowAttr(), getTile().getType());
}

static Type getElementOf(Value tile) { return cast<TileType>(tile.getType()).getElementType(); }

void MapOp::build(OpBuilder &builder, OperationState &state, TileType type, ValueRange inputs,
                  function_ref<Value(OpBuilder &, ValueRange)> function) {
  state.addOperands(inputs);
  state.addTypes(type);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(state.addRegion());
  for (Value input : inputs)
    body->addArgument(getElementOf(input), state.location);
  YieldOp::create(builder, state.location, function(builder, body->getArguments()));
}

BlockArgument MapOp::addInput(Value tile) {
  getInputsMutable().append(tile);
  return getBody()->addArgument(getElementOf(tile), tile.getLoc());
}

LogicalResult MapOp::verifyRegions() {
  for (Type input : getInputs().getTypes())
    if (failed(verifyBroadcast(*this, cast<TileType>(input), getType())))
      return failure();
  auto elements = llvm::map_to_vector(getInputs(), getElementOf);
  if (failed(verifySignature(*this, getFunction(), elements, getType().getElementType())))
    return failure();
  return verifyScalarFunction(*this, getFunction());
}

/// Drops unused and repeated inputs, and a map that only copies one.
LogicalResult MapOp::canonicalize(MapOp op, PatternRewriter &rewriter) {
  for (auto [input, argument] : llvm::zip(op.getInputs(), op.getBody()->getArguments())) {
    if (op.getElement() == argument && input.getType() == op.getType()) {
      rewriter.replaceOp(op, input);
      return success();
    }
    unsigned index = argument.getArgNumber();
    unsigned first = llvm::find(op.getInputs(), input) - op.getInputs().begin();
    if (argument.use_empty() || first != index) {
      rewriter.replaceAllUsesWith(argument, op.getBody()->getArgument(first));
      rewriter.modifyOpInPlace(op, [&] {
        op.getInputsMutable().erase(index);
        op.getBody()->eraseArgument(index);
      });
      return success();
    }
  }
  return failure();
}

LogicalResult MaskOp::verifyRegions() { return verifyPredicate(*this, getPredicate()); }

LogicalResult ColumnWindowOp::verify() {
  TileType limits = getLower().getType();
  if (limits.getColumns() != 1 || !limits.getElementType().isInteger(32) ||
      !getType().getElementType().isInteger(1))
    return emitOpError("turns columns of i32 into a tile of i1");
  for (Operation *user : (*this)->getUsers())
    if (!isa<MapOp>(user))
      return emitOpError("can be read only by a map");
  return verifyBroadcast(*this, limits, getType());
}

static LogicalResult verifySummands(Operation *op, TileType tile) {
  if (!tile.getElementType().isF32() && !tile.getElementType().isInteger(32))
    return op->emitOpError("takes a tile of f32 or i32");
  return success();
}

LogicalResult ReduceOp::verify() {
  TileType tile = getTile().getType();
  if (getType().getElementType() != tile.getElementType())
    return emitOpError("keeps the type of the elements");
  return success(succeeded(verifySummands(*this, tile)) &&
                 succeeded(verifyBroadcast(*this, getType(), tile)));
}

LogicalResult PrefixSumOp::verify() { return verifySummands(*this, getType()); }

LogicalResult ToScalarOp::verify() {
  if (getTile().getType().getShape() != Offset{1, 1})
    return emitOpError("takes a tile of one element");
  return success();
}

/// `window` lies in `whole`, and `part` can hold what is in it.
static LogicalResult verifyPart(Operation *op, WindowAttr window, TileType whole, TileType part,
                                bool transposed) {
  Offset size = transposed ? window.getSize().transposed() : window.getSize();
  if (part.getElementType() != whole.getElementType() || !size.isWithin(part.getShape()))
    return op->emitOpError("needs at least ") << size.row << 'x' << size.column << " elements of "
                                              << whole.getElementType() << ", not " << part;
  return verifyWindow(op, window, whole);
}

LogicalResult SliceOp::verify() {
  return verifyPart(*this, getWindow(), getTile().getType(), getType(), getTransposed());
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  bool keepsPlaces = getWindow().getFirst() == Offset() && !getTransposed();
  return keepsPlaces && getTile().getType() == getType() ? getTile() : Value();
}

LogicalResult InsertOp::verify() {
  return verifyPart(*this, getWindow(), getType(), getTile().getType(), /*transposed=*/false);
}

LogicalResult PermuteColumnsOp::verify() {
  int64_t count = std::ssize(getSources());
  SmallVector<int64_t> sorted(getSources());
  llvm::sort(sorted);
  if (count > getType().getColumns() || !llvm::equal(sorted, llvm::seq(count)))
    return emitOpError("needs a permutation of at most ") << getType().getColumns() << " columns";
  if (DistributedAttr layout = getType().getDistribution();
      layout && splitsWarps(layout, Axis::Column))
    return emitOpError("needs each row in one warp");
  return success();
}

OpFoldResult PermuteColumnsOp::fold(FoldAdaptor) {
  return llvm::is_sorted(getSources()) ? getTile() : Value();
}

LogicalResult PackOp::verify() {
  TileType tile = getTile().getType();
  if (!isByte(tile.getElementType()) || tile.getColumns() % 16 != 0 ||
      getType().withLayout({}) != tile.withLayout({}))
    return emitOpError("keeps the shape of an 8-bit tile with a multiple of 16 columns");
  return success();
}

LogicalResult TransposeOp::verify() {
  TileType tile = getTile().getType();
  if (getType() != TileType::get(tile.getColumns(), tile.getRows(), tile.getElementType()))
    return emitOpError("cannot turn ") << tile << " into " << getType();
  return success();
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  if (getType().getRows() == 1 && getType().getColumns() == 1)
    return getTile();
  auto inner = getTile().getDefiningOp<TransposeOp>();
  return inner ? inner.getTile() : Value();
}

LogicalResult MmaOp::verify() { return verifyMatrixProduct(*this, getType()); }

OpFoldResult MmaOp::fold(FoldAdaptor) {
  if (auto transpose = getLhs().getDefiningOp<TransposeOp>()) {
    getLhsMutable().assign(transpose.getTile());
    setTransposeLhs(!getTransposeLhs());
    return getResult();
  }
  if (auto transpose = getRhs().getDefiningOp<TransposeOp>()) {
    getRhsMutable().assign(transpose.getTile());
    setTransposeRhs(!getTransposeRhs());
    return getResult();
  }
  return nullptr;
}

LogicalResult SoftmaxStepOp::verify() {
  TileType scores = getScores().getType();
  TileType vector = getState().getType().getVector();
  if (!scores.getElementType().isF32() || scores.getRows() != vector.getRows())
    return emitOpError("needs f32 scores with the state's ") << vector.getRows() << " rows";
  if (getRowScales() && getRowScales().getType() != vector)
    return emitOpError("needs scales of ") << vector;
  return verifyBroadcast(*this, vector, scores);
}

LogicalResult RescaleOp::verify() {
  return verifyRescale(*this, getType(), getFactors().getType());
}
