#include "compiler/support/SharedMemory.h"

#include "compiler/support/Roles.h"
#include "compiler/support/Scratch.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Deep enough that the producer always runs out of tile slots before it runs out of slots for
/// messages.
constexpr int64_t kMessageDepth = 4;
constexpr int64_t kMessageReserve = 256;
/// The barriers of tensor memory's channels, and the factors that go to the correctors.
constexpr int64_t kLoanReserve = 768;
constexpr int64_t kFactorReserve = 4096;
/// A feeder spares the consumers their scratch, and passes them a few columns instead.
constexpr int64_t kFeederReserve = 1472;

TypedValue<ChannelType> declareChannel(KernelOp kernel, ChannelType type) {
  Block *body = kernel.getBody();
  ImplicitLocOpBuilder b(kernel.getLoc(), body, llvm::find_if_not(*body, llvm::IsaPred<ChannelOp>));
  return ChannelOp::create(b, type, /*slots=*/nullptr, /*barriers=*/nullptr);
}

SmallVector<Value> forwardToConsumers(ImplicitLocOpBuilder &b, KernelOp kernel, ValueRange values) {
  if (!kernel.getSchedule().hasProducer())
    return values;
  auto type = ChannelType::get(kMessageDepth, getMessageType(b.getContext(), std::ssize(values)));
  return ForwardOp::create(b, values.getTypes(), values, declareChannel(kernel, type)).getResults();
}

int64_t getChannelBytes(ChannelType channel) {
  return channel.getDepth() * (getSharedBytes(channel.getSlot()) + 2 * kBarrierBytes);
}

int64_t getSharedCapacity(ScheduleAttr schedule) {
  // The driver keeps this much for each block, and a multiprocessor has just enough for the
  // largest.
  constexpr int64_t reserved = 1024;
  return (getTarget(schedule).shared_bytes + reserved) / schedule.getResidentBlocks() - reserved;
}

int64_t getSpareBytes(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  int64_t bytes = kMessageReserve;
  if (mayNeedScratch(kernel))
    bytes += schedule.wantsFeeder() ? kFeederReserve : kSureScratchBytes;
  kernel.walk([&](Operation *op) {
    if (isa<ToScalarOp, AtomicOp>(op))
      bytes += kMessageReserve;
  });
  if (schedule.hasTensorMemory())
    bytes += kLoanReserve + schedule.getCorrection() * kFactorReserve;
  for (auto other : kernel.getOps<ChannelOp>())
    bytes += getChannelBytes(other.getType());
  for (auto buffer : kernel.getOps<BufferOp>())
    bytes += getSharedBytes(buffer.getType());
  return getSharedCapacity(schedule) - bytes;
}

} // namespace kiln::compiler
