#pragma once

// How each op of the scheduled form is emitted, by the file that does it.

#include "compiler/codegen/Emitter.h"
#include "compiler/codegen/Real.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace kiln::compiler {

// ScalarMath.cpp: `arith`, `math`, rounding division, and NVVM ops that a planner already holds.
void emitScalarOp(Emitter &e, mlir::Operation &op);
mlir::Value emitExp2(Emitter &e, mlir::Value x);
/// exp2 without the special-function unit. Its relative error is under 1e-4, and `x` must be at
/// most 127.
mlir::Value emitPolynomialExp2(Emitter &e, mlir::Value x);
mlir::Value emitLog2(Emitter &e, mlir::Value x);

// Float8.cpp
/// Null unless `op` makes or widens an e4m3.
mlir::Value emitFloat8Op(Emitter &e, mlir::Operation &op);
/// Two e4m3 or two i8, in 16 bits.
mlir::Value emitBytePair(Emitter &e, mlir::Value low, mlir::Value high);
/// Without a conversion instruction: bytes 1 and 3 of `word`, each an e4m3, as a pair of f16.
mlir::Value emitOddBytesAsHalves(Emitter &e, Scalar word);

// GlobalMemory.cpp
void emit(Emitter &e, ir::ExtentOp op);
void emit(Emitter &e, ir::LoadableOp op);
void emit(Emitter &e, ir::LookupOp op);
void emit(Emitter &e, ir::ContainsOp op);
/// Waits for the stream's earlier kernels and their stores, and lets the next one set itself up.
void emitLaunchWait(Emitter &e);
/// Whether `op` touches memory that the previous kernel may touch. A loop or a branch leaves that
/// to its own ops.
bool needsPreviousKernel(mlir::Operation &op);
void emit(Emitter &e, ir::BlockOp op);
void emit(Emitter &e, ir::DrawTicketOp op);
void emit(Emitter &e, ir::AtomicOp op);
void emit(Emitter &e, ir::PlanSizeOp op);
void emit(Emitter &e, ir::PlanLoadOp op);
void emit(Emitter &e, ir::PlanLookupOp op);
void emit(Emitter &e, ir::PlanStoreOp op);
void emit(Emitter &e, ir::PlanSetOp op);
void emit(Emitter &e, ir::PlanAddOp op);
/// The address of an element, given the indices of the leading dimensions or of all of them.
mlir::Value emitAddress(Emitter &e, mlir::TypedValue<ir::GlobalType> tensor,
                        llvm::ArrayRef<Scalar> indices);
Scalar emitInBounds(Emitter &e, mlir::Value tensor, llvm::ArrayRef<Scalar> indices);
mlir::Value emitAtomic(Emitter &e, mlir::LLVM::AtomicBinOp kind, mlir::Value address,
                       mlir::Value value);

// Boxes.cpp
/// The row of its tensor that a `kiln.boxes` has at `row`, or -1. For any other `tensor`, `row`.
Scalar emitViewedRow(Emitter &e, mlir::Value tensor, Scalar row);
/// How many of a tile's `rows` lie in one box of a `kiln.boxes`. For any other `tensor`, all.
int64_t countRowsTogether(mlir::Value tensor, int64_t rows);
/// The axes of the tensor map that moves that many rows.
std::vector<BoxAxis> getBoxAxes(ir::BoxesOp view, int64_t rows);
/// That map's coordinates, given the view's indices. Both leave out the column.
Values emitBoxCoordinates(Emitter &e, ir::BoxesOp view, llvm::ArrayRef<Scalar> indices);

// Faults.cpp
void emit(Emitter &e, ir::CheckedOp op);
void emit(Emitter &e, ir::FindFirstOp op);

// DirectLoad.cpp
void emit(Emitter &e, ir::DirectLoadOp op);

// DirectStore.cpp
void emit(Emitter &e, ir::StoreOp op);
/// Whether each of its atomics adds four floats.
bool addsVectors(ir::StoreOp op);

