#include "compiler/codegen/Rings.h"

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Only the parity of a round matters, so uses count modulo two rounds. A power of two can simply
/// wrap.
static bool wraps(int64_t depth) { return llvm::isPowerOf2_64(depth); }

static Value getCounter(Emitter &e, Channel channel, Side side) {
  return e.getVariable(channel, static_cast<int>(side));
}

static RingPlace locate(Scalar uses, int64_t depth) {
  Scalar parity = wraps(depth) ? uses / depth % 2 : (uses >= depth).toI32();
  return {wraps(depth) ? uses % depth : uses - parity * depth, parity};
}

RingPlace advanceRing(Emitter &e, Channel channel, Side side) {
  int64_t depth = channel.getType().getDepth();
  Value counter = getCounter(e, channel, side);
  Scalar uses(e.b, LLVM::LoadOp::create(e.b, e.b.getI32Type(), counter));
  LLVM::StoreOp::create(e.b, wraps(depth) ? uses + 1 : select(uses < 2 * depth - 1, uses + 1, 0),
                        counter);
  return locate(uses, depth);
}

RingPlace getEarlierPlace(Emitter &e, Channel channel, Side side, int64_t back) {
  int64_t depth = channel.getType().getDepth();
  Scalar uses(e.b, LLVM::LoadOp::create(e.b, e.b.getI32Type(), getCounter(e, channel, side)));
  return locate(wraps(depth) ? uses - back : select(uses >= back, uses, uses + 2 * depth) - back,
                depth);
}

Value getSlotData(Emitter &e, Channel channel, Scalar index) {
  auto start = static_cast<int64_t>(channel.getDefiningOp<ChannelOp>().getSlots().value_or(0));
  return e.advance(e.getShared(start), index * getSharedBytes(channel.getType().getSlot()));
}

void emitMessageStore(Emitter &e, SendOp op, Value data) {
  for (auto [index, value] : llvm::enumerate(op.getValues()))
    LLVM::StoreOp::create(e.b, e.getScalar(value).toI32(), e.advance(data, 4 * index));
}

void emitMessageLoad(Emitter &e, ReceiveOp op, Value data) {
  for (auto [index, value] : llvm::enumerate(op.getValues())) {
    Type type = value.getType().isF32() ? value.getType() : e.b.getI32Type();
    Value loaded = LLVM::LoadOp::create(e.b, type, e.advance(data, 4 * index));
    // These scalars decide loops, which without the shuffle ptxas would treat as divergent.
    e.set(value, emitFromStored(e, e.emitFromFirstLane(loaded), value.getType()));
  }
}

} // namespace kiln::compiler
