#include "compiler/planning/Unions.h"

#include "compiler/analysis/AffineMask.h"
#include "compiler/planning/Simt.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

namespace {

/// Up to this many terms keep their limits in registers, which is faster than a loop.
constexpr size_t kMaxUnrolledTerms = 16;
/// A term is compared as a tree, which may be exponentially larger than its graph.
constexpr int kMaxTermSteps = 256;

using Terms = SmallVector<Value>;

bool isNumber(Value value) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return constant.getBitWidth() >= 32 && constant.isSignedIntN(32);
  return isa<BlockArgument>(value) && isa<KernelOp>(value.getParentBlock()->getParentOp()) &&
         value.getType().isInteger(32);
}

/// Whether two values are computed alike, from the same values but for their numbers.
bool areAlike(Value a, Value b, int &stepsLeft) {
  if (a == b || (a.getType() == b.getType() && isNumber(a) && isNumber(b)))
    return true;
  Operation *x = a.getDefiningOp();
  Operation *y = b.getDefiningOp();
  if (!x || !y || --stepsLeft < 0 || x->getName() != y->getName() || a.getType() != b.getType() ||
      x->getNumResults() != 1 || x->getNumRegions() != 0 || !isMemoryEffectFree(x) ||
      x->getAttrDictionary() != y->getAttrDictionary())
    return false;
  return llvm::equal(x->getOperands(), y->getOperands(),
                     [&](Value lhs, Value rhs) { return areAlike(lhs, rhs, stepsLeft); });
}

/// Whether `op` is a disjunction whose only use is as an operand of another.
bool isInnerDisjunction(Operation *op) {
  return isa_and_present<arith::OrIOp>(op) && op->hasOneUse() &&
         isa<arith::OrIOp>(*op->user_begin());
}

/// Adds each of the disjunction's terms to the group of terms that are alike.
void groupTerms(Operation *disjunction, SmallVector<Terms> &groups) {
  for (Value term : disjunction->getOperands()) {
    if (isInnerDisjunction(term.getDefiningOp())) {
      groupTerms(term.getDefiningOp(), groups);
      continue;
    }
    Terms *group = llvm::find_if(groups, [&](const Terms &like) {
      int stepsLeft = kMaxTermSteps;
      return areAlike(like.front(), term, stepsLeft);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(term);
  }
}

/// Emits one computation for a group of values that are alike. It gives the `index`-th of them.
class TermBuilder {
public:
  TermBuilder(Scalar index, Union &loop, SmallVector<Value> &numbers)
      : b(index.getBuilder()), index(index), loop(loop), numbers(numbers) {}

  Value emit(const Terms &like) {
    if (llvm::all_equal(like))
      return like.front();
    auto *found = llvm::find_if(emitted, [&](const auto &entry) { return entry.first == like; });
    if (found != emitted.end())
      return found->second;
    Value value = isNumber(like.front()) ? emitNumber(like) : emitOp(like);
    return emitted.emplace_back(like, value).second;
  }

private:
  Value emitNumber(const Terms &like) {
    Value word = PlanLoadOp::create(b, index.toI64() + numbers.size());
    numbers.append(like);
    loop.numbers.push_back(word);
    return Scalar(b, word).to(like.front().getType());
  }

  Value emitOp(const Terms &like) {
    Operation *first = like.front().getDefiningOp();
    Terms operands;
    for (unsigned place = 0; place < first->getNumOperands(); ++place)
      operands.push_back(emit(llvm::map_to_vector(
          like, [&](Value value) { return value.getDefiningOp()->getOperand(place); })));
    Operation *copy = b.clone(*first);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  ImplicitLocOpBuilder &b;
  Scalar index;
  Union &loop;
  SmallVector<Value> &numbers;
  SmallVector<std::pair<Terms, Value>, 0> emitted;
};

/// Adds a loop over the terms to `unions`, unless their common form is not affine in the column.
Value tryRolling(ImplicitLocOpBuilder &b, const Terms &terms, Block &predicate, Unions &unions) {
  Union loop{.count = std::ssize(terms)};
  SmallVector<Value> numbers = unions.numbers;
  loop.result = emitWhile(
      {constantI32(b, 0), constantBool(b, false)},
      [&](const State &state) { return state[0] < loop.count; },
      [&](const State &state) {
        loop.index = state[0];
        loop.term = TermBuilder(state[0], loop, numbers).emit(terms);
        return State{state[0] + 1, state[1] | loop.term};
      })[1];

  AffineMask affine(predicate, predicate.getArgument(1), Quotients::Solved);
  if (!affine.dependsOnVariables(loop.term) || !affine.solve({loop.term})) {
    loop.result.getDefiningOp()->erase();
    return {};
  }
  unions.numbers = std::move(numbers);
  return unions.loops.emplace_back(std::move(loop)).result;
}

} // namespace

const Union *Unions::find(Value result) const {
  const Union *found = llvm::find_if(loops, [&](const Union &one) { return one.result == result; });
  return found == loops.end() ? nullptr : found;
}

Unions rollUnions(Block &predicate) {
  Unions unions;
  for (arith::OrIOp disjunction : llvm::to_vector(predicate.getOps<arith::OrIOp>())) {
    if (!disjunction.getType().isInteger(1) || isInnerDisjunction(disjunction))
      continue;
    SmallVector<Terms> groups;
    groupTerms(disjunction, groups);

    ImplicitLocOpBuilder b(disjunction.getLoc(), disjunction);
    size_t loopsBefore = unions.loops.size();
    for (Terms &group : groups)
      if (group.size() > kMaxUnrolledTerms)
        if (Value rolled = tryRolling(b, group, predicate, unions))
          group = {rolled};
    if (unions.loops.size() == loopsBefore)
      continue;
    Scalar any = constantBool(b, false);
    for (const Terms &group : groups)
      for (Value term : group)
        any = any | term;
    disjunction.replaceAllUsesWith(Value(any));
  }
  return unions;
}

} // namespace kiln::compiler