// Scatter.cpp
void emit(Emitter &e, ir::ScatterOp op);

// RegisterTiles.cpp
void emit(Emitter &e, ir::MapOp op);
void emit(Emitter &e, ir::ColumnWindowOp op);
void emit(Emitter &e, ir::PrintOp op);
void emit(Emitter &e, ir::RescaleOp op);
void emit(Emitter &e, ir::ToScalarOp op);
/// Canonicalization makes these of branches that only choose between two tiles.
void emitTileSelect(Emitter &e, mlir::arith::SelectOp op);
/// Whether any lane of the warp has a factor other than 1.
Scalar emitAnyDiffersFromOne(Emitter &e, mlir::ValueRange factors);

// Moves.cpp
void emit(Emitter &e, ir::SliceOp op);
void emit(Emitter &e, ir::InsertOp op);
/// Whether the element at `offset` from this thread's first lies in `window`. A null one is the
/// tile.
Scalar emitIsWithin(Emitter &e, ir::DistributedAttr layout, ir::Offset offset,
                    ir::WindowAttr window);

// Permutations.cpp
void emit(Emitter &e, ir::PermuteColumnsOp op);
void emit(Emitter &e, ir::PackOp op);

// Reductions.cpp
void emit(Emitter &e, ir::ReduceOp op);
void emit(Emitter &e, ir::PrefixSumOp op);
/// This thread's elements of one row of a tile.
Values gatherRow(ir::TileType type, mlir::ValueRange elements, int64_t row);
/// This lane's part of that row's sum.
Real sumInLane(Emitter &e, ir::TileType type, mlir::ValueRange elements, int64_t row);
Real maximumInLane(Emitter &e, mlir::ValueRange row);
/// These two reduce over the lanes that share a row, which are those that hold copies of `vector`.
Real sumLanes(Emitter &e, Real part, ir::TileType vector);
Real findMaximum(Emitter &e, mlir::ValueRange row, ir::TileType vector);
/// Combines the `parts` of a column over the warps that hold each of its rows.
Values reduceColumnGroups(Emitter &e, mlir::Operation *op, ir::Reduction kind, const Values &parts,
                          ir::TileType column);

// Scratch.cpp
struct Scratch {
  Scratch(Emitter &e, mlir::Operation *op);

  mlir::Value start;
  int64_t bytes;
};
/// A barrier, which also orders the consumers' accesses to global memory.
void emitSyncConsumers(Emitter &e);
/// The threads for which `writes` holds fill scratch. All can read it after this, until the next
/// round.
void emitRound(Emitter &e, Scalar writes, llvm::function_ref<void()> write);
/// For each of the 32-bit `values`, what the same lane of each of the `peers` warps has in its
/// place. Lanes that differ only in digits of `lanes` that have no stride must hold the same
/// values.
llvm::SmallVector<Values> emitFromWarps(Emitter &e, mlir::Operation *op, mlir::ValueRange values,
                                        llvm::ArrayRef<ir::Digit> lanes,
                                        llvm::ArrayRef<Scalar> peers);

// Softmax.cpp
void emit(Emitter &e, ir::SoftmaxInitOp op);
void emit(Emitter &e, ir::SoftmaxStepOp op);
void emit(Emitter &e, ir::SoftmaxFinishOp op);

// SharedTiles.cpp
void emit(Emitter &e, ir::BufferOp op);
void emit(Emitter &e, ir::ReadOp op);
void emit(Emitter &e, ir::WriteOp op);
/// Copies the columns [first, first + count) of a matrix to the start of a swizzled tile.
/// `type` is the matrix's own, or another whose threads hold their elements in the same pattern.
void emitMatrixStore(Emitter &e, mlir::Value tile, ir::TileType type, int64_t first, int64_t count,
                     mlir::Value buffer);

/// The type of an element in memory, where a boolean is a byte, and the way back from that.
mlir::Type getStoredType(mlir::Type element);
mlir::Value emitFromStored(Emitter &e, mlir::Value stored, mlir::Type element);

