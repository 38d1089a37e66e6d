// Recording a fault for the host, and the searches that confirm one. Both are rare paths, on which
// the lanes of a warp part ways.

#include "compiler/codegen/Lowerings.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static_assert(CheckedOp::kMaxDetails == fault_details, "the record must have room for them");

/// A planner's code and a search are divergent already.
static void reconvergeAfter(Emitter &e, Operation *op) {
  if (op->getParentOfType<WarpRoleOp>() && !op->getParentOfType<FindFirstOp>())
    e.emitReconverge();
}

/// The record is in host memory. Loading it first keeps every later thread from sending an atomic
/// over the bus.
static void emitRecord(Emitter &e, CheckedOp op) {
  ImplicitLocOpBuilder &b = e.b;
  constexpr int64_t wordBytes = 8;
  Value state = e.signature.getFaults();
  Scalar code = e.getScalar(op.getCode());
  auto store = [&](Value word, Value address) {
    LLVM::StoreOp::create(b, word, address).setVolatile_(true);
  };

  auto seen = LLVM::LoadOp::create(b, b.getI64Type(), state);
  seen.setVolatile_(true);
  e.emitIf(Scalar(b, seen).equals(no_fault), [&] {
    Value claim = LLVM::AtomicCmpXchgOp::create(
        b, state, code.constant(no_fault), code.constant(fault_in_flux),
        LLVM::AtomicOrdering::monotonic, LLVM::AtomicOrdering::monotonic, "device");
    e.emitIf(e.emitMembers(claim)[1], [&] {
      for (auto [index, detail] : llvm::enumerate(op.getDetails()))
        store(e.getScalar(detail), e.advance(state, (index + 1) * wordBytes));
      NVVM::MembarOp::create(b, NVVM::MemScopeKind::SYS);
      store(code, state);
    });
  });
}

void emit(Emitter &e, CheckedOp op) {
  e.emitIf(e.getScalar(op.getWrong()), [&] { emitRecord(e, op); });
  reconvergeAfter(e, op);
  e.set(op, e.get(op.getValue()));
}

void emit(Emitter &e, FindFirstOp op) {
  ImplicitLocOpBuilder &b = e.b;
  Scalar count = e.getScalar(op.getCount());
  Block &predicate = *op.getBody();
  Values start{count.constant(0), count.constant(-1)};
  auto loop = scf::WhileOp::create(
      b, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(b, (Scalar(b, state[0]) < count) & (Scalar(b, state[1]) < 0),
                                 state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        Scalar number(b, state[0]);
        e.set(predicate.getArgument(0), state[0]);
        e.emitBlock(predicate);
        Scalar holds = e.getScalar(predicate.getTerminator()->getOperand(0));
        scf::YieldOp::create(b, ValueRange{number + 1, select(holds, number, -1)});
      });
  reconvergeAfter(e, op);
  e.set(op, loop.getResult(1));
}

} // namespace kiln::compiler
