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

/// Whether `op` is a deposit that takes the columns of the read just before it.
static bool endsSwap(Operation *op) {
  auto deposit = dyn_cast_if_present<DepositOp>(op);
  auto read = deposit ? dyn_cast_if_present<ReadOp>(op->getPrevNode()) : nullptr;
  return read && getTensorMemory(read.getSource()) == getTensorMemory(deposit) &&
         deposit.getTile() != read.getResult();
}

Loans::Loans(KernelOp kernel)
    : rescaler(kernel.getSchedule().getCorrection() != 0 ? Role::Corrector : Role::Consumer) {
  kernel.walk([&](Operation *op) {
    if (TileType type = getTouched(op); type && !getColumns(type).buffers.contains(type)) {
      auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), kernel.getBody());
      getColumns(type).buffers[type] = BufferOp::create(b, type, /*offset=*/nullptr);
    }
  });
  kernel.walk([&](Operation *op) {
    TileType type = getTouched(op);
    if (!type || endsSwap(op))
      return;
    Columns &columns = getColumns(type);
    if (auto mma = dyn_cast<MmaOp>(op); mma && (mma.getAcc() || columns.buffers.size() == 1))
      return;
    if (Value &channel = columns.channels[{type, getBorrower(op)}]; !channel)
      channel = declareChannel(kernel, ChannelType::get(1, type));
    if (getBorrower(op) == Role::Corrector && !columns.factors) {
      TileType column = cast<RescaleOp>(op).getFactors().getType();
      columns.factors = declareChannel(
          kernel,
          ChannelType::get(kFactorDepth, column.withLayout(SharedAttr::get(op->getContext(), 0))));
    }
  });
}

Role Loans::getBorrower(Operation *op) const {
  return isa<MmaOp>(op) ? Role::Issuer : isa<RescaleOp>(op) ? rescaler : Role::Consumer;
}

SmallVector<Role> Loans::listRoles(Operation *op) const {
  if (!getTouched(op))
    return {};
  if (isa<MmaOp>(op))
    return {Role::Issuer};
  return {Role::Issuer, Role::Consumer, getBorrower(op)};
}

bool Loans::needs(Role role) const {
  return llvm::any_of(llvm::make_second_range(columnsAt), [&](const Columns &columns) {
    return role == Role::Issuer || (role == Role::Corrector && columns.factors);
  });
}

void Loans::drain(ImplicitLocOpBuilder &b, const Columns &columns) {
  for (Value channel : llvm::make_second_range(columns.channels))
    DrainOp::create(b, channel);
}

void Loans::lend(ImplicitLocOpBuilder &b, Columns &columns, Value channel) {
  OpBuilder::InsertionGuard guard(b);
  if (IssueOp mma = std::exchange(columns.latestMma, nullptr);
      mma && mma->getBlock() == b.getBlock())
    b.setInsertionPointAfter(mma);
  else
    drain(b, columns);
  LendOp::create(b, channel);
}

void Loans::issue(ImplicitLocOpBuilder &b, MmaOp mma, IRMapping &mapping) {
  TileType lhs = mma.getLhs().getType();
  SmallVector<Columns *, 2> touched{&getColumns(mma.getType())};
  if (lhs.getTensorMemory())
    touched.push_back(&getColumns(lhs));
  for (Columns *columns : touched)
    drain(b, *columns);
  if (Value own = touched[0]->channels.lookup({mma.getType(), Role::Issuer});
      own && !mma.getAcc()) {
    LendOp::create(b, own);
    WaitOp::create(b, own);
  }
  auto issued = IssueOp::create(
      b, lhs.getTensorMemory() ? touched[1]->buffers.at(lhs) : mapping.lookup(mma.getLhs()),
      mapping.lookup(mma.getRhs()), touched[0]->buffers.at(mma.getType()), mma.getTransposeLhs(),
      mma.getTransposeRhs(), bool(mma.getAcc()), mma.getLhsWindowAttr(), mma.getRhsWindowAttr());
  for (Columns *columns : touched)
    columns->latestMma = issued;
}

bool Loans::copy(ImplicitLocOpBuilder &b, Operation *op, Role role, IRMapping &mapping) {
  TileType type = getTouched(op);
  if (!type || endsSwap(op))
    return bool(type);
  Columns &columns = getColumns(type);
  Value channel = columns.channels.lookup({type, getBorrower(op)});
  auto borrow = [&]() -> Value { return WaitOp::create(b, channel); };
  if (auto mma = dyn_cast<MmaOp>(op)) {
    issue(b, mma, mapping);
  } else if (role == Role::Issuer) {
    lend(b, columns, channel);
  } else if (endsSwap(op->getNextNode())) {
    Value result = op->getResult(0);
    Value next = mapping.lookup(cast<DepositOp>(op->getNextNode()).getTile());
    mapping.map(result, SwapOp::create(b, result.getType(), borrow(), next).getResult());
  } else if (auto read = dyn_cast<ReadOp>(op)) {
    mapping.map(read.getResult(), ReadOp::create(b, read.getType(), borrow()).getResult());
  } else if (auto deposit = dyn_cast<DepositOp>(op)) {
    WriteOp::create(b, mapping.lookup(deposit.getTile()), borrow());
  } else if (Value factors = cast<RescaleOp>(op).getFactors(); role == Role::Corrector) {
    Value received = ReadOp::create(b, factors.getType(), WaitOp::create(b, columns.factors));
    CorrectOp::create(b, borrow(), received);
  } else if (rescaler == Role::Corrector) {
    Value slot = AcquireOp::create(b, columns.factors);
    WriteOp::create(b, mapping.lookup(factors), slot);
    CommitOp::create(b, slot);
  } else {
    CorrectOp::create(b, borrow(), mapping.lookup(factors));
  }
  return true;
}

} // namespace kiln::compiler
