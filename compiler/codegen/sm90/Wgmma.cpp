// Warpgroup MMAs. NVVM's op cannot take its left operand from registers, so they are inline PTX.
// LLVM does not know that a fence or a wait guards an MMA's registers, so they are pinned on both
// sides.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/SharedOperand.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static std::string listOperands(size_t first, size_t count) {
  auto names = llvm::map_range(llvm::seq(first, first + count),
                               [](size_t index) { return "$" + std::to_string(index); });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

/// The PTX types of the sum and of the two operands.
static StringRef spellTypes(Type element) {
  if (isByte(element))
    return element.isInteger() ? "s32.s8.s8" : "f32.e4m3.e4m3";
  if (isHalf(element))
    return element.isBF16() ? "f32.bf16.bf16" : "f32.f16.f16";
  return "f32.tf32.tf32";
}

/// All of an asm's descriptors are computed before it. With more steps than these, ptxas would
/// move some of them out of the uniform registers.
constexpr int64_t kMostGroupedSteps = 8;

namespace {

/// Instructions of one MMA, as one asm. With an asm for each, LLVM would see new values for the
/// whole result after each instruction, and spend a third of its time on them.
class WgmmaGroup {
public:
  WgmmaGroup(AsyncMmaOp op, size_t resultCount) : op(op), resultCount(resultCount) {}

  /// The instruction writes the result's registers from `first` on. `lhs` is a descriptor or four
  /// registers.
  void add(size_t first, int64_t columns, ValueRange lhs, Value rhs, bool accumulates) {
    bool lhsIsShared = lhs.size() == 1;
    Type element = op.getLhs().getType().getElementType();
    // Only floats have signs, and only 16-bit operands in shared memory can be transposed.
    std::string options = element.isInteger() ? "" : ", 1, 1";
    if (isHalf(element) && lhsIsShared)
      options += op.getTransposeLhs() ? ", 1" : ", 0";
    if (isHalf(element))
      options += op.getTransposeRhs() ? ", 0" : ", 1";
    size_t next = resultCount + inputs.size();
    lines.push_back(
        llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2} {3}, {4}, ${5}, {6}{7};",
                      columns, kMmaDepthBytes / getElementBytes(element), spellTypes(element),
                      listOperands(first, columns / 2),
                      lhsIsShared ? "$" + std::to_string(next) : listOperands(next, lhs.size()),
                      next + lhs.size(), accumulates ? 1 : 0, options));
    llvm::append_range(inputs, lhs);
    inputs.push_back(rhs);
  }

  /// Emits what has been added since the last call.
  Values flush(Emitter &e, ValueRange acc) {
    SmallVector<Type> types(resultCount, op.getType().getTile().getElementType());
    return e.emitAsm(llvm::join(std::exchange(lines, {}), "\n\t"), types, acc,
                     std::exchange(inputs, {}));
  }

private:
  AsyncMmaOp op;
  size_t resultCount;
  SmallVector<std::string> lines;
  Values inputs;
};

} // namespace

/// The most columns of one instruction. ptxas limits each wgmma to the registers that a thread
/// starts with, whatever setmaxnreg adds later, and needs some beside the operands.
static int64_t findWidest(AsyncMmaOp op, int64_t columns) {
  constexpr int64_t besideOperands = 26;
  int64_t available = getLaunchRegisters(op->getParentOfType<KernelOp>()) - besideOperands -
                      (op.getLhs().getType().isShared() ? 0 : 4);
  int64_t widest = kMmaMaxColumns;
  while (std::min(columns, widest) / 2 > available)
    widest /= 2;
  return widest;
}

/// Whether `other` starts while `op` is in flight.
static bool startsUnder(AsyncMmaOp other, AsyncMmaOp op) {
  return other->getBlock() == op->getBlock() && op->isBeforeInBlock(other) &&
         llvm::all_of(op->getUsers(), [&](Operation *await) {
           return await->getBlock() == op->getBlock() && other->isBeforeInBlock(await);
         });
}

