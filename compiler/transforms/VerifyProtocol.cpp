// Checks what no single op's verifier can see. A kernel that passes cannot deadlock on its
// channels or touch a slot that it does not hold, provided that all roles take the same branches.
//
//   - Any two roles meet the channels between them in the same order, under the same nesting of
//     loops and branches. Tensor memory may be lent early, and what the consumers
//     fill is waited for late, so each such channel is matched alone.
//     Consumers that load for themselves wait only at barriers, and so in any order.
//   - Every slot is handed back exactly once on every path, is not used afterwards, and is not
//     still being read by an MMA. A role holds no more slots than their ring has. A loop may
//     carry a slot, if each iteration leaves one of the same ring in its place.
//   - An await names the oldest MMA in flight, and counts the others correctly.
//   - Turns are taken and passed alternately.

#include "compiler/transforms/Passes.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_VERIFYPROTOCOL
#include "compiler/transforms/Passes.h.inc"

namespace {

/// What a role holds at some point of its code.
struct Holdings {
  SmallVector<Value> slots;
  SmallVector<AsyncMmaOp> inFlight;
  bool hasTurn = false;

  bool operator==(const Holdings &other) const {
    return std::ranges::is_permutation(slots, other.slots) && inFlight == other.inFlight &&
           hasTurn == other.hasTurn;
  }
};

LogicalResult verifyBlock(Block &block, Holdings &held);

Value findChannelOf(Value slot) { return getSlotSource(slot)->getOperand(0); }

/// The slots among `from` are known as `to` from here on, unless that would change their ring.
Holdings passOn(Holdings held, ValueRange from, ValueRange to) {
  for (auto [old, passed] : llvm::zip(from, to))
    if (auto *slot = llvm::find(held.slots, old);
        slot != held.slots.end() && findChannelOf(old) == findChannelOf(passed))
      *slot = passed;
  return held;
}

LogicalResult refuseUnevenPaths(Operation *op) {
  return op->emitOpError("does not leave the same slots, MMAs and turn on every path");
}

LogicalResult verifyLoop(scf::WhileOp loop, Holdings &held) {
  Holdings atEntry = passOn(held, loop.getInits(), loop.getBeforeArguments());
  Holdings atTest = atEntry;
  if (failed(verifyBlock(*loop.getBeforeBody(), atTest)))
    return failure();
  ValueRange passed = loop.getConditionOp().getArgs();
  held = passOn(atTest, passed, loop.getResults());
  Holdings inBody = passOn(atTest, passed, loop.getAfterArguments());
  if (failed(verifyBlock(*loop.getAfterBody(), inBody)))
    return failure();
  if (passOn(inBody, loop.getYieldOp().getOperands(), loop.getBeforeArguments()) != atEntry)
    return refuseUnevenPaths(loop);
  return success();
}

LogicalResult verifyRegions(Operation &op, Holdings &held) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return verifyLoop(loop, held);
  SmallVector<Holdings> outcomes(op.getNumRegions(), held);
  for (auto [region, outcome] : llvm::zip(op.getRegions(), outcomes))
    if (!region.empty() && failed(verifyBlock(region.front(), outcome)))
      return failure();
  if (isa<scf::IfOp>(op))
    held = outcomes[0];
  if (llvm::any_of(outcomes, [&](const Holdings &outcome) { return outcome != held; }))
    return refuseUnevenPaths(&op);
  return success();
}

LogicalResult verifyOp(Operation &op, Holdings &held) {
  for (Value operand : op.getOperands())
    if (getTileType(operand) && isa_and_present<WaitOp, AcquireOp>(getSlotSource(operand)) &&
        !llvm::is_contained(held.slots, operand))
      return op.emitOpError("uses a slot that was already handed back");

  if (isa<WaitOp, AcquireOp>(op)) {
    Value channel = op.getOperand(0);
    if (llvm::count_if(held.slots, [&](Value slot) { return findChannelOf(slot) == channel; }) ==
        cast<ChannelType>(channel.getType()).getDepth())
      return op.emitOpError("would wait for ever: the role holds every slot of the ring");
    held.slots.push_back(op.getResult(0));
  } else if (isa<ReleaseOp, CommitOp>(op)) {
    Value slot = op.getOperand(0);
    if (llvm::any_of(held.inFlight,
                     [&](AsyncMmaOp mma) { return llvm::is_contained(mma.getOperands(), slot); }))
      return op.emitOpError("hands back a slot that an MMA in flight still reads");
    llvm::erase(held.slots, slot);
  } else if (auto mma = dyn_cast<AsyncMmaOp>(op)) {
    held.inFlight.push_back(mma);
  } else if (auto await = dyn_cast<AwaitOp>(op)) {
    if (held.inFlight.empty() || held.inFlight.front().getResult() != await.getPending())
      return op.emitOpError("must wait for the oldest MMA in flight");
    held.inFlight.erase(held.inFlight.begin());
    if (await.getNewer() != held.inFlight.size())
      return op.emitOpError("counts ")
             << await.getNewer() << " newer MMAs, but there are " << held.inFlight.size();
  } else if (isa<TakeTurnOp, PassTurnOp>(op)) {
    if (std::exchange(held.hasTurn, isa<TakeTurnOp>(op)) == isa<TakeTurnOp>(op))
      return op.emitOpError("breaks the alternation of taking and passing the turn");
  }
  return verifyRegions(op, held);
}

