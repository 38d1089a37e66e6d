#include "compiler/planning/Lists.h"

#include "compiler/analysis/LinearForm.h"
#include "compiler/planning/HostBounds.h"
#include "compiler/planning/Simt.h"
#include "compiler/support/Regions.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

namespace {

constexpr int64_t kWordBits = 32;
/// Smaller blocks would need far more bits than the plan has for its tiles.
constexpr int64_t kLeastMarkedBlock = 16;
/// A bound that is always larger comes from a clamp, and says nothing of the length.
constexpr int64_t kLongestMarked = 1 << 22;
constexpr int64_t kMaxUnrolledEntries = 64;

/// Nothing unless the search is in a mask, and is for the block of one of its positions.
std::optional<Marks::Key> findKey(ContainsOp search) {
  auto kernel = search->getParentOfType<KernelOp>();
  auto isOutsideLoop = [&](Value value) { return value.getParentBlock() == kernel.getBody(); };
  auto quotient = search.getLow().getDefiningOp<FloorDivOp>();
  if (!isa<VisibleTilesOp, MaskOp>(search->getParentOp()) || !quotient ||
      search.getLow() != search.getHigh() || !isOutsideLoop(search.getIndices().back()) ||
      kernel.getSchedule().getPlanBits() == 0)
    return std::nullopt;

  IntegerRanges ranges;
  LinearForm form = Linearizer(ranges).get(quotient.getLhs());
  Marks::Key key{.table = search.getTable(),
                 .last = search.getIndices().back(),
                 .offset = form.constant,
                 .block = getConstantIntValue(quotient.getRhs()).value_or(0)};
  int positions = 0;
  for (auto [term, coefficient] : form.terms) {
    if (isOutsideLoop(term)) {
      key.offsetTerms.emplace_back(term, coefficient);
      continue;
    }
    if (coefficient != 1 || !llvm::is_contained(search->getBlock()->getArguments(), term))
      return std::nullopt;
    key.axis = cast<BlockArgument>(term).getArgNumber();
    ++positions;
  }
  return positions == 1 && key.block >= kLeastMarkedBlock ? std::optional(key) : std::nullopt;
}

/// An empty table reads as one entry of 0.
Scalar emitExtent(ImplicitLocOpBuilder &b, Value table, int64_t dim) {
  return max(Scalar(b, b.createOrFold<ExtentOp>(b.getI32Type(), table, dim)), 1).toI64();
}

int64_t getLastDim(Value table) { return cast<GlobalType>(table.getType()).getRank() - 1; }

Scalar emitEntry(Value table, SmallVector<Value> list, Scalar place) {
  ImplicitLocOpBuilder &b = place.getBuilder();
  list.push_back(place);
  Type element = cast<GlobalType>(table.getType()).getElementType();
  return Scalar(b, LookupOp::create(b, element, table, list)).toI64();
}

} // namespace

void unrollShortLists(KernelOp kernel) {
  kernel.walk([](ContainsOp search) {
    std::optional<int64_t> last = getConstantIntValue(search.getIndices().back());
    if (!last || *last >= kMaxUnrolledEntries || search.getLow() != search.getHigh() ||
        findKey(search))
      return;
    ImplicitLocOpBuilder b(search.getLoc(), search);
    Scalar found = constantBool(b, false);
    for (int64_t place = 0; place <= std::max<int64_t>(*last, 0); ++place)
      found = found |
              emitEntry(search.getTable(), search.getIndices().drop_back(), constantI64(b, place))
                  .equals(search.getLow());
    IRRewriter(b).replaceOp(search, Value(found));
  });
}

