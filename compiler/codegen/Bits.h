#pragma once

// A matrix of booleans as words, in which bit n of a row stands for the thread's n-th column. Each
// row starts a word. Logic on words serves 32 elements at once, and ptxas turns a word back into
// predicates seven at a time.

#include "compiler/codegen/Emitter.h"

#include "llvm/ADT/MapVector.h"

namespace kiln::compiler {

struct Register {
  size_t index;
  ir::Offset offset;
  /// How many of the thread's registers come before it in its row.
  int64_t place;
};

llvm::SmallVector<Register> listRegistersByRow(ir::DistributedAttr layout);

constexpr int64_t kWordElements = 32;

size_t countWords(ir::TileType tile);

/// Gives `tile` these words, from which each map takes its elements where it uses them.
void deferBits(Emitter &e, mlir::Value tile, mlir::ValueRange words);

/// The words of any matrix of booleans.
Values getBits(Emitter &e, mlir::Value tile);

/// Gathers the booleans that a map gives into words, as the map's elements are emitted. What is the
/// same for many columns, and what is in words already, is combined as words.
class BitSlicer {
public:
  BitSlicer(Emitter &e, ir::MapOp map);

  /// Call this right after emitting each register's element, so that no predicate lives long.
  void add(size_t index);
  Values finish() { return emitWords(map.getElement()); }

private:
  /// Booleans that are computed for each element and packed together.
  struct Leaf {
    Values parts;
    /// For each register, its word and the bits that it decides, which may be none.
    llvm::SmallVector<std::pair<size_t, uint32_t>> bits;
    Values words;
  };

  bool isLogic(mlir::Value value);
  Values findInputBits(mlir::Value value);
  uint64_t getColumnBits(mlir::Value value);
  bool hasCheapPart(mlir::Value value);
  void listOperands(mlir::Operation *root, Values &operands);
  void findLeaves(mlir::Value value);
  mlir::Value combine(mlir::Value logic, mlir::Value lhs, mlir::Value rhs);
  Values emitWords(mlir::Value value);

  Emitter &e;
  ir::MapOp map;
  ir::DistributedAttr layout;
  llvm::DenseMap<mlir::Value, bool> cheap;
  /// For each value that is found as words, its operands that are too, and a leaf of the others.
  llvm::DenseMap<mlir::Value, Values> sliced;
  llvm::MapVector<mlir::Value, Leaf> leaves;
  llvm::DenseMap<mlir::Value, Values> known;
};

} // namespace kiln::compiler
