// Splits a sequential kernel into roles by program slicing. These ops are the cut:
//
//                    in the role that computes it   in each role that uses it
//   kiln.load        acquire, async_copy, commit    wait
//   kiln.stage       acquire, write, commit         wait
//   kiln.exchange    acquire, write, commit         wait
//   kiln.forward     send                           receive
//
// The consumers compute an exchange, and forward the scalars that come from tiles and atomics. The
// copiers and the feeder take the ops that are marked for them, and the producer the rest. The
// consumers get what the stores need, stopping at the cut, and each role what its cut ops need. On
// sm80 the consumers are the only role, and take both sides. Loans.h says what becomes of ops on
// tensor memory.
//
// Every role keeps the loops and branches around its ops, so all meet the channels in the order of
// the sequential kernel, and none can wait for ever. Scalar code that several need is in each.

#include "compiler/support/Regions.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/support/Slice.h"
#include "compiler/transforms/Loans.h"
#include "compiler/transforms/Passes.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_SPECIALIZEWARPS
#include "compiler/transforms/Passes.h.inc"

namespace {

bool isCut(Operation *op) { return isa<LoadOp, StageOp, ExchangeOp, ForwardOp>(op); }

bool isConsumersScalar(Operation *op) { return isa_and_present<ToScalarOp, AtomicOp>(op); }

/// The one role that needs an op's inputs, if the others that have the op do not.
std::optional<Role> findSource(Operation *op) {
  if (auto exchange = dyn_cast<ExchangeOp>(op); exchange && exchange.getByFeeder())
    return Role::Feeder;
  if (isa<ExchangeOp, DepositOp, RescaleOp>(op) ||
      (isa<ForwardOp>(op) && isConsumersScalar(op->getOperand(0).getDefiningOp())))
    return Role::Consumer;
  if (auto load = dyn_cast<LoadOp>(op); load && load.getByCopiers())
    return Role::Copier;
  if (isa<ForwardOp>(op) && op->getOperand(0).getDefiningOp<DrawTicketOp>())
    return Role::Copier;
  if (isCut(op))
    return getSchedule(op).hasProducer() ? Role::Producer : Role::Consumer;
  return std::nullopt;
}

/// The channel is removed again if no other role turns out to need the scalar.
void forwardFromConsumers(Operation *op) {
  if (!isConsumersScalar(op) || !getSchedule(op).hasProducer())
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  b.setInsertionPointAfter(op);
  Value scalar = op->getResult(0);
  Value forwarded = forwardToConsumers(b, op->getParentOfType<KernelOp>(), scalar).front();
  scalar.replaceAllUsesExcept(forwarded, forwarded.getDefiningOp());
}

/// A block should draw its next work item as it loads the last tiles of this one. If the copiers
/// load them all, the producer would run whole items ahead, and take work from idle blocks.
void drawInCopiers(DrawTicketOp draw) {
  auto kernel = draw->getParentOfType<KernelOp>();
  SmallVector<bool> byCopiers;
  kernel.walk([&](LoadOp load) {
    if (load->getParentOfType<scf::WhileOp>() != draw->getParentOp())
      byCopiers.push_back(load.getByCopiers());
  });
  if (byCopiers.empty() || llvm::is_contained(byCopiers, false))
    return;
  ImplicitLocOpBuilder b(draw.getLoc(), draw->getNextNode());
  Value forwarded = forwardToConsumers(b, kernel, draw.getResult()).front();
  draw.getResult().replaceAllUsesExcept(forwarded, forwarded.getDefiningOp());
}

/// The producer is one warp, which waits for each table read. Computed together, the vectors of a
/// block cost it one wait.
void computeVectorsTogether(Block *block) {
  auto writes = block->getOps<WriteOp>();
  if (writes.empty())
    return;
  Operation *firstAcquire = (*writes.begin()).getSlot().getDefiningOp();
  for (WriteOp write : llvm::to_vector(writes))
    hoistBefore(write.getTile().getDefiningOp(), firstAcquire);
}

class Specializer {
public:
  explicit Specializer(KernelOp kernel) : kernel(kernel), loans(kernel) {
    for (Role role : kRoles)
      slices.try_emplace(role, kernel,
                         [role](Operation *op) { return findSource(op).value_or(role) == role; });
  }

  void run() {
    kernel.walk([&](Operation *op) {
      if (isa<StoreOp, AsyncStoreOp, ScatterOp, AtomicOp, PrintOp>(op))
        slices.at(Role::Consumer).add(op);
      for (Role role : loans.listRoles(op))
        slices.at(role).add(op);
    });
    while (completeChannels())
      continue;

    for (Role role : kRoles)
      if (isNeeded(role))
        build(role);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*kernel.getBody())))
      if (!isa<WarpRoleOp>(op) && op.use_empty())
        op.erase();
    drainAtExit();
  }