SmallVector<Marks, 0> layOutMarks(VisibleTilesOp tiles, int64_t start) {
  SmallVector<Marks, 0> all;
  for (ContainsOp search : tiles.getBody()->getOps<ContainsOp>()) {
    std::optional<Marks::Key> key = findKey(search);
    if (!key || llvm::is_contained(llvm::map_range(all, std::mem_fn(&Marks::key)), *key))
      continue;
    ImplicitLocOpBuilder b(search.getLoc(), tiles);
    std::optional<Scalar> bound =
        emitHostBound(b, key->axis == 0 ? tiles.getRowEnd() : tiles.getColumnEnd());
    if (!bound || IntegerRanges().get(*bound).min > kLongestMarked)
      continue;
    // What the host can compute depends on no work item.
    auto loop = tiles->getParentOfType<WorkLoopOp>();
    b.setInsertionPoint(loop);
    IRMapping outside;
    Scalar length =
        clamp(Scalar(b, cloneSlice(b, *bound, loop.getRegion(), outside)), 0, kMaxExtent);

    Scalar offset = constantI64(b, key->offset);
    for (auto [term, coefficient] : key->offsetTerms)
      offset = offset + Scalar(b, term).toI64() * coefficient;
    // An offset may cut a block at each end.
    Scalar words = (length / key->block + (kWordBits + 1)) / kWordBits;
    Scalar lists = constantI64(b, 1);
    for (int64_t dim : llvm::seq(getLastDim(key->table)))
      lists = lists * emitExtent(b, key->table, dim);
    Scalar own = all.empty() ? constantI64(b, start) : Scalar(b, all.back().end);
    all.push_back({*key, floorDiv(offset, key->block), words, lists, own, own + lists * words});
  }
  return all;
}

void useMarks(Block &predicate, ArrayRef<Marks> marks) {
  for (ContainsOp search : llvm::to_vector(predicate.getOps<ContainsOp>())) {
    std::optional<Marks::Key> key = findKey(search);
    const Marks *own = llvm::find_if(marks, [&](const Marks &each) { return each.key == key; });
    if (own == marks.end())
      continue;
    ImplicitLocOpBuilder b(search.getLoc(), search);
    Scalar words(b, own->words);
    Scalar list = constantI64(b, 0);
    for (auto [dim, index] : llvm::enumerate(search.getIndices().drop_back())) {
      Scalar extent = emitExtent(b, key->table, static_cast<int64_t>(dim));
      list = list * extent + clamp(Scalar(b, index).toI64(), 0, extent - 1);
    }
    Scalar bit = clamp(Scalar(b, search.getLow()) - own->first, 0, words * kWordBits - 1).toI32();
    Scalar word(b, PlanLookupOp::create(b, list * words + own->start + (bit / kWordBits).toI64()));
    IRRewriter(b).replaceOp(search, Value((word >> bit % kWordBits & 1).differs(0)));
  }
}

void emitMarking(const Marks &marks, Scalar list, Scalar lane, IRMapping arguments) {
  ImplicitLocOpBuilder &b = list.getBuilder();
  auto get = [&](Value value) {
    return Scalar(b, cloneSlice(b, value, *Value(marks.key.table).getParentRegion(), arguments));
  };
  Value table = get(marks.key.table);
  Scalar words = get(marks.words);
  Scalar first = get(marks.first);
  Scalar start = get(marks.start) + list * words;
  Scalar last = clamp(get(marks.key.last).toI64(), 0, emitExtent(b, table, getLastDim(table)) - 1);
  SmallVector<Value> indices(getLastDim(table));
  for (int64_t dim : llvm::reverse(llvm::seq(getLastDim(table)))) {
    indices[dim] = list % emitExtent(b, table, dim);
    list = list / emitExtent(b, table, dim);
  }

  emitFor(lane.toI64(), words, kWarpSize,
          [&](Scalar word) { PlanStoreOp::create(b, constantI32(b, 0), start + word); });
  NVVM::SyncWarpOp::create(b, constantI32(b, -1));
  emitFor(lane.toI64(), last + 1, kWarpSize, [&](Scalar place) {
    Scalar bit = emitEntry(table, indices, place) - first;
    emitIf(bit.isBelow(words * kWordBits), [&] {
      PlanSetOp::create(b, constantI32(b, 1) << bit.toI32() % kWordBits, start + bit / kWordBits);
    });
  });
}

} // namespace kiln::compiler