/// The address in a swizzled tile of a run-time position plus a constant one. The constant row is a
/// multiple of 8, and the two columns share no bit within a panel.
mlir::Value emitSwizzledAddress(Emitter &e, mlir::Value base, ir::TileType tile, Scalar row,
                                Scalar column, ir::Offset offset);
/// ldmatrix: a word of each of `count` 8 x 8 matrices, whose rows the lanes' `address`es name.
Values emitMatrixLoad(Emitter &e, mlir::Value address, int64_t count, bool transposes);

// sm90/Channels.cpp
void emit(Emitter &e, ir::ChannelOp op);
void emit(Emitter &e, ir::AcquireOp op);
void emit(Emitter &e, ir::CommitOp op);
void emit(Emitter &e, ir::WaitOp op);
void emit(Emitter &e, ir::ReleaseOp op);
void emit(Emitter &e, ir::SendOp op);
void emit(Emitter &e, ir::ReceiveOp op);

// sm90/Tma.cpp
void emit(Emitter &e, ir::AsyncCopyOp op);
void emit(Emitter &e, ir::AsyncStoreOp op);
/// Fetches every tensor map at once, where each would otherwise miss at its first copy.
void emitMapPrefetches(Emitter &e);
/// Orders this thread's ordinary shared-memory accesses before TMA's and wgmma's later ones.
void emitProxyFence(Emitter &e);
/// Waits until TMA has read the buffers of this warp's stores.
void emitStoreDrain(Emitter &e);

// sm90/Wgmma.cpp
void emit(Emitter &e, ir::AsyncMmaOp op);
void emit(Emitter &e, ir::AwaitOp op);
/// The wait of `op` alone, which stays behind all that has been emitted.
void emitFencedWait(Emitter &e, ir::AwaitOp op);

// sm90/Roles.cpp
void emit(Emitter &e, ir::WarpRoleOp op);
void emit(Emitter &e, ir::TakeTurnOp op);
void emit(Emitter &e, ir::PassTurnOp op);

namespace sm80 {

// sm80/Channels.cpp
/// Emits an op that sm80 does in its own way, and says whether this is one.
bool emitOp(Emitter &e, mlir::Operation &op);

// sm80/CpAsync.cpp
/// The copiers of later GPUs use these too. The second waits until this thread's copies have
/// landed.
void emit(Emitter &e, ir::AsyncCopyOp op);
void emitCopyDrain(Emitter &e);

// sm80/MmaSync.cpp
void emit(Emitter &e, ir::MmaOp op);
/// Counts the steps of the MMAs that surely run after `op`, and before any other store or any
/// branch or loop with an MMA.
size_t countFollowingSteps(mlir::Operation *op);

} // namespace sm80

namespace sm100 {

// sm100/Channels.cpp
/// Emits an op that sm100 does in its own way, and says whether this is one.
bool emitOp(Emitter &e, mlir::Operation &op);

// sm100/TensorMemory.cpp
void emit(Emitter &e, ir::ReadOp op);
void emit(Emitter &e, ir::WriteOp op);
void emit(Emitter &e, ir::SwapOp op);
void emit(Emitter &e, ir::CorrectOp op);
/// Every warp runs these, before and after its role.
void emitAllocation(Emitter &e, ir::KernelOp kernel);
void emitDeallocation(Emitter &e, bool hasFirstWarp);

// sm100/Tcgen05.cpp
void emit(Emitter &e, ir::IssueOp op);
/// Arrives at a barrier once this warp's MMAs are done, and with `inBothBlocks` also at the same
/// barrier in the pair's other block.
void emitArriveAfterMmas(Emitter &e, mlir::Value barrier, bool inBothBlocks);
/// Orders tcgen05 operations before this thread's next arrival, or after its last wait.
void emitFenceBeforeSync(Emitter &e);
void emitFenceAfterSync(Emitter &e);
mlir::NVVM::CTAGroupKind getGroup(Emitter &e);

} // namespace sm100

} // namespace kiln::compiler
