// A mask such as `is_in_window && doc[q] == doc[k]` takes the hardware three instructions for each
// pair: a test of the window's bit, a comparison that includes the `&&`, and a select. LLVM's back
// end would shift before it tests, and select twice. An empty asm hides each pattern from it.
//
// All three would run on the integer pipe, which takes a warp's instruction every other cycle. So a
// fill of -inf becomes a predicated `score * 0 + fill` in integers, which runs on the FMA pipe.

#include "compiler/codegen/Predicates.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PatternMatch.h"

#include <cmath>

namespace kiln::compiler {

static void pinOperand(llvm::Instruction &user, const char *constraints) {
  llvm::Value *value = user.getOperand(0);
  auto *type = llvm::FunctionType::get(value->getType(), value->getType(), /*isVarArg=*/false);
  auto *pin = llvm::InlineAsm::get(type, "", constraints, /*hasSideEffects=*/false);
  llvm::CallInst *call = llvm::IRBuilder<>(&user).CreateCall(pin, value);
  call->setDoesNotAccessMemory();
  user.setOperand(0, call);
}

static void pinBitTests(llvm::Value *condition, llvm::SmallPtrSetImpl<llvm::Value *> &visited) {
  using namespace llvm::PatternMatch;
  auto *instruction = llvm::dyn_cast<llvm::Instruction>(condition);
  if (!instruction || !visited.insert(condition).second)
    return;
  if (instruction->isBitwiseLogicOp() || llvm::isa<llvm::FreezeInst>(instruction))
    for (llvm::Value *operand : instruction->operands())
      pinBitTests(operand, visited);
  else if (match(instruction, m_ICmp(m_And(m_Value(), m_Power2()), m_ZeroInt())) &&
           instruction->getOperand(0)->getType()->isIntegerTy(32))
    pinOperand(*instruction, "=r,0");
}

/// ptxas would fold a zero that it can see, and select after all. Every grid is one block deep. As
/// an asm, this stays at the kernel's start.
static llvm::Value *emitHiddenZero(llvm::Function &function) {
  llvm::IRBuilder<> b(&*function.getEntryBlock().getFirstInsertionPt());
  return b.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(b.getInt32Ty(), false),
                                           "mov.u32 $0, %nctaid.z; sub.s32 $0, $0, 1;", "=r",
                                           /*hasSideEffects=*/false));
}

static void fillByProduct(llvm::Instruction &choice, llvm::Value *zero) {
  llvm::Value *operands[] = {choice.getOperand(1), choice.getOperand(0), zero};
  auto *type = llvm::FunctionType::get(
      choice.getType(), llvm::map_to_vector(operands, std::mem_fn(&llvm::Value::getType)),
      /*isVarArg=*/false);
  auto *fill = llvm::InlineAsm::get(type, "@!$2 mad.lo.s32 $0, $0, $3, 0xff800000;", "=f,0,b,r",
                                    /*hasSideEffects=*/false);
  llvm::CallInst *call = llvm::IRBuilder<>(&choice).CreateCall(fill, operands);
  call->setDoesNotAccessMemory();
  choice.replaceAllUsesWith(call);
  choice.eraseFromParent();
}

void pinPredicates(llvm::Function &function) {
  using namespace llvm::PatternMatch;
  llvm::SmallPtrSet<llvm::Value *, 32> visited;
  llvm::Value *zero = nullptr;
  for (llvm::Instruction &choice : llvm::make_early_inc_range(llvm::instructions(function))) {
    // ScalarMath.cpp freezes each condition that is made of others.
    llvm::Value *logic = nullptr;
    if (!choice.getType()->isFloatTy() ||
        !match(&choice, m_Select(m_Freeze(m_Value(logic)), m_Value(), m_Value())))
      continue;
    pinBitTests(logic, visited);
    if (!match(choice.getOperand(2), m_SpecificFP(-INFINITY))) {
      pinOperand(choice, "=b,0");
      continue;
    }
    if (!zero)
      zero = emitHiddenZero(function);
    fillByProduct(choice, zero);
  }
}

} // namespace kiln::compiler
