// Tile copies by the tensor memory accelerator, one box for each panel.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/Barriers.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr int64_t kRunsTogether = 4;

/// Where a box starts: the indices of every dimension but the last, and for a view, its end.
struct Place {
  SmallVector<Scalar> indices;
  std::optional<Scalar> end;
};

static Place getPlace(Emitter &e, Value tensor, ValueRange offsets, Scalar::Operand row) {
  Place place{
      llvm::map_to_vector(offsets.drop_back(), [&](Value offset) { return e.getScalar(offset); }),
      {}};
  place.indices.back() = place.indices.back() + row;
  if (auto cut = tensor.getDefiningOp<CutOp>())
    place.end = e.getScalar(cut.getEnd());
  return place;
}

/// A box's coordinates, except its column. TMA counts dimensions from the innermost.
/// support/manifest.h explains the coordinates of a cut tensor.
static Values emitOuterCoordinates(Emitter &e, Value tensor, const Place &place) {
  if (auto view = tensor.getDefiningOp<BoxesOp>())
    return emitBoxCoordinates(e, view, place.indices);
  if (!place.end)
    return llvm::to_vector_of<Value>(llvm::reverse(place.indices));
  TypedValue<GlobalType> whole = getViewed(tensor);
  int64_t rowDim = std::ssize(place.indices) - 1;
  Scalar end = min(*place.end, e.getExtent(whole, rowDim));
  Scalar inBounds = emitInBounds(e, whole, place.indices) & (place.indices.back() < end);

  Scalar elements = constantI64(e.b, 0);
  for (auto [dim, index] : llvm::enumerate(place.indices)) {
    Scalar steps = std::cmp_equal(dim, rowDim) ? select(inBounds, end, 0) - cut_extent
                                               : select(inBounds, index, 0);
    elements = elements + steps.toI64() * e.signature.getStride(whole, static_cast<int64_t>(dim));
  }
  Scalar bytes = elements * getElementBytes(whole.getType().getElementType());
  return {select(inBounds, place.indices.back() - end, 0) + cut_extent,
          (bytes / cut_strides[0] % cut_extent).toI32(), (bytes / cut_strides[1]).toI32()};
}

/// Where this block's part of a slot starts in the tile.
static std::pair<Scalar, Scalar> getLocalOrigin(Emitter &e, TileType slot) {
  Halved halved = cast<SharedAttr>(slot.getLayout()).getHalved();
  TileType local = getLocalTile(slot);
  return {e.getRank() * (halved == Halved::Rows ? local.getRows() : 0),
          e.getRank() * (halved == Halved::Columns ? local.getColumns() : 0)};
}

/// A block's own shared addresses are valid cluster addresses as they are.
static Value reinterpret(Emitter &e, Value pointer, unsigned space) {
  return e.toPointer(LLVM::PtrToIntOp::create(e.b, e.b.getI32Type(), pointer), space);
}

/// Copies a box of each panel to the slot's rows from `row`. Both halves of a pair's tile count
/// their bytes at the leader's barrier.
static void emitBoxes(Emitter &e, AsyncCopyOp op, ValueRange outer, int64_t boxRows, Scalar row) {
  if (boxRows > kMaxBoxRows) {
    emitBoxes(e, op, outer, kMaxBoxRows, row);
    Values rest(outer);
    rest.front() = Scalar(e.b, rest.front()) + kMaxBoxRows;
    return emitBoxes(e, op, rest, boxRows - kMaxBoxRows, row + kMaxBoxRows);
  }
  TileType tile = getLocalTile(op.getSlot().getType());
  Slot slot = getSlot(e, op.getSlot());
  NVVM::CTAGroupKindAttr group;
  if (tile != op.getSlot().getType()) {
    group = NVVM::CTAGroupKindAttr::get(e.b.getContext(), NVVM::CTAGroupKind::CTA_2);
    slot.full = reinterpret(e, getInLeader(e, slot.full), kSharedSpace);
  }
  Value map = e.signature.getTensorMap(op.getTensor(), boxRows);
  Scalar first =
      e.getScalar(op.getOffsets().back()) + getLocalOrigin(e, op.getSlot().getType()).second;
  for (int64_t panel = 0; panel < countPanels(tile); ++panel) {
    Value destination = reinterpret(
        e, e.advance(slot.data, (row + panel * tile.getRows()) * kPanelBytes), kClusterSpace);
    Values coordinates{first + panel * getPanelColumns(tile)};
    llvm::append_range(coordinates, outer);
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        e.b, destination, map, coordinates, slot.full,
        /*im2colOffsets=*/ValueRange(), /*multicastMask=*/Value(), /*l2CacheHint=*/Value(),
        NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false, group, /*predicate=*/Value());
  }
}

