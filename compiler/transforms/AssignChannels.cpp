// Puts every load in shared memory, where it arrives in a ring of its own. MMAs read it
// there; anything else gets a copy in registers through `kiln.read`. A load outside the tile loops
// starts with one slot, and kiln-use-spare-room may give it more.
//
// A computed tile that an MMA cannot take from registers gets a ring too, through `kiln.exchange`.
// So does a column that is transposed.
//
// The two blocks of a pair each load half of an MMA's operand: their own rows of the left one, and
// half the result's columns of the right one.
//
// This runs before loops are peeled, so that all copies of a load share its ring.

#include "compiler/analysis/Alignment.h"
#include "compiler/support/Diagnostics.h"
#include "compiler/support/Roles.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNCHANNELS
#include "compiler/transforms/Passes.h.inc"

namespace {

bool isMmaOperand(OpOperand &use) {
  return isa<MmaOp>(use.getOwner()) && use.getOperandNumber() < 2;
}

Halved getHalving(OpOperand &use) {
  if (!isMmaOperand(use))
    return Halved::None;
  auto mma = cast<MmaOp>(use.getOwner());
  bool byRows = use.getOperandNumber() == 0 ? !mma.getTransposeLhs() : mma.getTransposeRhs();
  return byRows ? Halved::Rows : Halved::Columns;
}

FailureOr<Halved> chooseHalving(LoadOp load) {
  if (getSchedule(load).getBlocks() == 1 || load.use_empty())
    return Halved::None;
  auto wanted = llvm::map_to_vector(load->getUses(), getHalving);
  if (!llvm::all_equal(wanted))
    return emitScheduleError(load) << "a pair of blocks cannot share a tile that is used in two "
                                      "ways; set pair=0";
  auto gather = load.getTensor().getDefiningOp<GatherOp>();
  auto unit = 2 * std::lcm<int64_t>(8, gather ? gather.getRun() : 1);
  if (wanted[0] == Halved::Rows && load.getType().getRows() % unit != 0)
    return emitScheduleError(load) << "a pair of blocks shares a multiple of " << unit
                                   << " rows of this tile, not " << load.getType().getRows();
  return wanted[0];
}

LogicalResult assignChannel(LoadOp load, KernelOp kernel) {
  FailureOr<Halved> halved = chooseHalving(load);
  if (failed(halved))
    return failure();
  TileType tile = load.getType();
  TileType slot = tile.withLayout(SharedAttr::get(load.getContext(), kPanelBytes, *halved));
  if (int64_t rows = getLocalTile(slot).getRows(); rows > kMaxBoxRows || rows % 8 != 0)
    return emitScheduleError(load)
           << "a loaded tile has a multiple of 8 rows up to " << kMaxBoxRows << ", not " << rows;

  if (!startsOnChunk(load.getOffsets(), tile.getElementType()))
    return emitError(load.getLoc(), "a load's first column must provably be a multiple of ")
           << kChunkBytes / getElementBytes(tile.getElementType())
           << "; write it as a multiple of a constant";

  ImplicitLocOpBuilder b(load.getLoc(), load);
  int64_t depth = load->getParentOfType<TileLoopOp>() ? kernel.getSchedule().getRingDepth() : 1;
  Value shared = LoadOp::create(b, slot, load.getTensor(), load.getOffsets(),
                                declareChannel(kernel, ChannelType::get(depth, slot)));
  load.getResult().replaceUsesWithIf(shared, isMmaOperand);
  if (!load.use_empty())
    load.replaceAllUsesWith(ReadOp::create(b, tile, shared).getResult());
  load.erase();
  return success();
}

/// One slot is enough: the MMAs that read it finish long before the next iteration fills it.
void exchangeOperands(MmaOp mma, KernelOp kernel, DenseMap<Value, Value> &exchanged) {
  auto share = [&](OpOperand &operand) {
    Value value = operand.get();
    auto tile = cast<TileType>(value.getType());
    if (tile.isShared() || isFloat8(tile.getElementType()))
      return;
    Value &slot = exchanged[value];
    if (!slot) {
      ImplicitLocOpBuilder b(mma.getLoc(), mma);
      b.setInsertionPointAfterValue(value);
      auto ring =
          ChannelType::get(1, tile.withLayout(SharedAttr::get(b.getContext(), kPanelBytes)));
      slot = ExchangeOp::create(b, value, declareChannel(kernel, ring));
    }
    operand.set(slot);
  };
  if (mma.getTransposeLhs() || kernel.getSchedule().getRowSharers() > 1)
    share(mma.getLhsMutable());
  share(mma.getRhsMutable());
}

/// Each warp has some rows of a column, and needs all the columns of a row.
void exchangeColumn(TransposeOp transpose, KernelOp kernel) {
  TileType row = transpose.getType();
  if (row.getRows() != 1)
    return;
  ImplicitLocOpBuilder b(transpose.getLoc(), transpose);
  auto ring = ChannelType::get(1, row.withLayout(SharedAttr::get(b.getContext(), 0)));
  Value slot = ExchangeOp::create(b, transpose.getTile(), declareChannel(kernel, ring));
  IRRewriter(b).replaceOpWithNewOp<ReadOp>(transpose, row, slot);
}

struct AssignChannels : impl::AssignChannelsBase<AssignChannels> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.walk([&](LoadOp load) -> WalkResult { return assignChannel(load, kernel); })
            .wasInterrupted())
      return signalPassFailure();
    DenseMap<Value, Value> exchanged;
    kernel.walk([&](MmaOp mma) { exchangeOperands(mma, kernel, exchanged); });
    kernel.walk([&](TransposeOp transpose) { exchangeColumn(transpose, kernel); });
    if (kernel.getSchedule().getBlocks() > 1 && holdsAny<ExchangeOp>(kernel)) {
      emitScheduleError(kernel) << "a pair of blocks can transpose only a load, and takes a dot's "
                                   "right operand only from one; set pair=0";
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace kiln::compiler