/// ptxas 12.9 and 13.0 give the left operands of two wgmmas of one shape the same registers unless
/// they are in flight together, and forget that the next iteration of a loop needs the first again.
static bool wouldLoseOperand(AsyncMmaOp op) {
  auto isRival = [&](AsyncMmaOp other) {
    int64_t mine = op.getType().getTile().getColumns();
    int64_t theirs = other.getType().getTile().getColumns();
    bool isCut = mine > findWidest(op, mine) || theirs > findWidest(other, theirs);
    return other != op && !other.getLhs().getType().isShared() && (mine == theirs || isCut) &&
           !startsUnder(other, op) && !startsUnder(op, other);
  };
  bool found = false;
  for (auto loop = op->getParentOfType<LoopLikeOpInterface>();
       loop && loop.isDefinedOutsideOfLoop(op.getLhs());
       loop = loop->getParentOfType<LoopLikeOpInterface>())
    loop->walk([&](AsyncMmaOp other) { found |= isRival(other); });
  return found;
}

/// ptxas sees through a `mov`, but not through a permutation that changes nothing.
static Values emitCopies(Emitter &e, ValueRange registers) {
  Values copies;
  for (Value value : registers)
    copies.append(e.emitAsm("prmt.b32 $0, $1, $1, 0x3210;", value.getType(), {}, value));
  return copies;
}

void emit(Emitter &e, AsyncMmaOp op) {
  TileType result = op.getType().getTile();
  TileType lhsType = op.getLhsPart();
  bool isFeeder = runsIn(op, Role::Feeder);
  int64_t columnGroups = isFeeder ? 1 : e.schedule.getColumnGroups(result.getRows());
  int64_t rowGroups = isFeeder ? 1 : e.schedule.getConsumers() / columnGroups;
  int64_t blocks = result.getRows() / rowGroups / kMmaRows;
  int64_t columns = result.getColumns() / columnGroups;
  int64_t widest = findWidest(op, columns);
  int64_t steps = countMmaSteps(lhsType, op.getTransposeLhs());

  SharedOperand rhs(e, op.getRhs(), op.getRhsWindowAttr(), op.getTransposeRhs(),
                    constantI32(e.b, 0));
  if (columnGroups > 1)
    rhs.skip(e.getWarpColumn(result.getDistribution()));
  std::optional<SharedOperand> sharedLhs;
  Values lhs;
  if (lhsType.isShared())
    sharedLhs.emplace(e, op.getLhs(), op.getLhsWindowAttr(), !op.getTransposeLhs(),
                      isFeeder || columnGroups > 1
                          ? e.getWarpRow(result.getDistribution()) / kMmaRows
                          : e.getWarp() / kWarpgroupWarps * blocks);
  else
    lhs = wouldLoseOperand(op) ? emitCopies(e, e.get(op.getLhs())) : e.pin(e.get(op.getLhs()));
  Values acc = op.getAcc() ? e.pin(e.get(op.getAcc())) : Values();

  NVVM::WgmmaFenceAlignedOp::create(e.b);
  WgmmaGroup group(op, blocks * columns / 2);
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t first = 0; first < columns; first += widest) {
        Values operand = sharedLhs ? Values{sharedLhs->getDescriptor(block, step)}
                                   : Values(ArrayRef(lhs).slice(4 * (block * steps + step), 4));
        group.add((block * columns + first) / 2, std::min(columns - first, widest), operand,
                  rhs.getDescriptor(first / kMmaRows, step), step > 0 || op.getAcc());
      }
    }
    if (steps > kMostGroupedSteps || step == steps - 1)
      acc = group.flush(e, acc);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(e.b);
  e.set(op, acc);
}

void emitFencedWait(Emitter &e, AwaitOp op) {
  // ptxas takes a wait to be free, and would put it first.
  e.emitSchedulingFence();
  NVVM::WgmmaWaitGroupSyncOp::create(e.b, op.getNewer());
}

void emit(Emitter &e, AwaitOp op) {
  // The work on tiles since the last wait or MMA is meant to run under an MMA.
  bool followsTileWork = false;
  for (Operation *work = op->getPrevNode(); work && !isa<AwaitOp, AsyncMmaOp>(work);
       work = work->getPrevNode()) {
    followsTileWork |= isa<MapOp, SoftmaxStepOp>(work);
    // LLVM would sink a row's factor to its first use, which is after the wait.
    if (auto map = dyn_cast<MapOp>(work);
        map && map.getType().getColumns() == 1 && map.getType().getElementType().isF32())
      e.set(map, e.pin(e.get(map)));
  }
  if (!followsTileWork)
    NVVM::WgmmaWaitGroupSyncOp::create(e.b, op.getNewer());
  else if (!isa<SoftmaxStepOp>(op->getPrevNode())) // A softmax waits in its middle.
    emitFencedWait(e, op);
  e.set(op, e.pin(e.get(op.getPending())));
}

} // namespace kiln::compiler
