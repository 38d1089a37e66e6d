#pragma once

// Declaring channels, and what they cost.

#include "dialect/Dialect.h"

namespace kiln::compiler {

constexpr int64_t kBarrierBytes = 8;

/// Declares a channel at the top of the kernel.
mlir::TypedValue<ir::ChannelType> declareChannel(ir::KernelOp kernel, ir::ChannelType type);

/// Emits `kiln.forward` over a channel of its own, if there is a producer.
llvm::SmallVector<mlir::Value> forwardToConsumers(mlir::ImplicitLocOpBuilder &b,
                                                  ir::KernelOp kernel, mlir::ValueRange values);

/// The slots, and a "full" and an "empty" barrier for each.
int64_t getChannelBytes(ir::ChannelType channel);

/// The bytes of shared memory that a block may use.
int64_t getSharedCapacity(ir::ScheduleAttr schedule);

/// The shared memory that is left beside the channels and buffers declared so far, scratch, and the
/// small channels that the work loop and the roles will need.
int64_t getSpareBytes(ir::KernelOp kernel);

} // namespace kiln::compiler
