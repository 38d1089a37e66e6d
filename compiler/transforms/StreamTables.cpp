// A map that reads `table[..., row + i, column + j]`, as a dense bias or mask does, wants a whole
// tile of the table. This pass fetches that tile ahead, like any other load. The same goes for
// `table[..., column + j, row + i]`, whose tile is transposed as it is read from shared memory.
//
// A load needs aligned rows and fills with zeros where a lookup would clamp, so the map is kept in
// two versions under one branch: tiles that lie inside a loadable table are streamed, and the
// others are read by element as before. A table for which no ring fits in shared memory is left
// alone.

#include "compiler/analysis/Variance.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_STREAMTABLES
#include "compiler/transforms/Passes.h.inc"

namespace {

bool readsTile(LookupOp lookup, VarianceAnalysis &variance, bool isTransposed) {
  ValueRange indices = lookup.getIndices();
  Offset down = isTransposed ? Offset{0, 1} : Offset{1, 0};
  return indices.size() >= 2 && variance.getSlopes(indices[indices.size() - 2]) == down &&
         variance.getSlopes(indices.back()) == down.transposed() &&
         llvm::all_of(indices.drop_back(2),
                      [&](Value index) { return variance.get(index) == Variance::Uniform; });
}

/// The deepest ring that fits, if any does.
ChannelType chooseChannel(KernelOp kernel, TileType tile) {
  if (tile.getRows() > kMaxBoxRows)
    return nullptr;
  TileType slot = tile.withLayout(SharedAttr::get(tile.getContext(), kPanelBytes));
  for (int64_t depth = kernel.getSchedule().getRingDepth(); depth > 0; --depth)
    if (auto channel = ChannelType::get(depth, slot);
        getChannelBytes(channel) <= getSpareBytes(kernel))
      return channel;
  return nullptr;
}

/// Where the tile starts in the table. Narrows `canLoad` to where a load equals the lookups.
SmallVector<Value> emitOffsets(ImplicitLocOpBuilder &b, MapOp map, LookupOp lookup, TileType slot,
                               Scalar &canLoad) {
  IRMapping origin;
  for (auto index : map.getOps<IndexOp>())
    origin.map(index.getResult(), Value(constantI32(b, 0)));

  int64_t rank = lookup.getTable().getType().getRank();
  canLoad = canLoad & LoadableOp::create(b, lookup.getTable()).getResult();
  SmallVector<Value> offsets;
  for (auto [dim, index] : llvm::enumerate(lookup.getIndices())) {
    Scalar offset = Scalar(b, cloneSlice(b, index, map.getFunction(), origin)).toI64();
    Scalar extent = Scalar(b, ExtentOp::create(b, lookup.getTable(), dim)).toI64();
    if (std::cmp_less(dim, rank - 2)) {
      offset = max(min(offset, extent - 1), 0);
    } else {
      int64_t size = slot.getExtent(std::cmp_equal(dim, rank - 2) ? Axis::Row : Axis::Column);
      canLoad = canLoad & (offset >= 0) & (offset + size <= extent);
    }
    offsets.push_back(offset.toI32());
  }
  int64_t perChunk = kChunkBytes / getElementBytes(lookup.getType());
  canLoad = canLoad & (Scalar(b, offsets.back()) & (perChunk - 1)).equals(0);
  return offsets;
}

void streamTables(MapOp map) {
  TileType tile = map.getType();
  if (tile.getRows() == 1 || tile.getColumns() == 1)
    return;

  struct Stream {
    LookupOp lookup;
    bool isTransposed;
    TypedValue<ChannelType> channel;
    SmallVector<Value> offsets;
  };
  SmallVector<Stream> streams;
  auto kernel = map->getParentOfType<KernelOp>();
  VarianceAnalysis variance(map);
  for (auto lookup : map.getOps<LookupOp>()) {
    bool isTransposed = readsTile(lookup, variance, /*isTransposed=*/true);
    if (!isTransposed && !readsTile(lookup, variance, /*isTransposed=*/false))
      continue;
    Offset shape = isTransposed ? tile.getShape().transposed() : tile.getShape();
    if (ChannelType channel =
            chooseChannel(kernel, tile.withElement(lookup.getType()).withShape(shape)))
      streams.push_back({lookup, isTransposed, declareChannel(kernel, channel), {}});
  }
  if (streams.empty())
    return;

  ImplicitLocOpBuilder b(map.getLoc(), map);
  Scalar canLoad = constantBool(b, true);
  for (Stream &stream : streams)
    stream.offsets =
        emitOffsets(b, map, stream.lookup, stream.channel.getType().getSlot(), canLoad);
  auto branch = scf::IfOp::create(b, tile, canLoad, /*withElseRegion=*/true);
  map.replaceAllUsesWith(branch.getResult(0));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, b.clone(*map)->getResults());

  b.setInsertionPointToStart(branch.thenBlock());
  for (auto &[lookup, isTransposed, channel, offsets] : streams) {
    Value slot =
        LoadOp::create(b, channel.getType().getSlot(), lookup.getTable(), offsets, channel);
    Value elements = ReadOp::create(b, tile.withElement(lookup.getType()), slot,
                                    /*diagonals=*/false, isTransposed);
    lookup.replaceAllUsesWith(map.addInput(elements));
    lookup.erase();
  }
  map->moveBefore(scf::YieldOp::create(b, map.getResult()));
}

struct StreamTables : impl::StreamTablesBase<StreamTables> {
  void runOnOperation() override { getOperation().walk(streamTables); }
};

} // namespace
} // namespace kiln::compiler
