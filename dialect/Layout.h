#pragma once

// Where a tile's elements are.
//
// A distributed layout reads a register, lane and warp number as mixed-radix numbers, least
// significant digit first. Every digit has a stride in the tile, and the element held is the sum
// of digit x stride. The wgmma accumulator of 64 x 24 elements is:
//
//   number     digit    extent   stride (row, column)
//   register   r % 2       2     (0, 1)     neighbours in a row
//              r / 2 % 2   2     (8, 0)     the thread's two rows
//              r / 4       3     (0, 8)     blocks of eight columns
//   lane       l % 4       4     (0, 2)
//              l / 4       8     (1, 0)
//   warp       w           4     (16, 0)
//
// So register 7 (digits 1, 1, 1) of lane 6 (2, 1) in warp 2 holds row 8 + 1 + 32 and column
// 1 + 8 + 4. Extents need not be powers of two, which is what 128 x 176 and 192 x 128 tiles need.
// A zero stride means that threads hold copies: the four lanes of a row share its maximum.
//
// Because a register's part of the sum is a compile-time constant, code generation computes one
// run-time offset per thread and unrolls over the registers.

#include "dialect/Dialect.h"

namespace kiln::ir {

constexpr int64_t kWarpSize = 32;
constexpr int64_t kWarpgroupWarps = 4;
constexpr int64_t kWarpgroupSize = kWarpSize * kWarpgroupWarps;

constexpr int64_t roundUp(int64_t number, int64_t unit) {
  return (number + unit - 1) / unit * unit;
}

/// The rows and the depth in bytes of one wgmma, and the step and the limit of its columns.
constexpr int64_t kMmaRows = 64;
constexpr int64_t kMmaDepthBytes = 32;
constexpr int64_t kMmaColumnStep = 8;
constexpr int64_t kMmaMaxColumns = 256;

/// The columns that one ldmatrix loads.
constexpr int64_t kColumnGroup = 16;

/// The rows of a matrix that one warp holds together.
constexpr int64_t kWarpRows = kMmaRows / kWarpgroupWarps;

/// Tensor memory is this many rows of 32-bit columns. A warp reaches only its quarter of the rows.
constexpr int64_t kTensorMemoryLanes = 128;
constexpr int64_t kTensorMemoryColumns = 512;
/// Each team needs an issuer warp beside the producer's.
constexpr int64_t kMaxTeams = kWarpgroupWarps - 1;

/// The width of a swizzled tile's panels.
constexpr int64_t kPanelBytes = 128;
/// The unit of the swizzle, and of where in a row TMA can start.
constexpr int64_t kChunkBytes = 16;
/// The columns that a warp covers at once in the chunk layout.
constexpr int64_t kChunkColumnStep = kWarpSize / kWarpRows * kChunkBytes;
/// The most rows that one TMA copy moves.
constexpr int64_t kMaxBoxRows = 256;

/// How a tile's rows are dealt out: evenly to blocks, then to teams, and within a team in pieces of
/// one MMA each. A *team* is the warpgroups that share each MMA: one, or on sm100 perhaps two. Warp
/// w of a warpgroup gets rows from the w-th quarter of a piece. With `sharers`, that many warps
/// hold each row instead, and take groups of columns in turn. With `columnGroups`, so many sets of
/// teams each take an equal run of the columns.
struct RowSplit {
  int64_t teams = 1;
  int64_t teamWarpgroups = 1;
  int64_t mmaRows = kMmaRows;
  int64_t blocks = 1;
  int64_t sharers = 1;
  int64_t columnGroups = 1;
  bool operator==(const RowSplit &) const = default;

