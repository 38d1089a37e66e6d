#include "dialect/Layout.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;

namespace kiln::ir {

/// Completes a layout whose `registers` and `lanes` cover the rows of one warp in one MMA.
static DistributedAttr dealRows(MLIRContext *context, int64_t rows, int64_t columns, RowSplit split,
                                SmallVector<Digit> registers, ArrayRef<Digit> lanes) {
  int64_t pieces = llvm::divideCeilSigned(rows, split.getUnit());
  int64_t quarter = split.mmaRows / kWarpgroupWarps;
  int64_t teamRows = pieces * split.mmaRows;
  registers.push_back({quarter / kWarpRows / split.teamWarpgroups, {kWarpRows, 0}});
  registers.push_back({pieces, {split.mmaRows, 0}});
  Digit warps[] = {{kWarpgroupWarps, {quarter, 0}},
                   {split.teamWarpgroups, {kWarpRows, 0}},
                   {split.teams * split.blocks, {teamRows, 0}},
                   {split.columnGroups, {0, columns / split.columnGroups}}};
  return projectLayout(DistributedAttr::get(context, registers, lanes, warps), rows, columns);
}

DistributedAttr getAccumulatorLayout(MLIRContext *context, int64_t rows, int64_t columns,
                                     RowSplit split) {
  int64_t unit = split.sharers == 1 ? kMmaColumnStep : split.getColumnUnit();
  SmallVector<Digit> registers{
      {2, {0, 1}},
      {2, {8, 0}},
      {unit / split.sharers / kMmaColumnStep, {0, kMmaColumnStep}},
      {llvm::divideCeilSigned(columns, unit * split.columnGroups), {0, unit}}};
  Digit lanes[] = {{4, {0, 2}}, {8, {1, 0}}};
  if (split.sharers == 1)
    return dealRows(context, rows, columns, split, registers, lanes);

  registers.push_back({llvm::divideCeilSigned(rows, split.getUnit()), {split.getUnit(), 0}});
  Digit warps[] = {{split.getUnit() / kWarpRows, {kWarpRows, 0}},
                   {split.sharers, {0, kColumnGroup}}};
  return projectLayout(DistributedAttr::get(context, registers, lanes, warps), rows, columns);
}

DistributedAttr getByteOperandLayout(MLIRContext *context, int64_t rows, int64_t columns,
                                     RowSplit split) {
  return dealRows(context, rows, columns, split,
                  {{4, {0, 1}}, {2, {8, 0}}, {columns / 16, {0, 16}}}, {{4, {0, 4}}, {8, {1, 0}}});
}

/// The run starts with a pair, so that 16-bit neighbours share a register as in an accumulator.
constexpr Digit kChunkDigits[] = {{2, {0, 1}}, {kChunkBytes / 2, {0, 2}}};

DistributedAttr getChunkLayout(MLIRContext *context, int64_t rows, int64_t columns,
                               RowSplit split) {
  SmallVector<Digit> registers(std::begin(kChunkDigits), std::end(kChunkDigits));
  registers.push_back({columns / split.columnGroups / kChunkColumnStep, {0, kChunkColumnStep}});
  // Lanes that use the banks together are in eight rows, which the swizzle keeps apart.
  return dealRows(context, rows, columns, split, registers,
                  {{kWarpRows, {1, 0}}, {kWarpSize / kWarpRows, {0, kChunkBytes}}});
}

bool isChunkLayout(DistributedAttr layout) {
  return layout.getRegisters().take_front(2) == ArrayRef<Digit>(kChunkDigits);
}

DistributedAttr getWholeRowLayout(DistributedAttr layout, int64_t columns) {
  DistributedAttr column = projectLayout(layout, ShapedType::kDynamic, 1);
  SmallVector<Digit> registers{{2, {0, 1}}, {columns / kMmaColumnStep, {0, kMmaColumnStep}}};
  llvm::append_range(registers, column.getRegisters());
  return DistributedAttr::get(layout.getContext(), registers, layout.getLanes(), column.getWarps());
}

DistributedAttr getWholeRowLayout(MLIRContext *context, int64_t rows, int64_t columns,
                                  int64_t warps) {
  int64_t threads = warps * kWarpSize;
  Digit registers[] = {{columns, {0, 1}}, {llvm::divideCeilSigned(rows, threads), {threads, 0}}};
  Digit lanes{kWarpSize, {1, 0}};
  Digit spread{warps, {kWarpSize, 0}};
  return projectLayout(DistributedAttr::get(context, registers, lanes, spread), rows, columns);
}

DistributedAttr getVectorLayout(MLIRContext *context, int64_t columns, int64_t warps) {
  int64_t shares = llvm::divideCeilSigned(columns, kWarpSize);
  int64_t used = std::gcd(shares, warps);
  Digit registers{shares / used, {0, used * kWarpSize}};
  Digit lanes{kWarpSize, {0, 1}};
  Digit spread[] = {{used, {0, kWarpSize}}, {warps / used, {}}};
  return projectLayout(DistributedAttr::get(context, registers, lanes, spread), 1, columns);
}

DistributedAttr projectLayout(DistributedAttr layout, int64_t rows, int64_t columns) {
  auto project = [&](ArrayRef<Digit> digits, bool keepCopies) {
    SmallVector<Digit> projected;
    for (Digit digit : digits) {
      if (rows == 1)
        digit.stride.row = 0;
      if (columns == 1)
        digit.stride.column = 0;
      if (digit.extent > 1 && (keepCopies || digit.stride != Offset{}))
        projected.push_back(digit);
    }
    return projected;
  };
  // Threads exist whether or not they hold distinct elements; spare registers need not.
  return DistributedAttr::get(layout.getContext(), project(layout.getRegisters(), false),
                              project(layout.getLanes(), true), project(layout.getWarps(), true));
}

TileType getMessageType(MLIRContext *context, int64_t count) {
  return TileType::get(1, count, IntegerType::get(context, 32), SharedAttr::get(context, 0));
}

int64_t countValues(ArrayRef<Digit> digits) {
  int64_t count = 1;
  for (const Digit &digit : digits)
    count *= digit.extent;
  return count;
}

bool splitsWarps(DistributedAttr layout, Axis axis) {
  return llvm::any_of(layout.getWarps(),
                      [&](const Digit &digit) { return digit.stride.*getCoordinate(axis) != 0; });
}

SmallVector<Offset> listOffsets(ArrayRef<Digit> digits) {
  SmallVector<Offset> offsets(countValues(digits));
  for (auto [index, offset] : llvm::enumerate(offsets)) {
    auto rest = static_cast<int64_t>(index);
    for (const Digit &digit : digits) {
      offset.row += rest % digit.extent * digit.stride.row;
      offset.column += rest % digit.extent * digit.stride.column;
      rest /= digit.extent;
    }
  }
  return offsets;
}

Offset getLastOrigin(DistributedAttr layout) {
  return listOffsets(layout.getLanes()).back() + listOffsets(layout.getWarps()).back();
}

SmallVector<Offset> getRegisterOffsets(DistributedAttr layout) {
  return listOffsets(layout.getRegisters());
}

int64_t getElementBytes(Type element) {
  return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}

TileType getLocalTile(TileType tile) {
  auto layout = cast<SharedAttr>(tile.getLayout());
  Halved halved = layout.getHalved();
  return TileType::get(
      tile.getRows() / (halved == Halved::Rows ? 2 : 1),
      halved == Halved::Columns ? getMmaColumns(tile, false) / 2 : tile.getColumns(),
      tile.getElementType(), SharedAttr::get(tile.getContext(), layout.getSwizzle()));
}

int64_t countMmaSteps(TileType lhs, bool isTransposed) {
  return (isTransposed ? lhs.getRows() : lhs.getColumns()) * getElementBytes(lhs.getElementType()) /
         kMmaDepthBytes;
}

int64_t getMmaColumns(TileType rhs, bool isTransposed) {
  int64_t step = cast<SharedAttr>(rhs.getLayout()).getHalved() == Halved::None ? 16 : 32;
  return isTransposed ? rhs.getRows() : llvm::divideCeilSigned(rhs.getColumns(), step) * step;
}

int64_t getPanelColumns(TileType tile) {
  return kPanelBytes / getElementBytes(tile.getElementType());
}

int64_t countPanels(TileType tile) {
  return llvm::divideCeilSigned(tile.getColumns(), getPanelColumns(tile));
}

int64_t getSharedBytes(TileType tile) {
  if (!tile.isShared())
    return 0;
  tile = getLocalTile(tile);
  if (tile.isSwizzled())
    return countPanels(tile) * tile.getRows() * kPanelBytes;
  int64_t bytes = tile.getRows() * tile.getColumns() * getElementBytes(tile.getElementType());
  return llvm::divideCeilSigned(bytes, 16) * 16;
}

} // namespace kiln::ir
