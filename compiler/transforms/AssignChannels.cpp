// Puts every load in shared memory, where it arrives in a ring of its own. MMAs read it
// there; anything else gets a copy in registers through `kiln.read`. A load outside the tile loops
// starts with one slot, and kiln-use-spare-room may give it more.
//
// A computed tile that an MMA cannot take from registers gets a ring too, through `kiln.exchange`.
// So does a column that is transposed. An 8-bit left operand that stays in registers gets a
// `kiln.pack`.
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
  auto takesPart = [](Operation *user) {
    auto mma = dyn_cast<MmaOp>(user);
    return mma && (mma.getLhsWindow() || mma.getRhsWindow());
  };
  if (wanted[0] != Halved::None && (load.getWindow() || llvm::any_of(load->getUsers(), takesPart)))
    return emitScheduleError(load) << "a pair of blocks cannot share a tile that is padded or "
                                      "sliced; set pair=0";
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

/// Whether a `kiln.read` of its operand's top left gives the slice.
bool takesCorner(SliceOp slice) {
  return slice.getWindow().getFirst() == Offset() && !slice.getTransposed() &&
         slice.getType().getShape().isWithin(slice.getTile().getType().getShape());
}

LogicalResult assignChannel(LoadOp load, KernelOp kernel) {
  FailureOr<Halved> halved = chooseHalving(load);
  if (failed(halved))
    return failure();
  TileType tile = load.getType();
  TileType slot = tile.withLayout(SharedAttr::get(load.getContext(), kPanelBytes, *halved));
  if (tile.getRows() % 8 != 0)
    return load.emitOpError("needs a multiple of 8 rows: pad its tile first");
  if (!startsOnChunk(load.getOffsets(), tile.getElementType()))
    return emitError(load.getLoc(), "the first column of load_runs must provably be a multiple of ")
           << kChunkBytes / getElementBytes(tile.getElementType())
           << "; write it as a multiple of a constant";

  ImplicitLocOpBuilder b(load.getLoc(), load);
  int64_t depth = load->getParentOfType<TileLoopOp>() ? kernel.getSchedule().getRingDepth() : 1;
  Value shared = LoadOp::create(b, slot, load.getTensor(), load.getOffsets(),
                                declareChannel(kernel, ChannelType::get(depth, slot)),
                                load.getWindowAttr(), load.getByCopiers());
  load.getResult().replaceUsesWithIf(shared, isMmaOperand);
  for (Operation *user : llvm::to_vector(load->getUsers()))
    if (auto slice = dyn_cast<SliceOp>(user); slice && takesCorner(slice))
      IRRewriter(slice).replaceOp(slice, ReadOp::create(b, slice.getType(), shared));
  if (!load.use_empty())
    load.replaceAllUsesWith(ReadOp::create(b, tile, shared).getResult());
  load.erase();
  return success();
}

/// If the tile is permuted into the order in which the lanes already hold its columns, the
/// permutation and the lanes' trade cancel out.
void packOperand(OpOperand &operand) {
  Value tile = operand.get();
  ImplicitLocOpBuilder b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  auto permute = tile.getDefiningOp<PermuteColumnsOp>();
  bool asHeld =
      permute && llvm::all_of(llvm::seq(permute.getType().getColumns()), [&](int64_t column) {
        return permute.getSource(column) == PackOp::getHeldSource(column);
      });
  operand.set(PackOp::create(b, tile.getType(), asHeld ? permute.getTile() : tile, asHeld));
  if (asHeld && permute.use_empty())
    permute.erase();
}

/// One slot is enough: the MMAs that read it finish long before the next iteration fills it.
void exchangeOperands(MmaOp mma, KernelOp kernel, DenseMap<Value, Value> &exchanged) {
  auto share = [&](OpOperand &operand) {
    Value value = operand.get();
    auto tile = cast<TileType>(value.getType());
    if (tile.isShared())
      return;
    Value &slot = exchanged[value];
    if (!slot) {
      ImplicitLocOpBuilder b(mma.getLoc(), mma);
      b.setInsertionPointAfterValue(value);
      auto ring =
          ChannelType::get(1, tile.withLayout(SharedAttr::get(b.getContext(), kPanelBytes)));
      slot = ExchangeOp::create(b, value, declareChannel(kernel, ring));
      emitRemark(mma.getLoc()) << "a computed " << tile.getRows() << 'x' << tile.getColumns()
                               << " operand of this dot goes through shared memory";
    }
    operand.set(slot);
  };
  // In registers, a warp must hold whole rows.
  ScheduleAttr schedule = kernel.getSchedule();
  TileType lhs = mma.getLhs().getType();
  if (mma.getTransposeLhs() || mma.getLhsWindow() || lhs.getElementType().isF32() ||
      schedule.getRowSharers() * schedule.getColumnGroups(mma.getType().getRows()) > 1)
    share(mma.getLhsMutable());
  else if (isByte(lhs.getElementType()) && lhs.isInRegisters())
    packOperand(mma.getLhsMutable());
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
    SmallVector<LoadOp> loads;
    kernel.walk([&](LoadOp load) { loads.push_back(load); });
    if (llvm::any_of(loads, [&](LoadOp load) { return failed(assignChannel(load, kernel)); }))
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
