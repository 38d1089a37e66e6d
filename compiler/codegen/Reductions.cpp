// Sums, maxima and prefix sums. Each goes through the digits of a layout (see Layout.h) that run
// along its axis: a register's within the thread, a lane's by shuffles, and a warp's through
// scratch.

#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Scratch.h"
#include "dialect/Layout.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static Value combine(Emitter &e, Reduction kind, Value a, Value b) {
  if (a.getType().isInteger())
    return kind == Reduction::Sum ? Scalar(e.b, a) + b : max(Scalar(e.b, a), b);
  return kind == Reduction::Sum ? Real(e.b, a) + b : max(Real(e.b, a), b);
}

static Value zeroIf(Emitter &e, Value condition, Value value) {
  Value zero = arith::ConstantOp::create(e.b, e.b.getZeroAttr(value.getType()));
  return arith::SelectOp::create(e.b, condition, zero, value);
}

/// Two chains, so that a warp with two rows always has an instruction ready.
static Value reduceRegisters(Emitter &e, Reduction kind, ValueRange values) {
  SmallVector<Value, 2> chains(values.take_front(2));
  for (size_t index = 2; index < values.size(); ++index)
    chains[index % 2] = combine(e, kind, chains[index % 2], values[index]);
  return chains.size() == 2 ? combine(e, kind, chains[0], chains[1]) : chains[0];
}

/// Lanes hold copies of a tile only if it is a vector, and a sum must count them once.
static Value reduceInLane(Emitter &e, Reduction kind, TileType type, ValueRange values) {
  if (kind == Reduction::Max)
    return reduceRegisters(e, kind, values);
  Scalar isCopy = !isFirstCopy(e.getLane(), type.getDistribution().getLanes());
  return zeroIf(e, isCopy, reduceRegisters(e, kind, values));
}

static Value reduceLanes(Emitter &e, Reduction kind, Value value, TileType vector) {
  int64_t weight = 1;
  for (const Digit &digit : vector.getDistribution().getLanes()) {
    if (digit.stride == Offset{})
      for (int64_t bit = weight; bit < weight * digit.extent; bit *= 2)
        value = combine(e, kind, value, e.emitButterfly(value, bit));
    weight *= digit.extent;
  }
  return value;
}

/// Each of `warps` with one of its digits, which counts in steps of `weight`, set to each value.
static SmallVector<Scalar> varyDigit(ArrayRef<Scalar> warps, int64_t weight, int64_t extent) {
  SmallVector<Scalar> varied;
  for (int64_t value = 0; value < extent; ++value)
    for (Scalar warp : warps)
      varied.push_back(warp - warp / weight % extent * weight + value * weight);
  return varied;
}

/// Combines the `parts` of a vector over the warps that differ only in the digits for which
/// `areShares` holds.
static Values reduceWarps(Emitter &e, Operation *op, Reduction kind, const Values &parts,
                          TileType vector, function_ref<bool(size_t digit)> areShares) {
  SmallVector<Scalar> peers{e.getWarp()};
  int64_t weight = 1;
  for (auto [index, digit] : llvm::enumerate(vector.getDistribution().getWarps())) {
    if (areShares(index))
      peers = varyDigit(peers, weight, digit.extent);
    weight *= digit.extent;
  }
  if (peers.size() == 1)
    return parts;
  return llvm::map_to_vector(
      emitFromWarps(e, op, parts, vector.getDistribution().getLanes(), peers),
      [&](const Values &all) { return reduceRegisters(e, kind, all); });
}

Values reduceColumnGroups(Emitter &e, Operation *op, Reduction kind, const Values &parts,
                          TileType column) {
  return reduceWarps(e, op, kind, parts, column, [&](size_t digit) {
    return column.getDistribution().getWarps()[digit].stride == Offset{};
  });
}

Values gatherRow(TileType type, ValueRange elements, int64_t row) {
  Values values;
  for (auto [offset, value] : llvm::zip(getRegisterOffsets(type.getDistribution()), elements))
    if (offset.row == row)
      values.push_back(value);
  return values;
}

Real sumInLane(Emitter &e, TileType type, ValueRange elements, int64_t row) {
  Value sum = reduceInLane(e, Reduction::Sum, type, gatherRow(type, elements, row));
  if (isSharedByWarps(type))
    sum = zeroIf(e, !isFirstCopy(e.getWarp(), type.getDistribution().getWarps()), sum);
  return {e.b, sum};
}

Real sumLanes(Emitter &e, Real part, TileType vector) {
  return {e.b, reduceLanes(e, Reduction::Sum, part, vector)};
}

Real maximumInLane(Emitter &e, ValueRange row) {
  return {e.b, reduceRegisters(e, Reduction::Max, row)};
}

Real findMaximum(Emitter &e, ValueRange row, TileType vector) {
  return {e.b, reduceLanes(e, Reduction::Max, maximumInLane(e, row), vector)};
}

