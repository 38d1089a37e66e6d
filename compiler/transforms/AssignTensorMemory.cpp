// On sm100 an MMA's result is in tensor memory, and so is its left operand unless that was loaded.
// This pass gives each such tile its columns, and moves it to and from registers:
//
//   resident accumulator   a carried tile that its loops only rescale and add MMAs to. It is
//                          deposited before them and read after them.
//   any other result       is read just before its first use. An accumulator is added in registers.
//   left operand           is deposited where it is computed.
//
// If the columns run out, tiles that are never live together share theirs, until the kernel fits.
// So attention's weights may overwrite its scores. kiln-assign-stages later respects that sharing.
//
// This runs before loops are peeled, so that all copies of an MMA share their columns.

#include "compiler/analysis/RowSplit.h"
#include "compiler/support/Diagnostics.h"
#include "compiler/support/Lifetimes.h"
#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNTENSORMEMORY
#include "compiler/transforms/Passes.h.inc"

namespace {

constexpr int64_t kColumnAlignment = 16;

int64_t getWidth(MmaOp mma) { return getMmaColumns(mma.getRhsPart(), mma.getTransposeRhs()); }

bool isAccumulator(OpOperand &use) {
  return isa<MmaOp>(use.getOwner()) && use.getOperandNumber() == 2;
}

void nameRescale(MapOp map) {
  auto scaling = matchRowScaling(map);
  if (scaling && map->hasOneUse() && isAccumulator(*map->use_begin()))
    IRRewriter(map).replaceOpWithNewOp<RescaleOp>(map, scaling->first, scaling->second);
}

/// Lists the values that a carried tile takes, and says whether it can be resident.
bool followAccumulator(TileLoopOp loop, unsigned index, SmallVector<Value> &values) {
  for (Value value = loop.getCarried()[index]; value.hasOneUse();) {
    values.push_back(value);
    OpOperand &use = *value.use_begin();
    Operation *user = use.getOwner();
    unsigned operand = use.getOperandNumber();
    if (user->getBlock() != loop.getBody())
      return false;
    if (isa<YieldOp>(user))
      return operand == index;
    if (auto inner = dyn_cast<TileLoopOp>(user);
        inner && followAccumulator(inner, operand - 1, values))
      value = inner.getResult(operand - 1);
    else if (isAccumulator(use) || (isa<RescaleOp>(user) && operand == 0))
      value = user->getResult(0);
    else
      return false;
  }
  return false;
}

class Allocator {
public:
  explicit Allocator(KernelOp kernel) : kernel(kernel), split(splitRows(kernel)) {}

  LogicalResult run() {
    kernel.walk(nameRescale);
    kernel.walk<WalkOrder::PreOrder>([&](TileLoopOp loop) {
      for (unsigned index = 0; index < loop.getNumResults(); ++index)
        keepResident(loop, index);
    });
    kernel.walk([&](MmaOp mma) {
      placeOperand(mma.getLhsMutable());
      if (!mma.getType().getTensorMemory())
        placeResult(mma);
    });
    if (used > kTensorMemoryColumns)
      shareColumns();
    if (used <= kTensorMemoryColumns)
      return success();
    return emitScheduleError(kernel) << "it needs " << llvm::join(terms, " + ") << " = " << used
                                     << " columns of tensor memory, and a block has "
                                     << kTensorMemoryColumns << "; use smaller tiles";
  }

private:
  int64_t countPieces(TileType tile) const { return tile.getRows() / split.blocks / split.mmaRows; }

  TileType allocate(Value value, int64_t width) {
    auto tile = cast<TileType>(value.getType());
    int64_t pieces = countPieces(tile);
    width = llvm::divideCeilSigned(width, kColumnAlignment) * kColumnAlignment;
    terms.push_back(
        llvm::formatv("{0} x {1} ({2}x{3})", pieces, width, tile.getRows(), tile.getColumns()));
    int64_t column = std::exchange(used, used + pieces * width);
    return tile.withLayout(
        TensorMemoryAttr::get(kernel.getContext(), column, width, split.mmaRows, split.teams));
  }

