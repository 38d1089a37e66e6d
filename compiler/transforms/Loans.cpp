#include "compiler/transforms/Loans.h"

#include "compiler/support/SharedMemory.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr int64_t kFactorDepth = 2;

/// The tile in tensor memory that `op` reads into registers or writes, or null.
static TileType getTouched(Operation *op) {
  if (!isa<MmaOp, ReadOp, DepositOp, RescaleOp>(op))
    return nullptr;
  auto tile = cast<TileType>((isa<ReadOp>(op) ? op->getOperand(0) : op->getResult(0)).getType());
  return tile.getTensorMemory() ? tile : nullptr;
}

Loans::Loans(KernelOp kernel)
    : rescaler(kernel.getSchedule().getCorrection() != 0 ? Role::Corrector : Role::Consumer) {
  kernel.walk([&](Operation *op) {
    TileType type = getTouched(op);
    if (!type)
      return;
    Tile &tile = tiles[type];
    if (!tile.buffer) {
      auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), kernel.getBody());
      tile.buffer = BufferOp::create(b, type, /*offset=*/nullptr);
    }
    if (isa<MmaOp>(op) || tile.channels.contains(getBorrower(op)))
      return;
    tile.channels[getBorrower(op)] = declareChannel(kernel, ChannelType::get(1, type));
    if (getBorrower(op) == Role::Corrector) {
      TileType column = cast<RescaleOp>(op).getFactors().getType();
      tile.factors = declareChannel(
          kernel,
          ChannelType::get(kFactorDepth, column.withLayout(SharedAttr::get(op->getContext(), 0))));
    }
  });
}

Role Loans::getBorrower(Operation *op) const {
  return isa<RescaleOp>(op) ? rescaler : Role::Consumer;
}

SmallVector<Role> Loans::listRoles(Operation *op) const {
  if (!getTouched(op))
    return {};
  if (isa<MmaOp>(op))
    return {Role::Issuer};
  return {Role::Issuer, Role::Consumer, getBorrower(op)};
}

bool Loans::needs(Role role) const {
  return llvm::any_of(llvm::make_second_range(tiles), [&](const Tile &tile) {
    return role == Role::Issuer || tile.channels.contains(role);
  });
}

void Loans::drain(ImplicitLocOpBuilder &b, const Tile &tile) {
  for (Value channel : llvm::make_second_range(tile.channels))
    DrainOp::create(b, channel);
}

void Loans::lend(ImplicitLocOpBuilder &b, Tile &tile, Role borrower) {
  OpBuilder::InsertionGuard guard(b);
  if (IssueOp mma = std::exchange(tile.latestMma, nullptr); mma && mma->getBlock() == b.getBlock())
    b.setInsertionPointAfter(mma);
  else
    drain(b, tile);
  LendOp::create(b, tile.channels[borrower]);
}

void Loans::issue(ImplicitLocOpBuilder &b, MmaOp mma, IRMapping &mapping) {
  SmallVector<Tile *, 2> touched{&tiles[mma.getType()]};
  if (getTensorMemory(mma.getLhs()))
    touched.push_back(&tiles[mma.getLhs().getType()]);
  for (Tile *tile : touched)
    drain(b, *tile);
  Value lhs = touched.size() > 1 ? touched[1]->buffer : mapping.lookup(mma.getLhs());
  auto issued = IssueOp::create(b, lhs, mapping.lookup(mma.getRhs()), touched[0]->buffer,
                                mma.getTransposeLhs(), mma.getTransposeRhs(), bool(mma.getAcc()),
                                mma.getLhsWindowAttr(), mma.getRhsWindowAttr());
  for (Tile *tile : touched)
    tile->latestMma = issued;
}

bool Loans::copy(ImplicitLocOpBuilder &b, Operation *op, Role role, IRMapping &mapping) {
  if (!getTouched(op))
    return false;
  Tile &tile = tiles[getTouched(op)];
  auto borrow = [&]() -> Value { return WaitOp::create(b, tile.channels[role]); };
  if (auto mma = dyn_cast<MmaOp>(op)) {
    issue(b, mma, mapping);
  } else if (role == Role::Issuer) {
    lend(b, tile, getBorrower(op));
  } else if (auto read = dyn_cast<ReadOp>(op)) {
    mapping.map(read.getResult(), ReadOp::create(b, read.getType(), borrow()).getResult());
  } else if (auto deposit = dyn_cast<DepositOp>(op)) {
    WriteOp::create(b, mapping.lookup(deposit.getTile()), borrow());
  } else if (Value factors = cast<RescaleOp>(op).getFactors(); role == Role::Corrector) {
    Value received = ReadOp::create(b, factors.getType(), WaitOp::create(b, tile.factors));
    CorrectOp::create(b, borrow(), received);
  } else if (rescaler == Role::Corrector) {
    Value slot = AcquireOp::create(b, tile.factors);
    WriteOp::create(b, mapping.lookup(factors), slot);
    CommitOp::create(b, slot);
  } else {
    CorrectOp::create(b, borrow(), mapping.lookup(factors));
  }
  return true;
}

} // namespace kiln::compiler