/// Each lane has found where one run is. An instruction takes its coordinates from uniform
/// registers, so one lane issues them all, a few at a time to overlap their latencies. The swizzle
/// follows the address, so a run may land on any row. Several warps take their turns at the runs.
static void emitRuns(Emitter &e, AsyncCopyOp op, GatherOp gather) {
  TileType whole = getPart(op.getSlot().getType(), op.getWindowAttr());
  int64_t rows = getLocalTile(whole).getRows();
  Scalar firstRow = getLocalOrigin(e, whole).first;
  auto run = static_cast<int64_t>(gather.getRun());
  int64_t warps = runsIn(op, Role::Copier) ? countCopiers(op->getParentOfType<KernelOp>()) : 1;
  for (int64_t first = 0; first < whole.getRows() / run; first += kWarpSize) {
    auto read = [&](Value vector) { return Scalar(e.b, e.get(vector)[first / kWarpSize]); };
    Values found = emitOuterCoordinates(
        e, gather, {llvm::map_to_vector(gather.getIndices(), read), read(gather.getEnds())});

    int64_t lanes = std::min<int64_t>(whole.getRows() / run - first, kWarpSize);
    int64_t together = std::gcd(lanes % warps == 0 ? lanes / warps : lanes, kRunsTogether);
    auto emitTogether = [&](OpBuilder &, Location, Value firstLane, ValueRange) {
      SmallVector<std::pair<Scalar, Values>> boxes;
      for (int64_t index = 0; index < together; ++index) {
        Scalar lane = Scalar(e.b, firstLane) + index;
        auto fetch = [&](Value coordinate) { return e.emitFromLane(coordinate, lane); };
        boxes.emplace_back((lane + first) * run - firstRow, llvm::map_to_vector(found, fetch));
      }
      e.emitIfElected([&] {
        for (const auto &[row, outer] : boxes)
          e.emitIf(rows == whole.getRows() ? constantBool(e.b, true) : row.isBelow(rows),
                   [&] { emitBoxes(e, op, outer, run, row); });
      });
      e.emitReconverge();
      scf::YieldOp::create(e.b);
    };
    scf::ForOp::create(e.b, e.getWarp() % warps * together, constantI32(e.b, lanes),
                       constantI32(e.b, warps * together), ValueRange(), emitTogether);
  }
}

void emit(Emitter &e, AsyncCopyOp op) {
  if (isFilledByLanes(getChannel(op.getSlot())))
    return sm80::emit(e, op);
  if (auto gather = op.getTensor().getDefiningOp<GatherOp>())
    return emitRuns(e, op, gather);
  e.emitIfElected([&] {
    Scalar firstRow = getLocalOrigin(e, op.getSlot().getType()).first;
    int64_t rows = getLocalTile(getPart(op.getSlot().getType(), op.getWindowAttr())).getRows();
    int64_t together = countRowsTogether(op.getTensor(), rows);
    for (int64_t row = 0; row < rows; row += together) {
      Place place = getPlace(e, op.getTensor(), op.getOffsets(), firstRow + row);
      emitBoxes(e, op, emitOuterCoordinates(e, op.getTensor(), place), together,
                constantI32(e.b, row));
    }
  });
}

