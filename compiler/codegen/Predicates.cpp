// A mask such as `is_in_window && doc[q] == doc[k]` takes the hardware three instructions for each
// pair: a test of the window's bit, a comparison that includes the `&&`, and a select. LLVM's back
// end would shift before it tests, and select twice. An empty asm hides each pattern from it.

#include "compiler/codegen/Predicates.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PatternMatch.h"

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

void pinPredicates(llvm::Function &function) {
  using namespace llvm::PatternMatch;
  llvm::SmallPtrSet<llvm::Value *, 32> visited;
  for (llvm::Instruction &choice : llvm::instructions(function)) {
    // ScalarMath.cpp freezes each condition that is made of others.
    llvm::Value *logic = nullptr;
    if (!choice.getType()->isFloatTy() ||
        !match(&choice, m_Select(m_Freeze(m_Value(logic)), m_Value(), m_Value())))
      continue;
    pinBitTests(logic, visited);
    pinOperand(choice, "=b,0");
  }
}

} // namespace kiln::compiler