  /// Every matrix has a multiple of this many rows, and of this many columns.
  int64_t getUnit() const { return blocks * teams * mmaRows / sharers; }
  int64_t getColumnUnit() const {
    return sharers * columnGroups == 1 ? kMmaColumnStep : sharers * columnGroups * kColumnGroup;
  }
};

/// The layout of MMA results. Packed in pairs, a 16-bit tile in this layout is also an MMA's left
/// operand. With one row or one column it is the layout of a vector that broadcasts against such a
/// tile.
DistributedAttr getAccumulatorLayout(mlir::MLIRContext *context, int64_t rows, int64_t columns,
                                     RowSplit split);

/// An MMA's 8-bit left operand, in which a lane holds four neighbours in a row.
DistributedAttr getByteOperandLayout(mlir::MLIRContext *context, int64_t rows, int64_t columns,
                                     RowSplit split);

/// A lane holds runs of kChunkBytes neighbours in a row, so that it reads a run of bytes, and
/// writes half of a widened one, in one instruction. No op but a map, a read and a write takes it.
DistributedAttr getChunkLayout(mlir::MLIRContext *context, int64_t rows, int64_t columns,
                               RowSplit split);
bool isChunkLayout(DistributedAttr layout);

/// The same rows as in `layout`, an accumulator's, with all the columns in each warp that has any.
DistributedAttr getWholeRowLayout(DistributedAttr layout, int64_t columns);

/// Each thread of `warps` holds whole rows.
DistributedAttr getWholeRowLayout(mlir::MLIRContext *context, int64_t rows, int64_t columns,
                                  int64_t warps);

/// A row vector dealt round the lanes of as many of `warps` as get equal shares.
DistributedAttr getVectorLayout(mlir::MLIRContext *context, int64_t columns, int64_t warps);

/// The layout that a `rows` x `columns` tile needs to broadcast against one in `layout` without
/// moving between threads.
DistributedAttr projectLayout(DistributedAttr layout, int64_t rows, int64_t columns);

/// The element of `vector` that broadcasts to `offset`.
inline Offset projectOffset(Offset offset, TileType vector) {
  return {vector.getRows() == 1 ? 0 : offset.row, vector.getColumns() == 1 ? 0 : offset.column};
}

/// The slot of a channel that carries `count` scalars, a word each.
TileType getMessageType(mlir::MLIRContext *context, int64_t count);

/// How many values the digits count through.
int64_t countValues(llvm::ArrayRef<Digit> digits);

/// The member of an Offset that runs along an axis.
constexpr int64_t Offset::*getCoordinate(Axis axis) {
  return axis == Axis::Row ? &Offset::row : &Offset::column;
}

/// Whether different warps hold different rows, or columns.
bool splitsWarps(DistributedAttr layout, Axis axis);

/// What each value that the digits count through adds to a position.
llvm::SmallVector<Offset> listOffsets(llvm::ArrayRef<Digit> digits);

/// How far from the tile's start any thread's first element is, at most.
Offset getLastOrigin(DistributedAttr layout);

/// Each register's offset from its thread's first element.
llvm::SmallVector<Offset> getRegisterOffsets(DistributedAttr layout);

/// Bytes per element in shared and global memory.
int64_t getElementBytes(mlir::Type element);

/// Whether the element is an e4m3 or an i8.
inline bool isByte(mlir::Type element) { return element.getIntOrFloatBitWidth() == 8; }

/// Whether it is an f16 or a bf16. The tensor cores transpose only those, and only those are their
/// left operand in the layout of their result.
inline bool isHalf(mlir::Type element) { return element.getIntOrFloatBitWidth() == 16; }

/// What one block holds of a shared tile: all of it, unless it is halved.
TileType getLocalTile(TileType tile);

/// How many instructions, each kMmaDepthBytes deep, an MMA's sum takes.
int64_t countMmaSteps(TileType lhs, bool isTransposed);

/// The columns that a tcgen05 MMA writes. Its instruction may need more than its operand has.
int64_t getMmaColumns(TileType rhs, bool isTransposed);

/// The columns of one panel of a swizzled tile, its panels, and the bytes that any tile takes of a
/// block's shared memory.
int64_t getPanelColumns(TileType tile);
int64_t countPanels(TileType tile);
int64_t getSharedBytes(TileType tile);

} // namespace kiln::ir
