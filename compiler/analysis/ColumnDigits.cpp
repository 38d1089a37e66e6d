#include "compiler/analysis/ColumnDigits.h"

#include "compiler/support/Regions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

class DigitCounter {
public:
  explicit DigitCounter(MapOp map) : map(map) {}

  struct Digits {
    /// The bits of the column on which a value depends.
    uint64_t bits = 0;
    /// If the value is just those bits, shifted down, the weight of its lowest bit in the column.
    /// Otherwise 0.
    uint64_t unit = 0;
  };

  Digits get(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    Operation *op = value.getDefiningOp();
    Digits digits = op && op->getParentOp() == map ? infer(op) : Digits();
    if (!op && value.getParentBlock() == map.getBody() &&
        getTileType(map.getInputs()[cast<BlockArgument>(value).getArgNumber()]).getColumns() > 1)
      digits.bits = getAllBits();
    return known[value] = digits;
  }

  int64_t instructions = 0;
  bool hasTable = false;

private:
  uint64_t getAllBits() { return llvm::PowerOf2Ceil(map.getType().getColumns()) - 1; }

  Digits infer(Operation *op) {
    if (auto index = dyn_cast<IndexOp>(op))
      return index.getAxis() == Axis::Column ? Digits{getAllBits(), 1} : Digits();
    if (isa<arith::DivUIOp, arith::RemUIOp>(op)) {
      auto [bits, unit] = get(op->getOperand(0));
      uint64_t edge = unit * getConstantIntValue(op->getOperand(1)).value_or(0);
      if (llvm::isPowerOf2_64(edge))
        return isa<arith::DivUIOp>(op) ? Digits{bits & -edge, edge}
                                       : Digits{bits & (edge - 1), unit};
    }
    uint64_t bits = 0;
    for (Value operand : op->getOperands())
      bits |= get(operand).bits;
    instructions += int64_t{1} << llvm::popcount(bits & ~kLaneBits);
    hasTable |= readsTable(op);
    return {bits};
  }

  MapOp map;
  DenseMap<Value, Digits> known;
};

} // namespace

bool followsFewDigits(MapOp map, Value value) {
  DigitCounter counter(map);
  counter.get(value);
  return !counter.hasTable && counter.instructions <= map.getType().getColumns();
}

uint64_t findColumnBits(MapOp map, Value value) { return DigitCounter(map).get(value).bits; }

} // namespace kiln::compiler