  /// Allocates again, with sharing. Each range of columns allocated so far is one tenant, together
  /// with all the values that it holds.
  void shareColumns() {
    struct Tenant {
      SmallVector<Value> values;
      Lifetime lifetime;
    };
    // The widest go first, so that each fits the columns of any before it.
    std::map<std::pair<int64_t, int64_t>, Tenant> tenants;
    Lifetimes lifetimes(kernel);
    kernel.walk([&](Operation *op) {
      for (Value value : listDefinedTiles(op)) {
        TensorMemoryAttr columns = getTensorMemory(value);
        if (!columns)
          continue;
        Tenant &tenant = tenants[{-columns.getWidth(), columns.getColumn()}];
        tenant.values.push_back(value);
        if (auto result = dyn_cast<OpResult>(value))
          tenant.lifetime.extend(lifetimes.of(result));
      }
    });

    int64_t excess = std::exchange(used, 0) - kTensorMemoryColumns;
    terms.clear();
    SmallVector<std::pair<TileType, SmallVector<Lifetime>>> places;
    for (const Tenant &tenant : llvm::make_second_range(tenants)) {
      TileType type = getTileType(tenant.values.front());
      int64_t width = type.getTensorMemory().getWidth();
      auto *place = llvm::find_if(places, [&](const auto &taken) {
        return excess > 0 && taken.first.getRows() == type.getRows() &&
               llvm::none_of(taken.second,
                             [&](Lifetime other) { return other.overlaps(tenant.lifetime); });
      });
      if (place == places.end()) {
        places.push_back({allocate(tenant.values.front(), width), {}});
        place = &places.back();
      } else {
        excess -= countPieces(type) * width;
      }
      place->second.push_back(tenant.lifetime);
      for (Value value : tenant.values)
        value.setType(type.withLayout(place->first.getLayout()));
    }
  }

  /// Moves a result to `type`, from where its users read it.
  static void moveAndRead(Value result, TileType type) {
    Type inRegisters = result.getType();
    result.setType(type);
    if (Operation *user = findFirstUser(result)) {
      OpBuilder b(user);
      auto read = ReadOp::create(b, result.getLoc(), inRegisters, result);
      result.replaceAllUsesExcept(read, read);
    }
  }

  void keepResident(TileLoopOp loop, unsigned index) {
    SmallVector<Value> values;
    Value result = loop.getResult(index);
    if (getTensorMemory(result) || !followAccumulator(loop, index, values))
      return;
    int64_t width = 0;
    for (Value value : values)
      if (auto mma = value.getDefiningOp<MmaOp>())
        width = std::max(width, getWidth(mma));
    if (width == 0)
      return;

    TileType type = allocate(result, width);
    OpBuilder b(loop);
    OpOperand &init = loop.getInitsMutable()[index];
    init.set(DepositOp::create(b, loop.getLoc(), type, init.get()));
    for (Value value : values)
      value.setType(type);
    moveAndRead(result, type);
  }

  void placeOperand(OpOperand &lhs) {
    auto tile = cast<TileType>(lhs.get().getType());
    if (!tile.isInRegisters())
      return;
    Value &deposit = deposits[lhs.get()];
    if (!deposit) {
      OpBuilder b(kernel);
      b.setInsertionPointAfterValue(lhs.get());
      int64_t words = tile.getColumns() * getElementBytes(tile.getElementType()) / 4;
      deposit =
          DepositOp::create(b, lhs.getOwner()->getLoc(), allocate(lhs.get(), words), lhs.get());
    }
    lhs.set(deposit);
  }

  void placeResult(MmaOp mma) {
    if (Value acc = mma.getAcc()) {
      ImplicitLocOpBuilder b(mma.getLoc(), mma->getNextNode());
      auto sum = MapOp::create(b, mma.getType(), ValueRange{acc, mma},
                               [&](OpBuilder &, ValueRange terms) -> Value {
                                 return arith::AddFOp::create(b, terms[0], terms[1]);
                               });
      mma.getResult().replaceAllUsesExcept(sum, sum);
      mma.getAccMutable().clear();
    }
    moveAndRead(mma, allocate(mma, getWidth(mma)));
  }

  KernelOp kernel;
  RowSplit split;
  int64_t used = 0;
  SmallVector<std::string> terms;
  DenseMap<Value, Value> deposits;
};

struct AssignTensorMemory : impl::AssignTensorMemoryBase<AssignTensorMemory> {
  void runOnOperation() override {
    if (!getOperation().getSchedule().hasTensorMemory())
      return markAllAnalysesPreserved();
    if (failed(Allocator(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln::compiler
