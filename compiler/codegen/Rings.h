#pragma once

// Every thread counts its own uses of each side of a channel. Use n takes slot n % depth in round
// n / depth.

#include "compiler/codegen/Emitter.h"

namespace kiln::compiler {

using Channel = mlir::TypedValue<ir::ChannelType>;

enum class Side { Fill, Read };

struct RingPlace {
  Scalar index;
  /// The parity of the round, n / depth.
  Scalar parity;
};

/// Returns the place of one side's next use, and counts that use.
RingPlace advanceRing(Emitter &e, Channel channel, Side side);
/// The place of the use that came `back` uses before the next, where `back` is at most the depth.
/// The round before the first counts as odd.
RingPlace getEarlierPlace(Emitter &e, Channel channel, Side side, int64_t back);

mlir::Value getSlotData(Emitter &e, Channel channel, Scalar index);

/// The channel of a slot that was acquired or waited for.
inline Channel getChannel(mlir::Value slot) {
  return llvm::cast<Channel>(ir::getSlotSource(slot)->getOperand(0));
}

/// A message's scalars, a word each. One thread writes them, and a whole warp reads.
void emitMessageStore(Emitter &e, ir::SendOp op, mlir::Value data);
void emitMessageLoad(Emitter &e, ir::ReceiveOp op, mlir::Value data);

} // namespace kiln::compiler
