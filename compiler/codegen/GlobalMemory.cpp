// Addresses, ordinary loads and atomics in global memory, and what a launch tells its blocks.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, ExtentOp op) {
  e.set(op, Value(e.getExtent(op.getTensor(), static_cast<int64_t>(op.getDim()))));
}

void emit(Emitter &e, LoadableOp op) {
  e.set(op, Value(Scalar(e.b, e.signature.getLoadable(op.getTensor())).differs(0)));
}

/// Indices in bounds are unsigned 32-bit numbers, each of which costs two multiply-adds.
Value emitAddress(Emitter &e, TypedValue<GlobalType> tensor, ArrayRef<Scalar> indices) {
  Value address = e.signature.getAddress(tensor);
  for (auto [dim, index] : llvm::enumerate(indices)) {
    Scalar stride = Scalar(e.b, e.signature.getStride(tensor, static_cast<int64_t>(dim))) *
                    getElementBytes(tensor.getType().getElementType());
    address = e.advance(
        address, stride * arith::ExtUIOp::create(e.b, e.b.getI64Type(), index.toI32()).getResult());
  }
  return address;
}

Scalar emitInBounds(Emitter &e, Value tensor, ArrayRef<Scalar> indices) {
  Scalar inBounds = constantBool(e.b, true);
  for (auto [dim, index] : llvm::enumerate(indices))
    inBounds = inBounds & index.isBelow(e.getExtent(tensor, static_cast<int64_t>(dim)));
  return inBounds;
}

Value emitAtomic(Emitter &e, LLVM::AtomicBinOp kind, Value address, Value value) {
  return LLVM::AtomicRMWOp::create(e.b, kind, address, value, LLVM::AtomicOrdering::monotonic,
                                   "device");
}

static SmallVector<Scalar> clampIndices(Emitter &e, Value table, ValueRange given) {
  SmallVector<Scalar> indices;
  for (auto [dim, index] : llvm::enumerate(given)) {
    Scalar last = e.getExtent(table, static_cast<int64_t>(dim)) - 1;
    indices.push_back(max(min(e.getScalar(index), last.to(index.getType())), 0));
  }
  return indices;
}

void emit(Emitter &e, LookupOp op) {
  SmallVector<Scalar> indices = clampIndices(e, op.getTable(), op.getIndices());
  bool isBool = op.getType().isInteger(1);
  auto load = LLVM::LoadOp::create(e.b, isBool ? e.b.getI8Type() : getLoweredType(op.getType()),
                                   emitAddress(e, op.getTable(), indices));
  // The read-only path needs data that nothing writes while the kernel runs, but a kernel that
  // starts early overlaps the one before it.
  load.setInvariant(!e.abilities.startsEarly);
  Value element = isBool ? Value(Scalar(e.b, load).differs(0)) : load.getResult();
  if (!op->getParentOfType<MapOp>() && op->getParentOfType<WarpRoleOp>() &&
      !op->hasAttr(kVariesByLane)) {
    // An integer may decide a loop, which ptxas would otherwise have to treat as divergent. The
    // read of a float stays where the passes have put it.
    if (op.getType().isInteger(32))
      element = e.emitFromFirstLane(element);
    else if (op.getType().isF32())
      element = e.pin(element)[0];
  }
  e.set(op, element);
}

void emit(Emitter &e, ContainsOp op) {
  SmallVector<Scalar> list = clampIndices(e, op.getTable(), op.getIndices());
  Scalar width = list.pop_back_val().toI32() + 1;
  auto step = [&](OpBuilder &, Location, Value place, ValueRange found) {
    SmallVector<Scalar> indices = list;
    indices.emplace_back(e.b, place);
    Scalar entry = Scalar(e.b, LLVM::LoadOp::create(e.b, op.getTable().getType().getElementType(),
                                                    emitAddress(e, op.getTable(), indices)))
                       .toI64();
    Scalar matches = (entry >= e.getScalar(op.getLow())) & (entry <= e.getScalar(op.getHigh()));
    scf::YieldOp::create(e.b, Value(matches | found.front()));
  };
  e.set(op, scf::ForOp::create(e.b, constantI32(e.b, 0), width, constantI32(e.b, 1),
                               Value(constantBool(e.b, false)), step)
                .getResult(0));
}

void emitLaunchWait(Emitter &e) {
  NVVM::GriddepcontrolOp::create(e.b, NVVM::GridDepActionKind::wait);
  NVVM::GriddepcontrolOp::create(e.b, NVVM::GridDepActionKind::launch_dependents);
  e.hasWaited = true;
}

