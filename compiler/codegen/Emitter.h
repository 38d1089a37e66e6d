#pragma once

// Code generation turns the program of a block into the program of one thread. It rebuilds each
// function op by op, and every value becomes a list of values:
//
//   scalar             itself
//   register tile      the thread's registers in layout order, with 16-bit neighbours packed in i32
//   packed operand     likewise, in fours
//   pending tile       likewise
//   softmax state      the maximum of each of the thread's rows, then each row's partial sum
//   shared tile        a pointer to it and, for a slot, a pointer to its "full" barrier
//   tensor memory      only that barrier, since the type says where the tile is
//
// This class holds that mapping, and emits control flow. Each hardware concept has a file of
// `emit` overloads, declared in Lowerings.h. Those are sm90's; sm80 and sm100 replace some.

#include "compiler/codegen/Signature.h"
#include "compiler/support/Scalar.h"

#include <deque>

namespace kiln::compiler {

using Values = llvm::SmallVector<mlir::Value>;

using ElementFn = std::function<mlir::Value(size_t)>;

class Emitter {
public:
  Emitter(mlir::LLVM::LLVMFuncOp function, Signature &signature, ir::ScheduleAttr schedule);

  /// Emits every op but the terminator. Errors are reported at once and remembered.
  void emitBlock(mlir::Block &block);
  void fail() { hasFailed = true; }
  mlir::LogicalResult getStatus() const { return mlir::failure(hasFailed); }

  Values get(mlir::Value value);
  Scalar getScalar(mlir::Value value) { return {b, get(value).front()}; }
  void set(mlir::Value value, mlir::ValueRange lowered) { values[value] = lowered; }

  /// A register tile as one scalar per element, whatever its packing.
  Values getElements(mlir::Value tile);
  void setElements(mlir::Value tile, mlir::ValueRange elements);
  Values unpack(mlir::ValueRange words, mlir::Type element);
  mlir::Value emitVector(mlir::ValueRange elements);
  /// The members of an LLVM vector or struct.
  Values emitMembers(mlir::Value aggregate);

  /// Defers a tile: `element` emits its n-th element wherever a map asks for it. ptxas largely
  /// keeps the order that it is given, so this is what keeps such a tile from being live all at
  /// once.
  void defer(mlir::Value tile, ElementFn element) { deferred[tile] = std::move(element); }
  /// Gives the n-th element of any register tile.
  ElementFn getElementFn(mlir::Value tile);

  /// Gives a matrix of booleans as bits (see Bits.h), besides any other form that it has.
  void setBits(mlir::Value tile, mlir::ValueRange words) { bits[tile] = words; }
  /// Empty unless they were set.
  Values findBits(mlir::Value tile) const { return bits.lookup(tile); }

  /// The thread's place in its role. The warp's number is known to ptxas to be uniform.
  Scalar getLane() { return {b, lane}; }
  Scalar getWarp() { return {b, warp}; }
  /// Whether this is the first warp of the role that `op` is in.
  Scalar isFirstWarp(mlir::Operation *op);
  /// This block's number within its pair, or 0.
  Scalar getRank();
  /// The team (see RowSplit in Layout.h) that this warp works for in its role.
  Scalar getTeam() { return {b, team}; }
  void setTeam(Scalar number) { team = number; }

  /// The row and column of the first element that this thread, or its warp, holds.
  std::pair<Scalar, Scalar> getThreadOrigin(ir::DistributedAttr layout);
  Scalar getWarpRow(ir::DistributedAttr layout);
  Scalar getWarpColumn(ir::DistributedAttr layout);
  /// Whether this thread is the first of those that hold the same elements.
  Scalar holdsFirstCopy(ir::DistributedAttr layout);

  Scalar getExtent(mlir::Value tensor, int64_t dim);

  /// A pointer some bytes into the block's shared memory, or past another pointer.
  mlir::Value getShared(int64_t bytes);
  mlir::Value advance(mlir::Value pointer, Scalar::Operand bytes);
  mlir::Value toPointer(mlir::Value address, unsigned space);