void emit(Emitter &e, ReduceOp op) {
  TileType tile = op.getTile().getType();
  TileType vector = op.getType();
  std::map<Offset, Values> held;
  for (auto [offset, element] :
       llvm::zip(getRegisterOffsets(tile.getDistribution()), e.get(op.getTile())))
    held[projectOffset(offset, vector)].push_back(element);

  Values parts;
  for (Offset offset : getRegisterOffsets(vector.getDistribution()))
    parts.push_back(
        reduceLanes(e, op.getKind(), reduceInLane(e, op.getKind(), tile, held[offset]), vector));
  e.set(op, reduceWarps(e, op, op.getKind(), parts, vector, [&](size_t digit) {
          return tile.getDistribution().getWarps()[digit] !=
                 vector.getDistribution().getWarps()[digit];
        }));
}

namespace {

/// Takes the digits along the axis from the least stride up. Those done so far span *blocks* of
/// consecutive elements. Each register has its prefix sum within its block, and all who hold part
/// of a block have its total. The next digit joins several blocks, and adds to each what precedes
/// it.
class PrefixSum {
public:
  PrefixSum(Emitter &e, PrefixSumOp op)
      : e(e), op(op), along(getCoordinate(op.getAxis())), layout(op.getType().getDistribution()),
        sums(e.get(op.getTile())) {
    for (auto [index, offset] : llvm::enumerate(getRegisterOffsets(layout)))
      blocks.push_back({offset, {index}, sums[index]});
  }

  Values emit() {
    std::map<int64_t, std::function<void()>> byStride;
    auto add = [&](ArrayRef<Digit> digits, void (PrefixSum::*join)(Digit, int64_t)) {
      for (int64_t weight = 1; const Digit &digit : digits) {
        if (digit.stride.*along != 0)
          byStride[digit.stride.*along] = [=, this] { (this->*join)(digit, weight); };
        weight *= digit.extent;
      }
    };
    add(layout.getRegisters(), &PrefixSum::joinRegisters);
    add(layout.getLanes(), &PrefixSum::joinLanes);
    add(layout.getWarps(), &PrefixSum::joinWarps);
    for (const auto &[stride, join] : byStride)
      join();
    return sums;
  }

private:
  struct Block {
    Offset first;
    SmallVector<size_t> registers;
    Value total;
  };

  Value add(Value a, Value b) { return combine(e, Reduction::Sum, a, b); }

  void precede(const Block &block, Value earlier) {
    for (size_t index : block.registers)
      sums[index] = add(earlier, sums[index]);
  }

  void joinRegisters(Digit digit, int64_t) {
    std::map<Offset, Block> joined;
    llvm::sort(blocks, [](const Block &a, const Block &b) { return a.first < b.first; });
    for (Block &block : blocks) {
      block.first.*along -= block.first.*along % (digit.extent * digit.stride.*along);
      auto [place, isFirst] = joined.try_emplace(block.first, block);
      if (isFirst)
        continue;
      Block &earlier = place->second;
      precede(block, earlier.total);
      earlier.registers.append(block.registers);
      earlier.total = add(earlier.total, block.total);
    }
    blocks = llvm::to_vector(llvm::make_second_range(joined));
  }

  void joinLanes(Digit digit, int64_t weight) {
    for (int64_t bit = weight; bit < weight * digit.extent; bit *= 2) {
      for (Block &block : blocks) {
        Value other = e.emitButterfly(block.total, bit);
        precede(block, zeroIf(e, (e.getLane() & bit).equals(0), other));
        block.total = add(block.total, other);
      }
    }
  }

  /// Lanes have smaller strides than warps, so their digits are done.
  void joinWarps(Digit digit, int64_t weight) {
    SmallVector<Digit> lanes(layout.getLanes());
    for (Digit &lane : lanes)
      lane.stride.*along = 0;
    Scalar own = e.getWarp() / weight % digit.extent;
    SmallVector<Values> totals =
        emitFromWarps(e, op, llvm::map_to_vector(blocks, std::mem_fn(&Block::total)), lanes,
                      varyDigit(e.getWarp(), weight, digit.extent));
    for (auto [block, parts] : llvm::zip(blocks, totals)) {
      block.total = reduceRegisters(e, Reduction::Sum, parts);
      parts.pop_back();
      for (auto [place, part] : llvm::enumerate(parts))
        part = zeroIf(e, own <= place, part);
      precede(block, reduceRegisters(e, Reduction::Sum, parts));
    }
  }

  Emitter &e;
  PrefixSumOp op;
  int64_t Offset::*along;
  DistributedAttr layout;
  Values sums;
  SmallVector<Block> blocks;
};

} // namespace

void emit(Emitter &e, PrefixSumOp op) { e.set(op, PrefixSum(e, op).emit()); }

} // namespace kiln::compiler
