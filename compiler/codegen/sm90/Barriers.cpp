#include "compiler/codegen/sm90/Barriers.h"

#include "compiler/support/Roles.h"
#include "compiler/support/SharedMemory.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static int64_t countSets(ChannelOp op) {
  return isPerTeam(op.getType()) ? countTeams(op.getParentOp()) : 1;
}

Slot getSlot(Emitter &e, Value slot) {
  Values lowered = e.get(slot);
  return {lowered[0], lowered[1]};
}

Slot getSlot(Emitter &e, Channel channel, Scalar index) {
  auto op = channel.getDefiningOp<ChannelOp>();
  Value data = getSlotData(e, channel, index);
  if (countSets(op) > 1)
    index = index + e.getTeam() * (2 * channel.getType().getDepth());
  return {data,
          e.advance(e.getShared(static_cast<int64_t>(*op.getBarriers())), index * kBarrierBytes)};
}

Value getEmptyBarrier(Emitter &e, Slot slot, Channel channel) {
  return e.advance(slot.full, channel.getType().getDepth() * kBarrierBytes);
}

int64_t countArrivals(ChannelOp op, Role role) {
  if (role == Role::Producer)
    return 1;
  if (role == Role::Feeder)
    return kWarpgroupWarps;
  if (role == Role::Copier)
    return countCopiers(op.getParentOp()) * (isFilledByLanes(op) ? kWarpSize : 1);
  return getSchedule(op).getConsumers() * kWarpgroupWarps / countSets(op);
}

void emitBarrierInit(Emitter &e, ChannelOp op, Scalar full, Scalar empty) {
  int64_t depth = op.getType().getDepth();
  e.emitIf(e.getWarp().equals(0), [&] {
    e.emitIfElected([&] {
      for (int64_t index = 0; index < countSets(op) * 2 * depth; ++index)
        NVVM::MBarrierInitOp::create(
            e.b, e.getShared(static_cast<int64_t>(*op.getBarriers()) + index * kBarrierBytes),
            index / depth % 2 == 0 ? full : empty, /*predicate=*/Value());
    });
  });
}

void emitBarrierWait(Emitter &e, Value barrier, Scalar parity) {
  ImplicitLocOpBuilder &b = e.b;
  auto scope = e.schedule.getBlocks() > 1 ? NVVM::MemScopeKind::CLUSTER : NVVM::MemScopeKind::CTA;
  scf::WhileOp::create(
      b, TypeRange(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Scalar done(b, NVVM::MBarrierTryWaitOp::create(b, b.getI1Type(), barrier, parity,
                                                       /*ticks=*/Value(), scope));
        scf::ConditionOp::create(b, !done, ValueRange());
      },
      [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(b); });
}

Slot emitNextSlot(Emitter &e, Channel channel, Side side) {
  auto [index, parity] = advanceRing(e, channel, side);
  Slot slot = getSlot(e, channel, index);
  if (side == Side::Read)
    emitBarrierWait(e, slot.full, parity);
  else
    emitBarrierWait(e, getEmptyBarrier(e, slot, channel), parity ^ 1);
  return slot;
}

void emitWarpArrive(Emitter &e, Value barrier) {
  bool isRemote = cast<LLVM::LLVMPointerType>(barrier.getType()).getAddressSpace() == kClusterSpace;
  e.emitSyncWarp();
  e.emitIfElected([&] {
    NVVM::MBarrierArriveOp::create(e.b, Type(), barrier, /*count=*/Value(),
                                   isRemote ? NVVM::MemScopeKind::CLUSTER
                                            : NVVM::MemScopeKind::CTA);
  });
}

void emitExpectBytes(Emitter &e, Value barrier, int64_t bytes) {
  e.emitIfElected([&] {
    NVVM::MBarrierArriveExpectTxOp::create(e.b, Type(), barrier, constantI32(e.b, bytes),
                                           NVVM::MemScopeKind::CTA, /*relaxed=*/false,
                                           /*predicate=*/Value());
  });
}

Value getInLeader(Emitter &e, Value pointer) {
  return NVVM::MapaOp::create(e.b, LLVM::LLVMPointerType::get(e.b.getContext(), kClusterSpace),
                              pointer, constantI32(e.b, 0));
}

} // namespace kiln::compiler
