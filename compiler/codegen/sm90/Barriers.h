#pragma once

// Channels as rings of mbarriers. Each slot has a "full" barrier, on which each warp that fills it
// arrives and TMA counts bytes, and an "empty" one, on which each warp that reads it arrives once.
//
// `kiln.wait` waits for the slot to fill in this round. `kiln.acquire` waits for it to empty from
// the round before, which on a fresh barrier returns at once.

#include "compiler/codegen/Rings.h"

namespace kiln::compiler {

struct Slot {
  mlir::Value data;
  mlir::Value full;
};

Slot getSlot(Emitter &e, mlir::Value slot);
Slot getSlot(Emitter &e, Channel channel, Scalar index);
mlir::Value getEmptyBarrier(Emitter &e, Slot slot, Channel channel);

/// How many arrivals a role other than the issuer makes at one of a channel's barriers: one for
/// each warp, but where the copiers fill it, one for each lane.
int64_t countArrivals(ir::ChannelOp op, ir::Role role);

/// Gives all of a channel's barriers their counts of arrivals.
void emitBarrierInit(Emitter &e, ir::ChannelOp op, Scalar full, Scalar empty);

/// Waits for the end of a barrier's latest phase of this parity.
void emitBarrierWait(Emitter &e, mlir::Value barrier, Scalar parity);

/// Takes one side's next slot of `channel`, once the other side has finished with it.
Slot emitNextSlot(Emitter &e, Channel channel, Side side);

/// One lane arrives for the warp, after every lane's ordinary accesses to the slot.
void emitWarpArrive(Emitter &e, mlir::Value barrier);

/// One lane arrives, and has the phase wait for this many bytes of TMA's as well.
void emitExpectBytes(Emitter &e, mlir::Value barrier, int64_t bytes);

/// The same place in the first block of a pair.
mlir::Value getInLeader(Emitter &e, mlir::Value pointer);

} // namespace kiln::compiler
