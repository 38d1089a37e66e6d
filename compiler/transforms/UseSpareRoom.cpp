// Three of a schedule's options are upper limits, each worth a few percent. They are met in this
// order, from whatever the kernel's own tiles, tables and vectors have left:
//
//   staged_store       a buffer through which a matrix leaves by TMA, for stores in a tile loop
//   (lag)              a second slot for what a feeder computes
//   outer_stages       more slots for a load outside the tile loops, so that the next work item's
//                      arrives early
//   staged_store       the same for the other stores
//   register_operand   a left operand that a loop reuses is read into registers once, unless the
//                      consumers already read more than a mask's vector in the loop. Its second
//                      slot may then go to the lagging MMA's ring
//
// So one schedule serves a plain kernel and one that streams a bias. All but the last need a
// producer and TMA.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/FeederWork.h"
#include "compiler/analysis/IntegerRanges.h"
#include "compiler/support/Ordering.h"
#include "compiler/support/Roles.h"
#include "compiler/support/Scalar.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_USESPAREROOM
#include "compiler/transforms/Passes.h.inc"

namespace {

void deepenRing(LoadOp load, KernelOp kernel) {
  TypedValue<ChannelType> channel = load.getChannel();
  if (!channel || load->getParentOfType<TileLoopOp>())
    return;
  int64_t slotBytes = getChannelBytes(ChannelType::get(1, load.getType()));
  for (int64_t depth = channel.getType().getDepth();
       depth < kernel.getSchedule().getOuterStages() && slotBytes <= getSpareBytes(kernel); ++depth)
    channel.setType(ChannelType::get(depth + 1, load.getType()));
}

/// With `lag`, the consumers hold one iteration's operand while the feeder makes the next one's.
void deepenFeed(ExchangeOp exchange, KernelOp kernel) {
  TypedValue<ChannelType> channel = exchange.getChannel();
  if (exchange.getByFeeder() && channel.getType().getDepth() == 1 &&
      getChannelBytes(channel.getType()) <= getSpareBytes(kernel))
    channel.setType(ChannelType::get(2, channel.getType().getSlot()));
}

/// The tile as it lies in a buffer, where the parts of consumers that split its columns are
/// stacked.
TileType stackColumnGroups(StoreOp store) {
  TileType tile = store.getTile().getType();
  int64_t groups = getSchedule(store).getColumnGroups(tile.getRows());
  return TileType::get(tile.getRows() * groups, std::max<int64_t>(tile.getColumns() / groups, 1),
                       tile.getElementType(), Attribute());
}

bool canStoreByTma(StoreOp store) {
  TileType tile = store.getTile().getType();
  if (store.getTensor().getDefiningOp<GatherOp>() || tile.getElementType().isInteger() ||
      store.getWindow() || isOrdered(store.getTensor()))
    return false;
  // Each consumer's part must be whole panels of one MMA's rows.
  if (TileType stack = stackColumnGroups(store);
      stack.getRows() != tile.getRows() &&
      (stack.getRows() != getSchedule(store).getConsumers() * kMmaRows || tile.getColumns() == 1 ||
       stack.getColumns() % getPanelColumns(tile) != 0))
    return false;
  if ((getElementBytes(tile.getElementType()) > 2 && !store.getAdd()) || tile.getRows() == 1 ||
      tile.getColumns() == 1 || !startsOnChunk(store.getOffsets(), tile.getElementType()))
    return false;
  // Unlike a load, a store must not start before the tensor does.
  IntegerRanges ranges;
  if (llvm::any_of(store.getOffsets().take_back(2),
                   [&](Value offset) { return ranges.get(offset).min < 0; }))
    return false;
  // Whole panels are written, so the tensor must end within a ragged last one.
  int64_t extent = store.getTensor().getType().getShape().back();
  return tile.getColumns() % getPanelColumns(tile) == 0 ||
         (!ShapedType::isDynamic(extent) && extent <= tile.getColumns() &&
          matchPattern(store.getOffsets().back(), m_Zero()));
}

/// Null if there is no room.
Value findBuffer(TileType tile, KernelOp kernel) {
  for (auto buffer : kernel.getOps<BufferOp>())
    if (buffer.getType().getRows() == tile.getRows())
      return buffer;
  int64_t panels = std::min<int64_t>({kernel.getSchedule().getStagedStore(), countPanels(tile),
                                      getSpareBytes(kernel) / (tile.getRows() * kPanelBytes)});
  if (panels < 1)
    return nullptr;
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), kernel.getBody());
  auto type = TileType::get(tile.getRows(), panels * getPanelColumns(tile), tile.getElementType(),
                            SharedAttr::get(b.getContext(), kPanelBytes));
  return BufferOp::create(b, type, /*offset=*/nullptr);
}

/// A matrix before the tensor's first is as far out of bounds as one after its last.
void avoidNegativeMatrices(StoreOp store) {
  IntegerRanges ranges;
  ImplicitLocOpBuilder b(store.getLoc(), store);
  for (OpOperand &index : llvm::drop_end(store.getOffsetsMutable(), 2))
    if (ranges.get(index.get()).min < 0)
      index.set(arith::MinUIOp::create(b, index.get(), constantI32(b, kMaxExtent)));
}

