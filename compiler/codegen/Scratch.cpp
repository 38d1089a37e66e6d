// Moving values between the consumers' warps, through the kernel's scratch (see support/Scratch.h).

#include "compiler/support/Scratch.h"
#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// The named barriers below this are the block's, and those at which the consumers take turns.
constexpr int64_t kConsumerBarrier = 8;

Scratch::Scratch(Emitter &e, Operation *op)
    : start(e.getShared(op->getParentOfType<KernelOp>().getScratchOffsetAttr().getInt())),
      bytes(op->getParentOfType<KernelOp>().getScratchBytesAttr().getInt()) {}

void emitSyncConsumers(Emitter &e) {
  NVVM::BarrierOp::create(e.b, Type(), constantI32(e.b, kConsumerBarrier),
                          constantI32(e.b, e.schedule.getConsumers() * kWarpgroupSize),
                          /*reductionOp=*/nullptr, /*reductionPredicate=*/Value());
}

void emitRound(Emitter &e, Scalar writes, function_ref<void()> write) {
  emitSyncConsumers(e);
  e.emitIf(writes, write);
  emitSyncConsumers(e);
}

SmallVector<Values> emitFromWarps(Emitter &e, Operation *op, ValueRange values,
                                  ArrayRef<Digit> lanes, ArrayRef<Scalar> peers) {
  // Each value has a word for each warp and each distinct lane.
  Scalar lane = constantI32(e.b, 0);
  int64_t warpBytes = kWordBytes;
  for (Scalar rest = e.getLane(); const Digit &digit : lanes) {
    if (digit.stride != Offset{})
      lane = lane + rest % digit.extent * std::exchange(warpBytes, warpBytes * digit.extent);
    rest = rest / digit.extent;
  }
  int64_t valueBytes = e.schedule.getConsumers() * kWarpgroupWarps * warpBytes;
  Scratch scratch(e, op);
  auto locate = [&](Scalar warp, size_t index) {
    return e.advance(e.advance(scratch.start, warp * warpBytes + lane), index * valueBytes);
  };

  SmallVector<Values> received;
  while (received.size() < values.size()) {
    ValueRange round = values.drop_front(received.size()).take_front(scratch.bytes / valueBytes);
    emitRound(e, isFirstCopy(e.getLane(), lanes), [&] {
      for (auto [index, value] : llvm::enumerate(round))
        LLVM::StoreOp::create(e.b, value, locate(e.getWarp(), index));
    });
    for (auto [index, value] : llvm::enumerate(round))
      received.push_back(llvm::map_to_vector(peers, [&](Scalar peer) -> Value {
        return LLVM::LoadOp::create(e.b, value.getType(), locate(peer, index));
      }));
  }
  return received;
}

} // namespace kiln::compiler