private:
  bool isNeeded(Role role) {
    if (role == Role::Producer)
      return kernel.getSchedule().hasProducer();
    if (role == Role::Copier || role == Role::Feeder)
      return !slices.at(role).isEmpty();
    return role == Role::Consumer || loans.needs(role);
  }

  bool reads(Role role, Operation *cut) const {
    const Slice &slice = slices.at(role);
    if (isa<ExchangeOp>(cut))
      return slice.contains(cut->getResult(0));
    bool onlyFills = isa<ForwardOp>(cut) || role != Role::Consumer;
    return slice.contains(cut) && !(onlyFills && findSource(cut) == role);
  }

  bool isRead(Operation *cut) const {
    return llvm::any_of(kRoles, [&](Role role) { return reads(role, cut); });
  }

  /// Whatever is read must be computed, and a role that reads a channel must take all its slots.
  /// Returns whether any slice grew.
  bool completeChannels() {
    bool grew = false;
    auto add = [&](Role role, auto part) {
      grew |= !slices.at(role).contains(part);
      slices.at(role).add(part);
    };
    for (auto channel : kernel.getOps<ChannelOp>()) {
      auto cuts =
          llvm::filter_to_vector(channel->getUsers(), [&](Operation *op) { return isRead(op); });
      for (Role role : kRoles) {
        bool isReader = llvm::any_of(cuts, [&](Operation *cut) { return reads(role, cut); });
        for (Operation *cut : cuts) {
          if (isReader && isa<ExchangeOp>(cut))
            add(role, Value(cut->getResult(0)));
          else if (isReader || findSource(cut) == role)
            add(role, cut);
        }
      }
    }
    return grew;
  }

  void build(Role role) {
    auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), kernel.getBody());
    auto op = WarpRoleOp::create(b, role, /*registers=*/nullptr);
    b.createBlock(&op.getRegion());
    IRMapping mapping;
    slices.at(role).copy(b, *kernel.getBody(), mapping, [&](Operation *inner) {
      if (!isCut(inner))
        return loans.copy(b, inner, role, mapping);
      if (findSource(inner) == role)
        fill(b, inner, mapping);
      if (reads(role, inner))
        take(b, inner, mapping);
      return true;
    });
    if (role == Role::Producer)
      op.walk(computeVectorsTogether);
  }

  void fill(ImplicitLocOpBuilder &b, Operation *cut, IRMapping &mapping) const {
    Value channel = cut->getOperands().back();
    if (auto forward = dyn_cast<ForwardOp>(cut)) {
      SmallVector<Value> values = lookUp(forward.getValues(), mapping);
      mapping.map(forward.getResults(), values);
      if (isRead(cut))
        SendOp::create(b, values, channel);
      return;
    }
    Value slot = AcquireOp::create(b, channel);
    if (auto load = dyn_cast<LoadOp>(cut))
      AsyncCopyOp::create(b, mapping.lookupOrDefault(load.getTensor()),
                          lookUp(load.getOffsets(), mapping), slot, load.getWindowAttr());
    else
      WriteOp::create(b, mapping.lookup(cut->getOperand(0)), slot);
    CommitOp::create(b, slot);
  }

  static void take(ImplicitLocOpBuilder &b, Operation *cut, IRMapping &mapping) {
    Value channel = cut->getOperands().back();
    if (isa<ForwardOp>(cut))
      mapping.map(cut->getResults(),
                  ReceiveOp::create(b, cut->getResultTypes(), channel).getResults());
    else
      mapping.map(cut->getResult(0), WaitOp::create(b, channel).getResult());
  }

  /// The issuer's releases arrive some time after it has moved on, and the block must still exist.
  void drainAtExit() {
    for (auto role : kernel.getOps<WarpRoleOp>()) {
      auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), role.getBody());
      for (auto channel : kernel.getOps<ChannelOp>())
        if (getFiller(channel) == role.getRole() &&
            llvm::any_of(channel->getUsers(),
                         [](Operation *op) { return isa<WaitOp>(op) && runsIn(op, Role::Issuer); }))
          DrainOp::create(b, channel);
    }
  }

  KernelOp kernel;
  Loans loans;
  std::map<Role, Slice> slices;
};

struct SpecializeWarps : impl::SpecializeWarpsBase<SpecializeWarps> {
  void runOnOperation() override {
    WalkResult result = getOperation().walk([](Operation *op) -> WalkResult {
      auto load = dyn_cast<LoadOp>(op);
      if (isa<WorkLoopOp, TileLoopOp, WarpRoleOp>(op) || (load && !load.getChannel()))
        return op->emitOpError("cannot be sliced: assign channels and lower the loops first");
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    getOperation().walk(forwardFromConsumers);
    getOperation().walk(drawInCopiers);
    Specializer(getOperation()).run();
  }
};

} // namespace
} // namespace kiln::compiler