void stageStore(StoreOp store, KernelOp kernel) {
  Value buffer = canStoreByTma(store) ? findBuffer(stackColumnGroups(store), kernel) : nullptr;
  if (!buffer)
    return;
  avoidNegativeMatrices(store);
  IRRewriter(store).replaceOpWithNewOp<AsyncStoreOp>(store, store.getTile(), store.getTensor(),
                                                     store.getOffsets(), buffer, store.getAdd());
}

/// If another wgmma of the same width takes its left operand from registers, a kept operand is
/// copied in every iteration (see Wgmma.cpp), which saves nothing. With `lag`, the loop's last MMA
/// causes no such copy.
bool wouldBeCopied(MmaOp user, TileLoopOp loop) {
  ScheduleAttr schedule = getSchedule(loop);
  if (schedule.getAbilities().multiplier != Multiplier::Wgmma)
    return false;
  auto mmas = llvm::to_vector(loop.getOps<MmaOp>());
  return llvm::any_of(ArrayRef(mmas).drop_back(schedule.getLag() != 0), [&](MmaOp mma) {
    return !mma.getLhs().getType().isShared() &&
           mma.getType().getColumns() == user.getType().getColumns();
  });
}

/// Whether the maps that take `read` do little more than compare it.
bool isOnlyCompared(ReadOp read) {
  constexpr size_t fewOps = 6;
  return llvm::all_of(read->getUsers(), [](Operation *user) {
    auto map = dyn_cast<MapOp>(user);
    return map && map.getOps<LookupOp>().empty() && map.getBody()->getOperations().size() <= fewOps;
  });
}

/// An operand that is kept in registers leaves its slot at once, and so needs no second one. If the
/// lagging MMA's ring has only two, it takes that room. The producer then issues an item's last
/// load an iteration sooner, and has that much longer to find the next item and fetch its first
/// tiles.
void passSlotOn(LoadOp kept, TileLoopOp loop) {
  ScheduleAttr schedule = getSchedule(loop);
  auto lagging = llvm::to_vector(loop.getOps<MmaOp>()).back().getRhs().getDefiningOp<LoadOp>();
  if (schedule.getLag() == 0 || schedule.getAbilities().multiplier != Multiplier::Wgmma ||
      !lagging || !loop->isAncestor(lagging) || !lagging.getChannel() || !kept->hasOneUse() ||
      !kept.getChannel().hasOneUse())
    return;
  ChannelType from = kept.getChannel().getType(), to = lagging.getChannel().getType();
  ChannelType shallower = ChannelType::get(1, from.getSlot());
  ChannelType deeper = ChannelType::get(3, to.getSlot());
  if (to.getDepth() != 2 || getChannelBytes(shallower) + getChannelBytes(deeper) >
                                getChannelBytes(from) + getChannelBytes(to))
    return;
  kept.getChannel().setType(shallower);
  lagging.getChannel().setType(deeper);
}

void keepOperandsInRegisters(TileLoopOp loop) {
  FeederWork feeder(loop->getParentOfType<KernelOp>());
  // There is room for the one vector of a mask such as `doc[q] == doc[k]`.
  int vectorsLeft = 1;
  auto findTooMuch = [&](ReadOp read) {
    bool isMasksVector = read.getType().getRows() == 1 && isa<scf::IfOp>(read->getParentOp()) &&
                         isOnlyCompared(read);
    return feeder.contains(read) || (isMasksVector && vectorsLeft-- > 0) ? WalkResult::advance()
                                                                         : WalkResult::interrupt();
  };
  if (loop.walk(findTooMuch).wasInterrupted())
    return;
  for (auto mma : loop.getOps<MmaOp>()) {
    auto load = mma.getLhs().getDefiningOp<LoadOp>();
    if (!load || loop->isAncestor(load) || mma.getTransposeLhs() || mma.getLhsWindow() ||
        getSchedule(loop).getColumnGroups(mma.getType().getRows()) > 1 ||
        !isHalf(load.getType().getElementType()) || wouldBeCopied(mma, loop))
      continue;
    OpBuilder b(loop);
    mma.getLhsMutable().assign(
        ReadOp::create(b, load.getLoc(), load.getType().withLayout({}), load));
    passSlotOn(load, loop);
  }
}

struct UseSpareRoom : impl::UseSpareRoomBase<UseSpareRoom> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getSchedule().hasProducer()) {
      kernel.walk([&](StoreOp store) {
        if (store->getParentOfType<TileLoopOp>())
          stageStore(store, kernel);
      });
      if (kernel.getSchedule().getLag() != 0)
        kernel.walk<WalkOrder::PostOrder, ReverseIterator>(
            [&](ExchangeOp exchange) { deepenFeed(exchange, kernel); });
      kernel.walk([&](LoadOp load) { deepenRing(load, kernel); });
      kernel.walk([&](StoreOp store) { stageStore(store, kernel); });
    }
    ScheduleAttr schedule = kernel.getSchedule();
    if (schedule.getRegisterOperand() != 0 &&
        schedule.getBlocks() * schedule.getRowSharers() == 1 && !hasCopyingWarpgroup(kernel))
      kernel.walk(keepOperandsInRegisters);
  }
};

} // namespace
} // namespace kiln::compiler