bool needsPreviousKernel(Operation &op) {
  if (isa<WarpRoleOp, scf::IfOp, scf::WhileOp>(op))
    return false;
  auto isUnsettled = [](Value value) {
    if (!isa<GlobalType>(value.getType()))
      return false;
    auto tensor = cast<BlockArgument>(Value(getViewed(value)));
    auto kernel = cast<KernelOp>(tensor.getOwner()->getParentOp());
    return !llvm::is_contained(kernel.getSettled().value_or(ArrayRef<int32_t>()),
                               tensor.getArgNumber());
  };
  bool needs = false;
  op.walk([&](Operation *inner) {
    needs |= isa<CheckedOp, DrawTicketOp, PlanLoadOp, PlanLookupOp>(inner) ||
             (!isa<BoxesOp, ExtentOp, LoadableOp>(inner) &&
              llvm::any_of(inner->getOperands(), isUnsettled));
  });
  return needs;
}

void emit(Emitter &e, BlockOp op) {
  int64_t blocks = op->getParentOfType<KernelOp>() ? e.schedule.getBlocks() : 1;
  e.set(op.getId(), Value(Scalar(e.b, NVVM::BlockIdXOp::create(e.b, e.b.getI32Type())) / blocks));
  e.set(op.getCount(),
        Value(Scalar(e.b, NVVM::GridDimXOp::create(e.b, e.b.getI32Type())) / blocks));
}

void emit(Emitter &e, DrawTicketOp op) {
  ImplicitLocOpBuilder &b = e.b;
  bool isConsumers = runsIn(op, Role::Consumer);
  auto drawn = scf::IfOp::create(
      b,
      isConsumers ? (e.getLane() | e.getWarp()).equals(0)
                  : e.getLane().equals(0) & e.isFirstWarp(op),
      [&](OpBuilder &, Location) {
        Value ticket = LLVM::AtomicRMWOp::create(
            b, LLVM::AtomicBinOp::uinc_wrap, e.signature.getCounter(),
            e.getScalar(op.getTotal()) - 1, LLVM::AtomicOrdering::monotonic, "device");
        scf::YieldOp::create(b, ticket);
      },
      [&](OpBuilder &, Location) { scf::YieldOp::create(b, Value(constantI32(b, 0))); });
  e.set(op, isConsumers ? drawn.getResult(0) : e.emitFromFirstLane(drawn.getResult(0)));
}

/// The first barrier puts every consumer's stores before one thread's release, and the second puts
/// that thread's acquire before their loads.
void emit(Emitter &e, AtomicOp op) {
  ImplicitLocOpBuilder &b = e.b;
  e.signature.getUse(op.getTensor()).written = true;
  SmallVector<Scalar> indices =
      llvm::map_to_vector(op.getIndices(), [&](Value index) { return e.getScalar(index); });
  Scalar exists = emitInBounds(e, op.getTensor(), indices);
  Scratch scratch(e, op);
  emitRound(e, exists & (e.getLane() | e.getWarp()).equals(0), [&] {
    auto kind =
        op.getUpdate() == Update::Add ? LLVM::AtomicBinOp::add : LLVM::AtomicBinOp::uinc_wrap;
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acq_rel, "device");
    Value old =
        emitAtomic(e, kind, emitAddress(e, op.getTensor(), indices), e.getScalar(op.getAmount()));
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acq_rel, "device");
    LLVM::StoreOp::create(b, old, scratch.start);
  });
  Scalar old(b, e.emitFromFirstLane(LLVM::LoadOp::create(b, b.getI32Type(), scratch.start)));
  e.set(op, Value(select(exists, old, -1)));
}

void emit(Emitter &e, PlanSizeOp op) {
  FailureOr<HostExpression> size = toHostExpression(op.getWords());
  if (failed(size))
    return e.fail();
  size->steps.push_back({HostExpression::Op::constant, 4});
  size->steps.push_back({HostExpression::Op::multiply});
  e.signature.setPlanBytes(*size);
}

static Value emitPlanAddress(Emitter &e, Value index) {
  return e.advance(e.signature.getPlan(), e.getScalar(index) * 4);
}

void emit(Emitter &e, PlanLoadOp op) {
  e.set(op, LLVM::LoadOp::create(e.b, op.getType(), emitPlanAddress(e, op.getIndex())).getResult());
}

void emit(Emitter &e, PlanLookupOp op) {
  e.set(op, LLVM::LoadOp::create(e.b, op.getType(), emitPlanAddress(e, op.getIndex())).getResult());
}

void emit(Emitter &e, PlanSetOp op) {
  emitAtomic(e, LLVM::AtomicBinOp::_or, emitPlanAddress(e, op.getIndex()),
             e.getScalar(op.getWord()));
}

void emit(Emitter &e, PlanAddOp op) {
  emitAtomic(e, LLVM::AtomicBinOp::add, emitPlanAddress(e, op.getIndex()),
             e.getScalar(op.getWord()));
}

void emit(Emitter &e, PlanStoreOp op) {
  LLVM::StoreOp::create(e.b, e.getScalar(op.getWord()), emitPlanAddress(e, op.getIndex()));
}

} // namespace kiln::compiler
