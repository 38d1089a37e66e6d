#include "compiler/analysis/IntegerRanges.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static unsigned getWidth(Value value) {
  return ConstantIntRanges::getStorageBitwidth(value.getType());
}

/// A bitwise op needs no more signed bits than its operands. MLIR bounds it as unsigned, and so
/// knows nothing once an operand may have either sign.
static ConstantIntRanges boundBitwise(const ConstantIntRanges &a, const ConstantIntRanges &b) {
  unsigned width = a.smin().getBitWidth();
  unsigned bits = std::max({a.smin().getSignificantBits(), a.smax().getSignificantBits(),
                            b.smin().getSignificantBits(), b.smax().getSignificantBits()});
  return ConstantIntRanges::fromSigned(APInt::getSignedMinValue(bits).sext(width),
                                       APInt::getSignedMaxValue(bits).sext(width));
}

Bounds IntegerRanges::get(Value value) {
  ConstantIntRanges ranges = getRanges(value);
  return {ranges.smin().getSExtValue(), ranges.smax().getSExtValue()};
}

ConstantIntRanges IntegerRanges::getRanges(Value value) {
  if (auto found = cache.find(value); found != cache.end())
    return found->second;

  unsigned width = getWidth(value);
  ConstantIntRanges ranges = ConstantIntRanges::maxRange(width);
  if (value.getType().isInteger()) {
    if (auto result = dyn_cast<OpResult>(value))
      ranges = inferResult(result);
    else if (auto bounds = inferArgument(cast<BlockArgument>(value));
             bounds && bounds->fitsBits(width))
      ranges = ConstantIntRanges::fromSigned(APInt(width, bounds->min, /*isSigned=*/true),
                                             APInt(width, bounds->max, /*isSigned=*/true));
  }
  cache.try_emplace(value, ranges);
  return ranges;
}

ConstantIntRanges IntegerRanges::inferResult(OpResult result) {
  ConstantIntRanges ranges = ConstantIntRanges::maxRange(getWidth(result));
  if (auto magnitude = dyn_cast<math::AbsIOp>(result.getOwner())) {
    ConstantIntRanges x = getRanges(magnitude.getOperand());
    if (!x.smin().isMinSignedValue())
      ranges = ConstantIntRanges::fromSigned(APInt::getZero(getWidth(result)),
                                             llvm::APIntOps::smax(x.smin().abs(), x.smax().abs()));
  }
  auto op = dyn_cast<InferIntRangeInterface>(result.getOwner());
  if (!op)
    return ranges;
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return IntegerValueRange(getRanges(operand)); });
  op.inferResultRangesFromOptional(operands, [&](Value value, const IntegerValueRange &inferred) {
    if (value == result && !inferred.isUninitialized())
      ranges = inferred.getValue();
  });
  if (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(result.getOwner()))
    ranges = ranges.intersection(boundBitwise(operands[0].getValue(), operands[1].getValue()));
  return ranges;
}

std::optional<Bounds> IntegerRanges::inferArgument(BlockArgument argument) {
  unsigned index = argument.getArgNumber();
  auto within = [&](Value start, int64_t size) {
    Bounds bounds = get(start);
    return Bounds{bounds.min, bounds.max + size - 1};
  };
  constexpr Bounds column{0, kMaxExtent};
  return llvm::TypeSwitch<Operation *, std::optional<Bounds>>(argument.getOwner()->getParentOp())
      .Case([&](WorkLoopOp loop) {
        return Bounds{0, std::max<int64_t>(get(loop.getCounts()[index]).max - 1, 0)};
      })
      .Case([&](FindFirstOp) { return Bounds{0, INT32_MAX}; })
      .Case([&](TileLoopOp) { return index == 0 ? std::optional(column) : std::nullopt; })
      .Case([&](VisibleTilesOp tiles) {
        return index == 0 ? within(tiles.getRowStart(), tiles.getRows()) : column;
      })
      .Case([&](MaskOp mask) {
        return index == 0 ? within(mask.getRow(), mask.getType().getRows())
                          : within(mask.getColumn(), mask.getType().getColumns());
      })
      .Default(std::nullopt);
}

} // namespace kiln::compiler
