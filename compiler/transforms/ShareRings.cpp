// If a kernel's rings do not fit in shared memory, this lets tiles of one type share a ring
// wherever they are never live together. A ring hands out its slots in the kernel's order, so
// sharing needs no other synchronization.
//
// Two loads of one loop keep their own rings, since sharing would halve how far they are fetched
// ahead. So do a loop's loads without a producer, which kiln-prefetch-loads moves.
// kiln-assign-stages later respects the sharing.

#include "compiler/support/Lifetimes.h"
#include "compiler/support/Regions.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_SHARERINGS
#include "compiler/transforms/Passes.h.inc"

namespace {

int64_t countSlotBytes(KernelOp kernel) {
  int64_t bytes = 0;
  for (auto channel : kernel.getOps<ChannelOp>())
    bytes += channel.getType().getDepth() * getSharedBytes(channel.getType().getSlot());
  return bytes;
}

/// A read may take place within its map, or be moved into the loop or branch that uses it.
Lifetime findSlotLifetime(Operation *fill, const Lifetimes &lifetimes) {
  Lifetime lifetime = lifetimes.of(fill->getOpResult(0));
  for (Operation *user : fill->getUsers())
    if (auto read = dyn_cast<ReadOp>(user);
        read && (read.getFusedMap() || isa_and_present<scf::IfOp, TileLoopOp>(findFirstUser(read))))
      lifetime.extend(lifetimes.of(read->getOpResult(0)));
  return lifetime;
}

/// Who fills the slot, and whether by TMA. A ring's barriers count the arrivals of one engine.
std::pair<bool, bool> getEngine(LoadOp load) {
  return {load.getByCopiers(),
          !load.getByCopiers() || load.getTensor().getDefiningOp<GatherOp>().suitsTma()};
}

bool canShareRing(Operation *a, Operation *b, const Lifetimes &lifetimes) {
  if (!isa<LoadOp, ExchangeOp>(a) || a->getName() != b->getName() ||
      a->getResult(0).getType() != b->getResult(0).getType() ||
      findSlotLifetime(a, lifetimes).overlaps(findSlotLifetime(b, lifetimes)))
    return false;
  if (auto exchange = dyn_cast<ExchangeOp>(a))
    return exchange.getByFeeder() == cast<ExchangeOp>(b).getByFeeder();
  auto first = a->getParentOfType<TileLoopOp>();
  auto second = b->getParentOfType<TileLoopOp>();
  bool inOneLoop = first && second && (first->isAncestor(second) || second->isAncestor(first));
  return !inOneLoop && (getSchedule(a).hasProducer() || (!first && !second)) &&
         getEngine(cast<LoadOp>(a)) == getEngine(cast<LoadOp>(b));
}

struct ShareRings : impl::ShareRingsBase<ShareRings> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    Lifetimes lifetimes(kernel);
    SmallVector<ChannelOp> kept;
    for (ChannelOp channel : llvm::to_vector(kernel.getOps<ChannelOp>())) {
      if (countSlotBytes(kernel) < getSharedCapacity(kernel.getSchedule()))
        return;
      auto *host = llvm::find_if(kept, [&](ChannelOp other) {
        return channel->hasOneUse() && !other->use_empty() &&
               llvm::all_of(other->getUsers(), [&](Operation *fill) {
                 return canShareRing(fill, *channel->user_begin(), lifetimes);
               });
      });
      if (host == kept.end()) {
        kept.push_back(channel);
        continue;
      }
      emitRemark(channel->user_begin()->getLoc())
          << "this tile shares its shared memory with another, so that the kernel fits";
      if (channel.getType().getDepth() > host->getType().getDepth())
        host->getResult().setType(channel.getType());
      IRRewriter(channel).replaceOp(channel, host->getResult());
    }
  }
};

} // namespace
} // namespace kiln::compiler
