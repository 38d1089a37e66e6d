// Trading elements among the four lanes that share a row. Of each eight columns, lane t of those
// holds 2t and 2t + 1.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr int64_t kRowLanes = 4;

static std::map<Offset, Value> getElementsByOffset(Emitter &e, TypedValue<TileType> tile) {
  std::map<Offset, Value> elements;
  for (auto [offset, element] :
       llvm::zip(getRegisterOffsets(tile.getType().getDistribution()), e.getElements(tile)))
    elements[offset] = element;
  return elements;
}

/// An element of any type, from the lane of its row that `lane` numbers.
static Value emitFromRowLane(Emitter &e, Value element, Scalar lane) {
  Type bits = e.b.getIntegerType(element.getType().getIntOrFloatBitWidth());
  Scalar word = Scalar(e.b, e.b.createOrFold<arith::BitcastOp>(bits, element)).toI32();
  Scalar received(e.b, e.emitFromLane(word, (e.getLane() & -kRowLanes) | lane));
  return e.b.createOrFold<arith::BitcastOp>(element.getType(), received.to(bits));
}

/// An element takes one shuffle for each register that some lane needs of another.
void emit(Emitter &e, PermuteColumnsOp op) {
  /// The lanes that need one register, and the lane from which each needs it, in two bits.
  struct Takers {
    int64_t lanes = 0;
    int64_t givers = 0;
    bool areGivers = true;
  };
  std::map<Offset, Value> elements = getElementsByOffset(e, op.getTile());
  Scalar own = e.getLane() % kRowLanes;
  Values results;
  for (auto [row, column] : getRegisterOffsets(op.getType().getDistribution())) {
    std::map<Offset, Takers> needs;
    for (int64_t lane = 0; lane < kRowLanes; ++lane) {
      int64_t source = op.getSource(column + 2 * lane);
      int64_t giver = source / 2 % kRowLanes;
      Takers &takers = needs[{row, source - 2 * giver}];
      takers.lanes |= 1 << lane;
      takers.givers |= giver << 2 * lane;
      takers.areGivers &= giver == lane;
    }
    Value &result = results.emplace_back();
    for (const auto &[offset, takers] : needs) {
      Value element = elements.at(offset);
      if (!takers.areGivers)
        element = emitFromRowLane(e, element, (own.constant(takers.givers) >> own * 2) % kRowLanes);
      Scalar takes = ((own.constant(takers.lanes) >> own) & 1).differs(0);
      result = result ? arith::SelectOp::create(e.b, takes, element, result).getResult() : element;
    }
  }
  e.setElements(op, results);
}

/// Number the eight pairs in 16 columns from 0 to 7. Lane t has the pair t of two rows in `near`,
/// and the pair t + 4 in `far`, and needs a word for each row with the pairs 2t and 2t + 1:
///
///   lane                0  1  2  3
///   offers first        0  5  2  7
///   and takes, of those 0  2  5  7
///   offers next         4  1  6  3
///   and takes           1  3  4  6
static Values emitTrade(Emitter &e, Scalar near, Scalar far) {
  Scalar own = e.getLane() % kRowLanes;
  Scalar isOdd = (own & 1).differs(0);
  Scalar giver = own % 2 * 2 + own / 2;
  Value first = emitFromRowLane(e, select(isOdd, far, near), giver);
  Value next = emitFromRowLane(e, select(isOdd, near, far), giver ^ 1);
  auto pickBytes = [&](int64_t inOrder) {
    Scalar selector = select(own < 2, own.constant(inOrder), inOrder ^ 0x4444);
    return e.emitIntrinsic("llvm.nvvm.prmt", e.b.getI32Type(), {first, next, selector});
  };
  return {pickBytes(0x5410), pickBytes(0x7632)};
}

void emit(Emitter &e, PackOp op) {
  std::map<Offset, Value> elements = getElementsByOffset(e, op.getTile());
  auto emitWord = [&](Offset low, Offset high) {
    auto emitPair = [&](Offset at) {
      return emitBytePair(e, elements.at(at), elements.at(at + Offset{0, 1}));
    };
    Value pairs = e.emitVector({emitPair(low), emitPair(high)});
    return Scalar(e.b, LLVM::BitcastOp::create(e.b, e.b.getI32Type(), pairs));
  };

  constexpr Offset down{8, 0}, across{0, 8};
  Values words;
  for (Offset at : getRegisterOffsets(op.getType().getDistribution())) {
    if (at.column % kColumnGroup != 0)
      continue;
    if (op.getAsHeld()) {
      words.push_back(emitWord(at, at + across));
    } else if (at.row % kWarpRows == 0) {
      Scalar near = emitWord(at, at + down);
      words.append(emitTrade(e, near, emitWord(at + across, at + across + down)));
    }
  }
  e.set(op, words);
}

} // namespace kiln::compiler
