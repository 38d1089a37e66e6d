// LLVM expands `x % d` to `x - d * (x / d)`, and shares the quotient with earlier code. If that
// keeps both operands live across a loop, the assembler may recompute `x` for each, and the PTX
// compiler of driver 580.178 then drops one of the two copies. A small `x` need be read only once:
// the low half of `x * ceil(2^32 / d)` is the fraction of `x / d`, and `d` times it the remainder.

#include "compiler/codegen/SmallRemainders.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/KnownBits.h"

namespace kiln::compiler {

/// A tile's rows depend on the warp's number, which is shuffled, and LLVM sees through no shuffle.
static llvm::SmallVector<llvm::CallInst *> boundShuffles(llvm::Function &function) {
  llvm::SmallVector<llvm::CallInst *> shuffles;
  for (llvm::Instruction &instruction : llvm::instructions(function))
    if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        call && call->getIntrinsicID() == llvm::Intrinsic::nvvm_shfl_sync_idx_i32) {
      const llvm::KnownBits bits =
          llvm::computeKnownBits(call->getArgOperand(1), function.getDataLayout());
      call->addRangeRetAttr(llvm::ConstantRange::fromKnownBits(bits, /*IsSigned=*/false));
      shuffles.push_back(call);
    }
  return shuffles;
}

void expandSmallRemainders(llvm::Function &function) {
  using namespace llvm::PatternMatch;
  const llvm::SmallVector<llvm::CallInst *> shuffles = boundShuffles(function);
  constexpr uint64_t kOne = uint64_t{1} << 32;
  for (llvm::Instruction &remainder : llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::Value *x = nullptr;
    uint64_t d = 0;
    if (!match(&remainder, m_URem(m_Value(x), m_ConstantInt(d))) ||
        !remainder.getType()->isIntegerTy() || d < 2 || d >= kOne)
      continue;
    // The reciprocal is too large by less than 1, so the result is too large by less than x * d /
    // 2^32.
    if (llvm::computeKnownBits(x, function.getDataLayout()).getMaxValue().ugt(kOne / d))
      continue;

    llvm::IRBuilder<> b(&remainder);
    llvm::Value *fraction =
        b.CreateMul(b.CreateZExtOrTrunc(x, b.getInt32Ty()), b.getInt32(llvm::divideCeil(kOne, d)));
    llvm::Value *scaled = b.CreateMul(b.CreateZExt(fraction, b.getInt64Ty()), b.getInt64(d));
    remainder.replaceAllUsesWith(b.CreateZExtOrTrunc(b.CreateLShr(scaled, 32), x->getType()));
    remainder.eraseFromParent();
  }
  // The bounds would change the code of kernels that have no remainder.
  for (llvm::CallInst *shuffle : shuffles)
    shuffle->removeRetAttr(llvm::Attribute::Range);
}

} // namespace kiln::compiler
