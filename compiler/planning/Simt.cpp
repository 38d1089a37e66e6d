#include "compiler/planning/Simt.h"

#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Scalar emitThread(ImplicitLocOpBuilder &b) {
  return {b, NVVM::ThreadIdXOp::create(b, b.getI32Type())};
}

Scalar emitLane(ImplicitLocOpBuilder &b) { return emitThread(b) & (kWarpSize - 1); }

void emitFor(Scalar start, Scalar::Operand end, Scalar::Operand step,
             function_ref<void(Scalar)> body) {
  emitWhile(
      {start}, [&](const State &state) { return state[0] < end; },
      [&](const State &state) {
        body(state[0]);
        return State{state[0] + step};
      });
}

void emitIf(Scalar condition, function_ref<void()> body) {
  ImplicitLocOpBuilder &b = condition.getBuilder();
  auto branch = scf::IfOp::create(b, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.thenYield());
  body();
}

State emitWhile(const State &initial, function_ref<Scalar(const State &)> condition,
                function_ref<State(const State &)> step) {
  ImplicitLocOpBuilder &b = initial.front().getBuilder();
  auto wrap = [&](ValueRange values) -> State {
    return llvm::map_to_vector(values, [&](Value value) { return Scalar(b, value); });
  };
  auto values = llvm::to_vector_of<Value>(initial);
  auto loop = scf::WhileOp::create(
      b, ValueRange(values).getTypes(), values,
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(b, condition(wrap(state)), state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        scf::YieldOp::create(b, llvm::to_vector_of<Value>(step(wrap(state))));
      });
  return wrap(loop.getResults());
}

Scalar emitBallot(Scalar holds) {
  ImplicitLocOpBuilder &b = holds.getBuilder();
  return {b, NVVM::VoteSyncOp::create(b, b.getI32Type(), constantI32(b, -1), holds,
                                      NVVM::VoteSyncKind::ballot)};
}

static Scalar emitReduction(Scalar value, NVVM::ReduxKind kind) {
  ImplicitLocOpBuilder &b = value.getBuilder();
  return {b, NVVM::ReduxOp::create(b, b.getI32Type(), value, kind, constantI32(b, -1))};
}

Scalar emitWarpSum(Scalar value) { return emitReduction(value, NVVM::ReduxKind::ADD); }

Scalar emitWarpMax(Scalar value) {
  Type type = Value(value).getType();
  if (type.isInteger(1))
    return emitBallot(value).differs(0);
  if (type.isInteger(32))
    return emitReduction(value, NVVM::ReduxKind::MAX);
  // The largest upper half, then the largest lower half among the lanes that have it.
  Scalar upper = (value >> 32).toI32();
  Scalar largest = emitWarpMax(upper);
  Scalar lower =
      emitReduction(select(upper.equals(largest), value.toI32(), 0), NVVM::ReduxKind::UMAX);
  return largest.toI64() << 32 | (lower.toI64() & 0xFFFFFFFF);
}

/// Flipping every bit reverses the order.
Scalar emitWarpMin(Scalar value) { return !emitWarpMax(!value); }

Scalar emitCountBits(Scalar bits) {
  return {bits.getBuilder(), math::CtPopOp::create(bits.getBuilder(), bits)};
}

Scalar emitLowestBit(Scalar bits) {
  return {bits.getBuilder(), math::CountTrailingZerosOp::create(bits.getBuilder(), bits)};
}

Scalar emitHighestBit(Scalar bits) {
  return bits.constant(31) - math::CountLeadingZerosOp::create(bits.getBuilder(), bits).getResult();
}

} // namespace kiln::compiler
