// Scatters. Atomics are costly, so whatever goes to one place is combined first:
//
//   1. within each thread, the registers that the indices' variance puts together;
//   2. if the whole warp turns out to name one place, as it does wherever a bucket is clamped,
//      everything else, and also the following tiles of a loop for as long as they name it too;
//      otherwise the lanes that the variance puts together.
//
// Zeros, which are what masked pairs give, are never sent.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Real.h"
#include "compiler/support/Ordering.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

/// The lanes of an accumulator are 8 rows of 4, and each holds two neighbouring columns.
constexpr Offset kLaneGrid{8, 4};

class Scatter {
public:
  Scatter(Emitter &e, ScatterOp op) : e(e), b(e.b), op(op) {}

  void emit() {
    e.signature.getUse(op.getTensor()).written = true;
    if (isOrdered(op.getTensor()))
      emitSyncConsumers(e);
    SmallVector<Update> updates = combineRegisters();
    auto branch = scf::IfOp::create(b, emitPlacesDiffer(updates), /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(branch.thenYield());
    if (op.getVariance() == Variance::Diagonal)
      sendByDiagonals(updates);
    else if (op.getVariance() != Variance::Uniform)
      for (const Update &update : updates)
        send(combineLanes(update), leadsItsLanes());
    b.setInsertionPoint(branch.elseYield());
    Update all = updates.front();
    for (const Update &update : llvm::drop_begin(updates))
      all.value = combine(all.value, update.value);
    // Which work items a block gets may vary, so nothing is held from one to the next.
    auto loop = op->getParentOfType<scf::WhileOp>();
    if (loop && loop->getParentOfType<scf::WhileOp>() && !isOrdered(op.getTensor()))
      hold(all);
    else
      sendByWarp(all);
  }

private:
  struct Update {
    /// An f32 for a sum. For a maximum it is a magnitude's bits, which order NaN last.
    Value value;
    SmallVector<Scalar> indices;
    /// The column less the row of its first register, counted from the thread's origin.
    int64_t diagonal = 0;
  };

  bool adds() { return op.getCombine() == Combine::Add; }
  Value getZero() { return adds() ? constantF32(b, 0) : Value(constantI32(b, 0)); }
  Value combine(Value x, Value y) { return adds() ? Value(Real(b, x) + y) : max(Scalar(b, x), y); }
  Value orZero(Scalar isKept, Value x) { return arith::SelectOp::create(b, isKept, x, getZero()); }

  /// Equal for elements that surely go to one place.
  std::pair<int64_t, int64_t> getKey(Offset offset) {
    switch (op.getVariance()) {
    case Variance::Uniform:
      return {};
    case Variance::Row:
      return {offset.row, 0};
    case Variance::Column:
      return {0, offset.column};
    case Variance::Diagonal:
      return {0, offset.column - offset.row};
    case Variance::Element:
      break;
    }
    return {offset.row, offset.column};
  }

  /// The step through `kLaneGrid` to a lane whose registers go to the same places, and how many
  /// lanes such steps reach.
  std::pair<Offset, int64_t> getLaneStep() {
    switch (op.getVariance()) {
    case Variance::Row:
      return {{0, 1}, kLaneGrid.column};
    case Variance::Column:
      return {{1, 0}, kLaneGrid.row};
    case Variance::Diagonal:
      return {{2, 1}, kLaneGrid.column};
    default:
      return {kLaneGrid, 1};
    }
  }

  SmallVector<Update> combineRegisters() {
    DistributedAttr layout = op.getValues().getType().getDistribution();
    Scalar isFirst = e.holdsFirstCopy(layout);
    auto indices = llvm::map_to_vector(op.getIndices(), [&](Value tile) { return e.get(tile); });
    llvm::MapVector<std::pair<int64_t, int64_t>, Update> updates;
    for (auto [n, offset, element] :
         llvm::enumerate(getRegisterOffsets(layout), e.get(op.getValues()))) {
      Value value = element;
      if (!adds())
        value = Scalar(b, arith::BitcastOp::create(b, b.getI32Type(), value)) & INT32_MAX;
      value = orZero(isFirst, value);
      Update &update = updates[getKey(offset)];
      if (!update.value)
        for (const Values &dim : indices)
          update.indices.emplace_back(b, dim[n]);
      update.diagonal = offset.column - offset.row;
      update.value = update.value ? combine(update.value, value) : value;
    }
    return llvm::to_vector(llvm::make_second_range(updates));
  }

  Scalar emitPlacesDiffer(ArrayRef<Update> updates) {
    if (op.getVariance() == Variance::Uniform)
      return constantBool(b, false);
    Scalar difference = constantI32(b, 0);
    for (auto [dim, own] : llvm::enumerate(updates.front().indices)) {
      difference = difference | (own ^ e.emitFromFirstLane(own));
      for (const Update &update : updates.drop_front())
        difference = difference | (own ^ update.indices[dim]);
    }
    return e.emitAnyLane(difference.differs(0));
  }

  /// Adds to the update that the thread is holding back. If that one was for another place, it is
  /// sent first.
  void hold(const Update &update) {
    Values variables;
    for (size_t count = 0; count <= update.indices.size(); ++count)
      variables.push_back(e.createVariable());
    Update held = load(variables);
    Scalar moves = constantBool(b, false);
    for (auto [old, now] : llvm::zip(held.indices, update.indices))
      moves = moves | old.differs(now);
    moves = e.emitAnyLane(moves);
    e.emitIf(moves, [&] { sendByWarp(held); });
    save({combine(orZero(!moves, held.value), update.value), update.indices}, variables);

    e.afterLoop([self = *this, variables]() mutable {
      Update last = self.load(variables);
      self.sendByWarp(last);
      self.save({self.getZero(), last.indices}, variables);
      self.e.emitReconverge();
    });
  }

  /// The first variable has the value's bits, and the others have the indices.
  Update load(ValueRange variables) {
    Update update{LLVM::LoadOp::create(b, getZero().getType(), variables.front()), {}};
    for (Value variable : variables.drop_front())
      update.indices.emplace_back(b, LLVM::LoadOp::create(b, b.getI32Type(), variable));
    return update;
  }

  void save(const Update &update, ValueRange variables) {
    LLVM::StoreOp::create(b, update.value, variables.front());
    for (auto [index, variable] : llvm::zip(update.indices, variables.drop_front()))
      LLVM::StoreOp::create(b, index, variable);
  }

  void sendByWarp(Update all) {
    for (int64_t bit = 1; bit < kWarpSize; bit *= 2)
      all.value = combine(all.value, e.emitButterfly(all.value, bit));
    send(all, e.getLane().equals(0));
  }

  Scalar leadsItsLanes() {
    Offset step = getLaneStep().first;
    return (e.getLane() / kLaneGrid.column < step.row) |
           (e.getLane() % kLaneGrid.column < step.column);
  }

  /// Combines the updates of lanes that go to one place, into the lane for which `leadsItsLanes`
  /// holds.
  Update combineLanes(Update update) {
    auto [step, lanes] = getLaneStep();
    Scalar row = e.getLane() / kLaneGrid.column;
    Scalar column = e.getLane() % kLaneGrid.column;
    for (int64_t steps = 1; steps < lanes; steps *= 2) {
      Value other =
          e.emitFromLaterLane(update.value, steps * (step.row * kLaneGrid.column + step.column));
      Scalar exists = (row < kLaneGrid.row - steps * step.row) &
                      (column < kLaneGrid.column - steps * step.column);
      update.value = combine(update.value, orZero(exists, other));
    }
    return update;
  }

  /// Several registers of several lanes lie on each diagonal. Here lane n collects the n-th of each
  /// 32, so that the warp sends each once, and neighbours together.
  void sendByDiagonals(ArrayRef<Update> updates) {
    // Where the leading lanes' origins lie, from the last row's first lane to the first row's last.
    constexpr int64_t kLeast = 1 - kLaneGrid.row, kMost = 2 * (kLaneGrid.column - 1);
    auto sums =
        llvm::map_to_vector(updates, [&](const Update &update) { return combineLanes(update); });
    auto [lowest, highest] =
        std::ranges::minmax(llvm::map_to_vector(updates, std::mem_fn(&Update::diagonal)));
    for (int64_t first = lowest + kLeast; first <= highest + kMost; first += kWarpSize) {
      Update collected{getZero(), updates.front().indices};
      for (const Update &sum : sums) {
        if (sum.diagonal + kMost < first || sum.diagonal + kLeast >= first + kWarpSize)
          continue;
        Scalar origin = e.getLane() + (first - sum.diagonal);
        Scalar exists = (origin >= kLeast) & (origin <= kMost);
        Scalar row = max(origin.constant(0) - origin, origin & 1);
        Scalar leader = row * kLaneGrid.column + (origin + row) / 2;
        collected.value =
            combine(collected.value, orZero(exists, e.emitFromLane(sum.value, leader)));
        for (auto [dim, index] : llvm::enumerate(collected.indices))
          if (Value(updates.front().indices[dim]) !=
              Value(updates.back().indices[dim])) // Otherwise the index is uniform.
            index = select(exists, Scalar(b, e.emitFromLane(sum.indices[dim], leader)), index);
      }
      send(collected, constantBool(b, true));
    }
  }

  void send(const Update &update, Scalar isSender) {
    Value value = update.value;
    Scalar isZero = adds() ? Real(b, value).equals(0.0) : Scalar(b, value).equals(0);
    e.emitIf(isSender & !isZero & emitInBounds(e, op.getTensor(), update.indices), [&] {
      auto kind = adds() ? LLVM::AtomicBinOp::fadd : LLVM::AtomicBinOp::max;
      if (op.getTensor().getType().getElementType().isInteger()) {
        value = e.emitIntrinsic("llvm.nvvm.f2ll.rn", b.getI64Type(), value);
        kind = LLVM::AtomicBinOp::add;
      }
      emitAtomic(e, kind, emitAddress(e, op.getTensor(), update.indices), value);
    });
  }

  Emitter &e;
  ImplicitLocOpBuilder &b;
  ScatterOp op;
};

} // namespace

void emit(Emitter &e, ScatterOp op) {
  Scatter(e, op).emit();
  e.emitReconverge();
}

} // namespace kiln::compiler
