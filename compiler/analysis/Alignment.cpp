#include "compiler/analysis/Alignment.h"

#include "dialect/Layout.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Larger alignments, and that of 0, count as this one, whose square does not overflow.
constexpr int64_t kLargestAlignment = int64_t{1} << 30;

static int64_t getAlignment(int64_t number) {
  return std::gcd(number % kLargestAlignment, kLargestAlignment);
}

int64_t Alignments::get(Value value) {
  if (auto found = cache.find(value); found != cache.end())
    return found->second;
  int64_t alignment = infer(value);
  return cache[value] = alignment;
}

int64_t Alignments::infer(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op) {
    auto loop = dyn_cast<TileLoopOp>(value.getParentBlock()->getParentOp());
    if (!loop || value != loop.getColumn())
      return 1;
    auto cursor = loop.getTiles().getDefiningOp<CursorOp>();
    return std::max(getAlignment(loop.getTiles().getType().getAlignment()),
                    cursor ? get(cursor.getBody()->getTerminator()->getOperand(1)) : 1);
  }
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return getAlignment(*constant);
  if (isa<ForwardOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return get(op->getOperand(cast<OpResult>(value).getResultNumber()));
  if (isa<arith::MulIOp>(op))
    return getAlignment(get(op->getOperand(0)) * get(op->getOperand(1)));
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp, FloorModOp>(op))
    return std::min(get(op->getOperand(0)), get(op->getOperand(1)));
  if (auto quotient = dyn_cast<FloorDivOp>(op)) {
    int64_t dividend = get(quotient.getLhs());
    int64_t divisor = getConstantIntValue(quotient.getRhs()).value_or(0);
    return divisor > 0 && dividend % divisor == 0 ? dividend / divisor : 1;
  }
  return 1;
}

bool startsOnChunk(ValueRange offsets, Type element) {
  return Alignments().get(offsets.back()) * getElementBytes(element) >= kChunkBytes;
}

} // namespace kiln::compiler
