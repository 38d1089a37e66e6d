// tcgen05's MMAs. One thread of each team's issuer starts them, a piece of the result at a time.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/SharedOperand.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm100 {

NVVM::CTAGroupKind getGroup(Emitter &e) {
  return e.schedule.getBlocks() > 1 ? NVVM::CTAGroupKind::CTA_2 : NVVM::CTAGroupKind::CTA_1;
}

void emitFenceBeforeSync(Emitter &e) {
  NVVM::Tcgen05FenceOp::create(e.b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
}

void emitFenceAfterSync(Emitter &e) {
  NVVM::Tcgen05FenceOp::create(e.b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
}

void emitArriveAfterMmas(Emitter &e, Value barrier, bool inBothBlocks) {
  // The same lane is always elected, so this follows the MMAs that it has started.
  e.emitIfElected([&] {
    Value blocks = inBothBlocks ? constantI32(e.b, 0b11).to(e.b.getI16Type()) : Value();
    NVVM::Tcgen05CommitOp::create(e.b, barrier, blocks, getGroup(e));
  });
}

static NVVM::Tcgen05MMAKind getMmaKind(Type element) {
  if (element.isF32())
    return NVVM::Tcgen05MMAKind::TF32;
  return isFloat8(element) ? NVVM::Tcgen05MMAKind::F8F6F4 : NVVM::Tcgen05MMAKind::F16;
}

/// The shape, types and operand orders of an instruction.
static int64_t getInstructionDescriptor(IssueOp op, int64_t blocks, int64_t columns) {
  constexpr int64_t f32 = 1;
  Type element = op.getRhs().getType().getElementType();
  int64_t type = element.isF32() ? 2 : int64_t{element.isBF16()};
  int64_t rows = getTensorMemory(op.getSum()).getMmaRows() * blocks;
  return f32 << 4 | type << 7 | type << 10 | int64_t{op.getTransposeLhs()} << 15 |
         int64_t{!op.getTransposeRhs()} << 16 | columns / 8 << 17 | rows / 16 << 24;
}

void emit(Emitter &e, IssueOp op) {
  ImplicitLocOpBuilder &b = e.b;
  TileType lhsType = op.getLhsPart();
  int64_t columns = getMmaColumns(op.getRhsPart(), op.getTransposeRhs());
  TensorMemoryAttr sum = getTensorMemory(op.getSum());
  int64_t blocks = e.schedule.getBlocks();
  int64_t pieces = op.getSum().getType().getRows() / blocks / sum.getMmaRows() / sum.getTeams();
  int64_t pieceBlocks = sum.getMmaRows() / kMmaRows;
  Scalar firstPiece = sum.getTeams() > 1 ? e.getTeam() * pieces : constantI32(b, 0);
  auto getPiece = [&](TensorMemoryAttr tile, int64_t piece, int64_t column) -> Value {
    return e.toPointer((firstPiece + piece) * tile.getWidth() + (tile.getColumn() + column),
                       kTensorMemorySpace);
  };

  SharedOperand rhs(e, op.getRhs(), op.getRhsWindowAttr(), op.getTransposeRhs(), constantI32(b, 0));
  std::optional<SharedOperand> sharedLhs;
  if (lhsType.isShared())
    sharedLhs.emplace(e, op.getLhs(), op.getLhsWindowAttr(), !op.getTransposeLhs(),
                      firstPiece * pieceBlocks);
  NVVM::Tcgen05MMAKind kind = getMmaKind(lhsType.getElementType());

  auto emitSum = [&](int64_t piece, int64_t first) {
    int64_t descriptor =
        getInstructionDescriptor(op, blocks, std::min(columns - first, kMmaMaxColumns));
    for (int64_t step = 0; step < countMmaSteps(lhsType, op.getTransposeLhs()); ++step) {
      Value lhs = sharedLhs ? sharedLhs->getDescriptor(piece * pieceBlocks, step)
                            : getPiece(lhsType.getTensorMemory(), piece, step * kMmaDepthBytes / 4);
      NVVM::Tcgen05MMAOp::create(b, kind, getGroup(e), NVVM::Tcgen05MMACollectorOp::DISCARD,
                                 /*aShift=*/false, getPiece(sum, piece, first), lhs,
                                 rhs.getDescriptor(first / kMmaRows, step),
                                 constantI32(b, descriptor),
                                 constantBool(b, op.getAdd() || step > 0),
                                 /*scaleInputD=*/Value(), /*disableOutputLane=*/Value());
    }
  };
  emitFenceAfterSync(e);
  e.emitIfElected([&] {
    for (int64_t piece = 0; piece < pieces; ++piece)
      for (int64_t first = 0; first < columns; first += kMmaMaxColumns)
        emitSum(piece, first);
  });
}

} // namespace kiln::compiler::sm100