  /// A 32-bit local variable that starts at zero. `getVariable` gives the same one for each use of
  /// `key` and `number`.
  mlir::Value createVariable();
  mlir::Value getVariable(mlir::Value key, int number);

  /// Runs `action` just after the innermost loop that is being emitted.
  void afterLoop(std::function<void()> action) { loopExits.push_back(std::move(action)); }

  /// Emits the oldest of `postponed`.
  void emitPostponed();

  void emitIf(mlir::Value condition, llvm::function_ref<void()> body);
  void emitIfElected(llvm::function_ref<void()> body);
  void emitSyncWarp();
  /// Waits for every thread of the block, and of its partner in a pair.
  void emitSyncBlocks();
  /// Ends a divergent branch. If one ran into the back edge of a loop, ptxas would treat the whole
  /// loop as divergent, and keep nothing of it in uniform registers.
  void emitReconverge() { emitSyncWarp(); }
  /// `value` from the lane whose number differs in the bits of `mask`.
  mlir::Value emitButterfly(mlir::Value value, int64_t mask);
  mlir::Value emitFromLaterLane(mlir::Value value, int64_t distance);
  mlir::Value emitFromLane(mlir::Value value, Scalar lane);
  mlir::Value emitFromFirstLane(mlir::Value value) {
    return emitFromLane(value, constantI32(b, 0));
  }
  Scalar emitAnyLane(mlir::Value condition);
  mlir::Value emitIntrinsic(llvm::StringRef name, mlir::Type result, mlir::ValueRange arguments);
  /// Inline PTX whose results are `outputs`. If `tied` is not empty, it holds their values on
  /// entry.
  Values emitAsm(llvm::StringRef text, mlir::TypeRange outputs, mlir::ValueRange tied,
                 mlir::ValueRange inputs);
  /// An empty asm that seems to rewrite these 32-bit registers, so that LLVM moves no arithmetic on
  /// them across this point.
  Values pin(mlir::ValueRange registers);
  /// Like `pin`, but for ptxas, which moves no instruction across this point.
  void emitSchedulingFence();

  mlir::ImplicitLocOpBuilder b;
  Signature &signature;
  const ir::ScheduleAttr schedule;
  const ir::Abilities abilities = schedule.getAbilities();
  /// Whether the code being emitted surely runs after the previous kernel has ended.
  bool hasWaited = !abilities.startsEarly;
  /// Code that an op has left for the MMAs that follow it to emit, one entry at each of their
  /// steps.
  std::deque<std::function<void()>> postponed;

private:
  void emitOp(mlir::Operation &op);
  void emitBranch(mlir::scf::IfOp op);
  void emitLoop(mlir::scf::WhileOp op);

  /// The warp's number in a layout, which runs on through the second block of a pair.
  Scalar getLayoutWarp();

  Values getAll(mlir::ValueRange originals);
  void setAll(mlir::ValueRange originals, mlir::ValueRange lowered);

  mlir::LLVM::LLVMFuncOp function;
  mlir::Value lane;
  mlir::Value warp;
  mlir::Value team;
  llvm::DenseMap<mlir::Value, Values> values;
  llvm::DenseMap<mlir::Value, ElementFn> deferred;
  llvm::DenseMap<mlir::Value, Values> bits;
  llvm::DenseMap<std::pair<mlir::Value, int>, mlir::Value> variables;
  std::vector<std::function<void()>> loopExits;
  bool hasFailed = false;
};

/// Whether each register holds two neighbouring elements of a row.
bool isPacked(ir::TileType tile);

/// LLVM has no 8-bit float, so an e4m3 is its bits.
mlir::Type getLoweredType(mlir::Type element);

/// Whether this lane or warp is the first of those that hold the same elements.
Scalar isFirstCopy(Scalar number, llvm::ArrayRef<ir::Digit> digits);

/// The name of the block's dynamic shared memory.
constexpr llvm::StringLiteral kSharedSymbol = "kiln_shared";

} // namespace kiln::compiler