void emitMapPrefetches(Emitter &e) {
  SmallVector<Value> maps = e.signature.getTensorMaps();
  if (maps.empty())
    return;
  e.emitIf(e.getWarp().equals(1), [&] { // The first warp initializes the barriers.
    e.emitIfElected([&] {
      for (Value map : maps)
        NVVM::PrefetchOp::create(e.b, /*cacheLevel=*/nullptr, /*evictPriority=*/nullptr, map,
                                 /*predicate=*/Value(), /*tensormap=*/true);
    });
  });
}

void emitProxyFence(Emitter &e) {
  if (!e.abilities.hasTma)
    return;
  NVVM::FenceProxyOp::create(
      e.b, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(e.b.getContext(), NVVM::SharedSpace::shared_cta));
}

void emitStoreDrain(Emitter &e) {
  // Lanes that started no store have nothing to wait for.
  NVVM::CpAsyncBulkWaitGroupOp::create(e.b, 0, /*read=*/e.b.getUnitAttr());
  e.emitSyncWarp();
}

/// The tile as it lies in the buffer. Consumers that split its columns each take rows of their own.
static TileType getStagedTile(Emitter &e, AsyncStoreOp op) {
  TileType tile = op.getTile().getType();
  int64_t rows = op.getBuffer().getType().getRows();
  if (rows == tile.getRows())
    return tile;
  int64_t columns = tile.getColumns() * tile.getRows() / rows;
  RowSplit split{.teams = e.schedule.getConsumers()};
  return TileType::get(rows, columns, tile.getElementType(),
                       getAccumulatorLayout(op.getContext(), rows, columns, split));
}

void emit(Emitter &e, AsyncStoreOp op) {
  TileType tile = getStagedTile(e, op);
  DistributedAttr layout = op.getTile().getType().getDistribution();
  int64_t bufferColumns = countPanels(op.getBuffer().getType()) * getPanelColumns(tile);
  e.signature.getUse(getViewed(op.getTensor())).written = true;
  Value map = e.signature.getTensorMap(op.getTensor(), kWarpRows);
  Scalar warpRow = e.getWarpRow(layout);
  Value warpStart =
      e.advance(e.get(op.getBuffer()).front(), e.getWarpRow(tile.getDistribution()) * kPanelBytes);

  for (int64_t first = 0; first < tile.getColumns(); first += bufferColumns) {
    emitStoreDrain(e);
    emitMatrixStore(e, op.getTile(), tile, first, bufferColumns, op.getBuffer());
    emitProxyFence(e);
    e.emitSyncWarp();
    e.emitIfElected([&] {
      for (Offset box : getRegisterOffsets(tile.getDistribution())) {
        int64_t column = box.column - first;
        if (box.row % kWarpRows != 0 || column % getPanelColumns(tile) != 0 || column < 0 ||
            column >= bufferColumns)
          continue;
        int64_t panel = column / getPanelColumns(tile);
        Value source = e.advance(warpStart, (panel * tile.getRows() + box.row) * kPanelBytes);
        Place place = getPlace(e, op.getTensor(), op.getOffsets(), warpRow + box.row);
        Values at{e.getScalar(op.getOffsets().back()) + e.getWarpColumn(layout) + box.column};
        at.append(emitOuterCoordinates(e, op.getTensor(), place));
        if (op.getAdd())
          NVVM::CpAsyncBulkTensorReduceOp::create(e.b, map, source, NVVM::TMAReduxKind::ADD,
                                                  NVVM::TMAStoreMode::TILE, at,
                                                  /*l2CacheHint=*/Value());
        else
          NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
              e.b, map, source, at, /*l2CacheHint=*/Value(), NVVM::TMAStoreMode::TILE,
              /*predicate=*/Value());
      }
      NVVM::CpAsyncBulkCommitGroupOp::create(e.b);
    });
  }
  e.emitReconverge();
}

} // namespace kiln::compiler
