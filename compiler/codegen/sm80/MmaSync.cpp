// MMAs by ldmatrix and mma.sync, 16 x 8 and 32 bytes deep at a time. A warp's fragments are what it
// holds of a wgmma's, so layouts are the same on both targets. Each fragment of the right operand
// is loaded once for all the warp's blocks of 16 rows.

#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Ordering.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm80 {
namespace {

/// The four 8 x 8 matrices of a 16 x 16 block of words go down first, or across first.
enum class Order { Down, Across };

/// An operand in a swizzled tile, of which this warp takes the rows or columns from `first`.
class Fragments {
public:
  Fragments(Emitter &e, TypedValue<TileType> tile, WindowAttr window, bool isKMajor, Order order,
            Scalar first)
      : e(e), tile(tile.getType()), corner(getFirst(window)), isKMajor(isKMajor),
        base(e.get(tile).front()), row(first), column(first) {
    Scalar near = e.getLane() / 8 % 2;
    Scalar far = e.getLane() / 16;
    row = e.getLane() % 8 + (order == Order::Down ? near : far) * 8;
    column = (order == Order::Down ? far : near) *
             (kChunkBytes / getElementBytes(this->tile.getElementType()));
    int64_t panel = getPanelColumns(this->tile);
    if (isKMajor) {
      row = row + first;
    } else {
      column = column + first % panel;
      base = e.advance(base, first / panel * (this->tile.getRows() * kPanelBytes));
    }
  }

  /// `count` words of the sum's step `step`, for the rows or columns of the result from `at`.
  Values load(int64_t at, int64_t step, int64_t count) {
    int64_t depth = step * kMmaDepthBytes / getElementBytes(tile.getElementType());
    Offset offset = corner + (isKMajor ? Offset{at, depth} : Offset{depth, at});
    return emitMatrixLoad(e, emitSwizzledAddress(e, base, tile, row, column, offset), count,
                          !isKMajor);
  }

private:
  Emitter &e;
  TileType tile;
  Offset corner;
  bool isKMajor;
  Value base;
  Scalar row;
  Scalar column;
};

/// The operands of one instruction after another, from a step's `words`, whose first half
/// covers the step's first 16 bytes. sm80 has no 8-bit float MMA, so each half of an e4m3 step is
/// widened into an instruction of its own. Both operands are reordered alike, which keeps the sum.
SmallVector<Values> toOperands(Emitter &e, ArrayRef<Value> words, Type element) {
  if (element.isF16())
    return {llvm::map_to_vector(words, [&](Value word) -> Value {
      return LLVM::BitcastOp::create(e.b, VectorType::get(2, element), word);
    })};
  if (!isFloat8(element))
    return {Values(words)};
  SmallVector<Values> operands;
  for (ArrayRef<Value> half :
       {words.take_front(words.size() / 2), words.take_back(words.size() / 2)}) {
    Values &operand = operands.emplace_back();
    for (int64_t shift : {0, 8})
      for (Value word : half)
        operand.push_back(emitOddBytesAsHalves(e, Scalar(e.b, word) << shift));
  }
  return operands;
}

/// An instruction's type for tiles of `element`, and how many products it sums.
std::pair<NVVM::MMATypes, int64_t> getInstructionType(Type element) {
  if (element.isInteger())
    return {NVVM::MMATypes::s8, 32};
  if (element.isF32())
    return {NVVM::MMATypes::tf32, 8};
  return {element.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16, 16};
}

void emitInstruction(Emitter &e, Type element, ValueRange lhs, ValueRange rhs,
                     MutableArrayRef<Value> acc) {
  auto [type, depth] = getInstructionType(element);
  Value sums = NVVM::MmaOp::create(
      e.b,
      LLVM::LLVMStructType::getLiteral(e.b.getContext(),
                                       SmallVector<Type>(acc.size(), acc.front().getType())),
      lhs, rhs, acc, {kWarpRows, kMmaColumnStep, depth}, /*b1Op=*/std::nullopt,
      element.isInteger() ? std::optional(NVVM::MMAIntOverflow::wrapped) : std::nullopt,
      std::array{type, type}, std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  llvm::copy(e.emitMembers(sums), acc.begin());
}

} // namespace

size_t countFollowingSteps(Operation *op) {
  size_t steps = 0;
  while ((op = op->getNextNode()) && !isa<StoreOp, ScatterOp>(op) &&
         !holdsAny<MmaOp, StoreOp, ScatterOp>(op) && !hasOrderedAccess(op))
    if (auto mma = dyn_cast<MmaOp>(op))
      steps += countMmaSteps(mma.getLhsPart(), mma.getTransposeLhs());
  return steps;
}

void emit(Emitter &e, MmaOp op) {
  TileType result = op.getType();
  TileType lhsType = op.getLhsPart();
  Type element = lhsType.getElementType();
  int64_t sharers = e.schedule.getRowSharers();
  int64_t columns = result.getColumns() / sharers / e.schedule.getColumnGroups(result.getRows());
  SmallVector<Offset> offsets = getRegisterOffsets(result.getDistribution());
  int64_t blocks = std::ssize(offsets) / (columns / 2);
  int64_t steps = countMmaSteps(lhsType, op.getTransposeLhs());

  // A left fragment goes along the result first, and a right one along the sum.
  Fragments rhs(e, op.getRhs(), op.getRhsWindowAttr(), op.getTransposeRhs(),
                op.getTransposeRhs() ? Order::Across : Order::Down,
                e.getWarpColumn(result.getDistribution()));
  std::optional<Fragments> sharedLhs;
  if (lhsType.isShared())
    sharedLhs.emplace(e, op.getLhs(), op.getLhsWindowAttr(), !op.getTransposeLhs(),
                      op.getTransposeLhs() ? Order::Across : Order::Down,
                      e.getWarpRow(result.getDistribution()));
  Values registers = e.get(op.getLhs());
  Value zero = arith::ConstantOp::create(e.b, e.b.getZeroAttr(result.getElementType()));
  Values acc = op.getAcc() ? e.get(op.getAcc()) : Values(blocks * columns / 2, zero);

  for (int64_t step = 0; step < steps; ++step) {
    SmallVector<SmallVector<Values>> lhs;
    for (int64_t block = 0; block < blocks; ++block)
      lhs.push_back(
          toOperands(e,
                     sharedLhs ? sharedLhs->load(offsets[block * columns / 2].row, step, 4)
                               : Values(ArrayRef(registers).slice(4 * (block * steps + step), 4)),
                     element));
    Values words;
    auto loadUpTo = [&](int64_t end) {
      for (int64_t column = 4 * std::ssize(words); column < end; column += kColumnGroup)
        words.append(rhs.load(column * sharers, step, columns - column > kMmaColumnStep ? 4 : 2));
    };
    // ptxas moves no load above a branch, so these start before the postponed code, and arrive
    // while it runs.
    if (!e.postponed.empty()) {
      loadUpTo(columns);
      e.emitPostponed();
    }
    for (int64_t column = 0; column < columns; column += kMmaColumnStep) {
      loadUpTo(column + kMmaColumnStep);
      for (auto [part, right] :
           llvm::enumerate(toOperands(e, ArrayRef(words).slice(column / 4, 2), element)))
        for (int64_t block = 0; block < blocks; ++block)
          emitInstruction(e, element, lhs[block][part], right,
                          MutableArrayRef(acc).slice((block * columns + column) / 2, 4));
    }
  }
  e.set(op, acc);
}

} // namespace kiln::compiler::sm80
