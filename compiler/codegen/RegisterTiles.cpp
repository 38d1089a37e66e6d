// Elementwise work on register tiles, unrolled over a thread's registers.

#include "compiler/codegen/Bits.h"
#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Regions.h"
#include "dialect/Layout.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Gives the element of `tile` that broadcasts to the n-th register of `target`.
static ElementFn broadcast(Emitter &e, Value tile, TileType target) {
  auto type = cast<TileType>(tile.getType());
  std::map<Offset, size_t> held;
  for (auto [index, offset] : llvm::enumerate(getRegisterOffsets(type.getDistribution())))
    held[offset] = index;
  auto sources =
      llvm::map_to_vector(getRegisterOffsets(target.getDistribution()),
                          [&](Offset offset) { return held.at(projectOffset(offset, type)); });
  return
      [sources, element = e.getElementFn(tile)](size_t index) { return element(sources[index]); };
}

static bool readsShared(MapOp op) {
  return llvm::any_of(op.getInputs(), [](Value tile) { return tile.getDefiningOp<ReadOp>(); });
}

/// Whether LLVM would make a map costlier by moving it towards its users.
static bool mustStayInPlace(MapOp op) {
  bool packed = isPacked(op.getType());
  if (!packed && getElementBytes(op.getType().getElementType()) != 4)
    return false;
  // Past the slot's release, all that was read would be live at once.
  if (readsShared(op))
    return packed || op.getType().getElementType().isF32();
  // Where a later map unpacks the pairs, their halves would be rounded one at a time. Past a
  // rescale's branch, the rounding would no longer fill the gaps between a softmax's exponentials.
  if (packed)
    return llvm::any_of(op->getUsers(), llvm::IsaPred<MapOp>) ||
           (isa_and_present<RescaleOp>(op->getNextNode()) && getSchedule(op).getLag() != 0);
  // The producer would wait for its vectors' table reads one after another.
  return llvm::any_of(op->getUsers(), llvm::IsaPred<WriteOp>);
}

void emit(Emitter &e, MapOp op) {
  DistributedAttr layout = op.getType().getDistribution();
  auto inputs = llvm::map_to_vector(op.getInputs(),
                                    [&](Value tile) { return broadcast(e, tile, op.getType()); });
  auto [row, column] = e.getThreadOrigin(layout);

  // Row by row, ptxas turns a bit mask into predicates seven at a time. But a value that varies by
  // column would then have to stay in a register from one row to the next.
  SmallVector<Register> registers = listRegistersByRow(layout);
  if (readsShared(op))
    llvm::sort(registers, [](const Register &a, const Register &b) { return a.index < b.index; });

  std::optional<BitSlicer> slicer;
  if (findsMask(op->getParentOp()) && op.getType() == op->getParentOp()->getResult(0).getType())
    slicer.emplace(e, op);

  Values elements(registers.size());
  for (auto [index, offset, place] : registers) {
    for (auto [argument, input] : llvm::zip(op.getBody()->getArguments(), inputs))
      e.set(argument, input(index));
    for (auto position : op.getOps<IndexOp>())
      e.set(position,
            Value(position.getAxis() == Axis::Row ? row + offset.row : column + offset.column));
    e.emitBlock(*op.getBody());
    elements[index] = e.getScalar(op.getElement());
    if (slicer)
      slicer->add(index);
  }
  if (slicer) // Unpinned, the words would be found past the release of the slots that it reads.
    e.setBits(op, e.pin(slicer->finish()));
  e.setElements(op, elements);
  if (mustStayInPlace(op))
    e.set(op, e.pin(e.get(op)));
}

/// How many of a thread's columns lie less than `distance` past its first.
static Scalar countColumnsWithin(Scalar distance, DistributedAttr layout) {
  SmallVector<Digit> digits(projectLayout(layout, 1, ShapedType::kDynamic).getRegisters());
  if (digits.empty())
    digits.push_back({1, {0, 1}});
  Scalar count = distance.constant(0);
  Scalar rest = max(distance, 0);
  // Other warps' columns may lie between two groups of this one's.
  if (digits.back().stride.column > kColumnGroup) {
    Scalar within = rest % digits.back().stride.column;
    rest = rest - within + min(within, kColumnGroup - 1);
  }
  while (!digits.empty()) {
    Digit digit = digits.pop_back_val();
    // The count may pass the thread's total; the bit mask saturates.
    Scalar steps = digits.empty() ? min(rest, digit.extent) : rest / digit.stride.column;
    count = count + steps * countValues(digits);
    rest = rest % digit.stride.column;
  }
  return count;
}