LogicalResult verifyBlock(Block &block, Holdings &held) {
  return success(llvm::all_of(block, [&](Operation &op) { return succeeded(verifyOp(op, held)); }));
}

/// One use of a channel, or the start or end of a region that holds some.
struct Event {
  Value channel;
  StringRef construct;
  Operation *op;
  bool operator==(const Event &other) const {
    return channel == other.channel && construct == other.construct;
  }
};

using OpFilter = function_ref<bool(Operation *)>;

void listTraffic(Block &block, OpFilter isListed, SmallVector<Event> &events) {
  for (Operation &op : block) {
    if (isa<AcquireOp, LendOp, WaitOp, SendOp, ReceiveOp>(op) && isListed(&op))
      events.push_back({op.getOperands().back(), "", &op});
    size_t start = events.size();
    for (Region &region : op.getRegions()) {
      events.push_back({nullptr, op.getName().getStringRef(), &op});
      for (Block &inner : region)
        listTraffic(inner, isListed, events);
    }
    if (events.size() == start + op.getNumRegions())
      events.truncate(start);
    else
      events.push_back({nullptr, "end", &op});
  }
}

/// Matches both sides of some channels.
LogicalResult verifyTraffic(KernelOp kernel, Role reader, ArrayRef<Value> channels) {
  SmallVector<Event> sent;
  SmallVector<Event> received;
  auto isListed = [&](Operation *op) {
    return llvm::is_contained(channels, op->getOperands().back());
  };
  auto sends = [&](Operation *op) { return isa<AcquireOp, LendOp, SendOp>(op) && isListed(op); };
  auto receives = [&](Operation *op) {
    return isa<WaitOp, ReceiveOp>(op) && runsIn(op, reader) && isListed(op);
  };
  for (auto role : kernel.getOps<WarpRoleOp>()) {
    listTraffic(*role.getBody(), sends, sent);
    listTraffic(*role.getBody(), receives, received);
  }
  auto [send, receive] = std::mismatch(sent.begin(), sent.end(), received.begin(), received.end());
  if (send == sent.end() && receive == received.end())
    return success();
  return (receive != received.end() ? receive : send)
      ->op->emitOpError("has no counterpart at this point of the other role");
}

LogicalResult verifyKernel(KernelOp kernel) {
  for (auto role : kernel.getOps<WarpRoleOp>()) {
    Holdings held;
    if (failed(verifyBlock(*role.getBody(), held)))
      return failure();
    if (held != Holdings())
      return role.emitOpError("ends while it holds a slot or the turn");
  }
  if (!kernel.getSchedule().hasProducer())
    return success();

  for (Role reader : kRoles) {
    std::map<Role, SmallVector<Value>> byFiller;
    for (auto channel : kernel.getOps<ChannelOp>()) {
      bool isUnread = llvm::none_of(kRoles, [&](Role role) { return isReadBy(channel, role); });
      if (isUnread ? reader != Role::Consumer : !isReadBy(channel, reader))
        continue;
      if (!channel.getType().getSlot().getTensorMemory() && getFiller(channel) != Role::Consumer)
        byFiller[getFiller(channel)].push_back(channel);
      else if (failed(verifyTraffic(kernel, reader, channel.getResult())))
        return failure();
    }
    for (const auto &[filler, channels] : byFiller)
      if (failed(verifyTraffic(kernel, reader, channels)))
        return failure();
  }
  return success();
}

struct VerifyProtocol : impl::VerifyProtocolBase<VerifyProtocol> {
  void runOnOperation() override {
    if (failed(verifyKernel(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace kiln::compiler
