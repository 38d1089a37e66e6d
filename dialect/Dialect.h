#pragma once

#include "dialect/Abilities.h"
#include "dialect/Digit.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <numeric>

#include "dialect/Dialect.h.inc"
#include "dialect/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/Types.h.inc"

namespace kiln::ir {

class KernelOp;
class MapOp;
class PlannerOp;

/// No extent, and so no position within a tensor, reaches this. The margin keeps a position
/// rounded up to a whole tile below 2^30, and the difference of two positions within 32 bits.
constexpr int64_t kMaxExtent = (int64_t{1} << 30) - 1024;

/// Marks a `kiln.lookup` outside any map whose indices differ among the lanes of a warp.
constexpr llvm::StringLiteral kVariesByLane = "kiln.varies_by_lane";

/// Whether `op` is inside a `kiln.warp_role` of this role.
bool runsIn(mlir::Operation *op, Role role);

/// Whether `op` is in a role that fills channels from global memory, or in one that reads tiles
/// from them.
bool mayLoad(mlir::Operation *op);
bool mayRead(mlir::Operation *op);
/// Whether `op` is in the consumers or the feeder.
bool mayMultiply(mlir::Operation *op);

/// The schedule of a kernel, or of the one around `op`.
ScheduleAttr getSchedule(mlir::Operation *op);

/// The tensor behind a view, or the tensor itself.
mlir::TypedValue<GlobalType> getViewed(mlir::Value tensor);
GlobalType getGatheredType(GlobalType tensor);

inline bool isFloat8(mlir::Type type) { return llvm::isa<mlir::Float8E4M3FNType>(type); }

/// Where a window starts, how large it is, and the stored tile that it would be by itself. A null
/// one is the whole tile.
inline Offset getFirst(WindowAttr window) { return window ? window.getFirst() : Offset(); }
inline Offset getSize(TileType tile, WindowAttr window) {
  return window ? window.getSize() : tile.getShape();
}
inline TileType getPart(TileType tile, WindowAttr window) {
  return tile.withShape(getSize(tile, window));
}

/// The op that defines a slot. For a slot that a loop carries, it is the op that defines the
/// initial one.
mlir::Operation *getSlotSource(mlir::Value slot);

/// The role that fills a channel's slots.
Role getFiller(mlir::Value channel);
bool isReadBy(mlir::Value channel, Role role);

constexpr Role kRoles[] = {Role::Producer,  Role::Copier, Role::Issuer,
                           Role::Corrector, Role::Feeder, Role::Consumer};

/// The type of a tile, or the vector of a softmax's state. Null for any other value.
inline TileType getTileType(mlir::Value value) {
  auto state = llvm::dyn_cast<SoftmaxType>(value.getType());
  return state ? state.getVector() : llvm::dyn_cast<TileType>(value.getType());
}
inline void setTileType(mlir::Value value, TileType tile) {
  value.setType(llvm::isa<SoftmaxType>(value.getType()) ? mlir::Type(SoftmaxType::get(tile))
                                                        : tile);
}

/// Null unless `value` is a tile in tensor memory.
inline TensorMemoryAttr getTensorMemory(mlir::Value value) {
  auto tile = llvm::dyn_cast<TileType>(value.getType());
  return tile ? tile.getTensorMemory() : nullptr;
}

} // namespace kiln::ir

#define GET_OP_CLASSES
#include "dialect/Ops.h.inc"