void emit(Emitter &e, ColumnWindowOp op) {
  DistributedAttr layout = op.getType().getDistribution();
  Scalar origin = e.getScalar(op.getColumn()) + e.getThreadOrigin(layout).second;
  ElementFn lower = broadcast(e, op.getLower(), op.getType());
  ElementFn upper = broadcast(e, op.getUpper(), op.getType());
  auto emitBitsBelow = [&](Value limit, int64_t firstBit) {
    Scalar count = max(countColumnsWithin(Scalar(e.b, limit) - origin, layout) - firstBit, 0);
    return Scalar(
        e.b, e.emitIntrinsic("llvm.nvvm.bmsk.clamp", e.b.getI32Type(), {count.constant(0), count}));
  };

  Values words;
  for (auto [index, offset, place] : listRegistersByRow(layout))
    if (place % kWordElements == 0)
      words.push_back(emitBitsBelow(upper(index), place) & !emitBitsBelow(lower(index), place));
  deferBits(e, op, words);
}

/// Each element becomes a comment in the PTX, which only the emulator reads.
void emit(Emitter &e, PrintOp op) {
  int64_t site = 0;
  op->getParentOfType<KernelOp>().walk([&](PrintOp other) {
    site += other != op;
    return other == op ? WalkResult::interrupt() : WalkResult::advance();
  });
  TileType tile = op.getTile().getType();
  Offset size = getSize(tile, op.getWindowAttr());
  std::string text =
      llvm::formatv("// kiln.print {0}, {1}, {2}, $0, $1, $2;", site, size.row, size.column);
  e.emitIf(e.getScalar(op.getCondition()) & e.holdsFirstCopy(tile.getDistribution()), [&] {
    auto [row, column] = e.getThreadOrigin(tile.getDistribution());
    for (auto [offset, element] :
         llvm::zip(getRegisterOffsets(tile.getDistribution()), e.get(op.getTile())))
      e.emitIf(emitIsWithin(e, tile.getDistribution(), offset, op.getWindowAttr()), [&] {
        e.emitAsm(text, {}, {}, {row + offset.row, column + offset.column, element});
      });
  });
  e.emitReconverge();
}

/// The scalar may decide a loop, which without the shuffle ptxas would treat as divergent.
void emit(Emitter &e, ToScalarOp op) {
  Value word = e.emitFromFirstLane(e.getScalar(op.getTile()).toI32());
  e.set(op, emitFromStored(e, word, op.getType()));
}

void emitTileSelect(Emitter &e, arith::SelectOp op) {
  Values chosen;
  for (auto [x, y] : llvm::zip(e.get(op.getTrueValue()), e.get(op.getFalseValue())))
    chosen.push_back(arith::SelectOp::create(e.b, e.getScalar(op.getCondition()), x, y));
  e.set(op, chosen);
}

Scalar emitAnyDiffersFromOne(Emitter &e, ValueRange factors) {
  Scalar differs = constantBool(e.b, false);
  for (Value factor : factors)
    differs =
        differs | arith::CmpFOp::create(e.b, arith::CmpFPredicate::UNE, factor, constantF32(e.b, 1))
                      .getResult();
  return e.emitAnyLane(differs);
}

void emit(Emitter &e, RescaleOp op) {
  ImplicitLocOpBuilder &b = e.b;
  auto branch = scf::IfOp::create(
      b, emitAnyDiffersFromOne(e, e.get(op.getFactors())),
      [&](OpBuilder &, Location) {
        ElementFn factor = broadcast(e, op.getFactors(), op.getType());
        Values products;
        for (auto [index, element] : llvm::enumerate(e.get(op.getTile())))
          products.push_back(arith::MulFOp::create(b, element, factor(index)));
        scf::YieldOp::create(b, products);
      },
      [&](OpBuilder &, Location) { scf::YieldOp::create(b, e.get(op.getTile())); });
  e.set(op, branch.getResults());
}

} // namespace kiln::compiler
