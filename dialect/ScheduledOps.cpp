#include "dialect/Dialect.h"
#include "dialect/Layout.h"
#include "dialect/Verifiers.h"

using namespace mlir;
using namespace kiln::ir;

bool kiln::ir::runsIn(Operation *op, Role role) {
  auto parent = op->getParentOfType<WarpRoleOp>();
  return parent && parent.getRole() == role;
}

ScheduleAttr kiln::ir::getSchedule(Operation *op) {
  auto kernel = isa<KernelOp>(op) ? cast<KernelOp>(op) : op->getParentOfType<KernelOp>();
  return kernel.getSchedule();
}

bool kiln::ir::mayLoad(Operation *op) {
  return runsIn(op, Role::Producer) || runsIn(op, Role::Copier) ||
         (runsIn(op, Role::Consumer) && !getSchedule(op).hasProducer());
}

bool kiln::ir::mayRead(Operation *op) {
  return op->getParentOfType<WarpRoleOp>() && !runsIn(op, Role::Producer) &&
         !runsIn(op, Role::Copier);
}

bool kiln::ir::mayMultiply(Operation *op) {
  return runsIn(op, Role::Consumer) || runsIn(op, Role::Feeder);
}

Operation *kiln::ir::getSlotSource(Value slot) {
  auto argument = dyn_cast<BlockArgument>(slot);
  auto loop =
      dyn_cast<scf::WhileOp>(argument ? argument.getOwner()->getParentOp() : slot.getDefiningOp());
  if (!loop)
    return slot.getDefiningOp();
  unsigned index = argument ? argument.getArgNumber() : cast<OpResult>(slot).getResultNumber();
  bool isEntering = argument && argument.getOwner() == loop.getBeforeBody();
  return getSlotSource(isEntering ? loop.getInits()[index]
                                  : loop.getConditionOp().getArgs()[index]);
}

Role kiln::ir::getFiller(Value channel) {
  for (Operation *user : channel.getUsers())
    if (auto role = user->getParentOfType<WarpRoleOp>();
        role && isa<AcquireOp, LendOp, SendOp>(user))
      return role.getRole();
  return Role::Producer;
}

bool kiln::ir::isReadBy(Value channel, Role role) {
  return llvm::any_of(channel.getUsers(), [&](Operation *user) {
    return isa<WaitOp, ReceiveOp>(user) && runsIn(user, role);
  });
}

LogicalResult WarpRoleOp::verify() {
  for (Operation *next = (*this)->getNextNode(); next; next = next->getNextNode()) {
    auto other = dyn_cast<WarpRoleOp>(next);
    if (!other || other.getRole() == getRole())
      return emitOpError("may be followed only by the kernel's other roles");
  }
  std::optional<uint64_t> registers = getRegisters();
  if (registers && (*registers < 24 || *registers > 256 || *registers % 8 != 0))
    return emitOpError("takes 24 to 256 registers in eights, not ") << *registers;
  return success();
}

static LogicalResult verifyAcquired(Operation *op, Value slot) {
  if (!slot.getDefiningOp<AcquireOp>())
    return op->emitOpError("needs a slot that comes from kiln.acquire");
  return success();
}

static LogicalResult verifySwizzled(Operation *op, TileType tile) {
  if (!tile.isSwizzled())
    return op->emitOpError("needs swizzled shared memory");
  return success();
}

LogicalResult AsyncCopyOp::verify() {
  TileType slot = getSlot().getType();
  return success(succeeded(verifyTileAccess(*this, getTensor().getType(), getOffsets(), slot)) &&
                 succeeded(verifyCorner(*this, getWindowAttr(), slot)) &&
                 succeeded(verifySwizzled(*this, slot)) &&
                 succeeded(verifyAcquired(*this, getSlot())));
}

LogicalResult WriteOp::verify() {
  TileType tile = getTile().getType();
  TileType slot = getSlot().getType();
  if (slot.getTensorMemory())
    return verifyDeposit(*this, tile, slot);
  bool exchanges = mayMultiply(*this) && tile.getRows() > 1 && tile.getColumns() > 1;
  return success(
      succeeded((exchanges ? verifyExchangedMatrix : verifyStagedVector)(*this, tile, slot)) &&
      succeeded(verifyAcquired(*this, getSlot())));
}

LogicalResult CommitOp::verify() {
  if (failed(verifyAcquired(*this, getSlot())))
    return failure();
  auto fills = llvm::make_filter_range(getSlot().getUsers(), llvm::IsaPred<AsyncCopyOp, WriteOp>);
  if (!llvm::hasSingleElement(fills) || (*fills.begin())->getBlock() != (*this)->getBlock())
    return emitOpError("needs its slot filled exactly once, in its own block");
  return success();
}

LogicalResult ReleaseOp::verify() {
  if (!isa_and_present<WaitOp>(getSlotSource(getSlot())))
    return emitOpError("needs a slot that comes from kiln.wait");
  return success();
}

LogicalResult SendOp::verify() {
  return verifyMessage(*this, getChannel().getType(), std::ssize(getValues()));
}

LogicalResult ReceiveOp::verify() {
  return verifyMessage(*this, getChannel().getType(), std::ssize(getValues()));
}

LogicalResult AsyncMmaOp::verify() {
  if (!getResult().hasOneUse())
    return emitOpError("must be awaited exactly once");
  return verifyMatrixProduct(*this, getType().getTile());
}

LogicalResult AsyncStoreOp::verify() {
  TileType tile = getTile().getType();
  TileType buffer = getBuffer().getType();
  if (buffer.getRows() % tile.getRows() != 0)
    return emitOpError("needs a buffer with the tile's rows, for each group of its columns");
  return success(
      succeeded(verifyStore(*this, getTensor().getType(), getOffsets(), tile, getAdd())) &&
      succeeded(verifySwizzled(*this, buffer)));
}
