#include "compiler/codegen/Bits.h"

#include "compiler/analysis/ColumnDigits.h"
#include "dialect/Layout.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

SmallVector<Register> listRegistersByRow(DistributedAttr layout) {
  SmallVector<Register> registers;
  SmallVector<Offset> offsets = getRegisterOffsets(layout);
  for (Offset row : getRegisterOffsets(projectLayout(layout, ShapedType::kDynamic, 1))) {
    int64_t place = 0;
    for (auto [index, offset] : llvm::enumerate(offsets))
      if (offset.row == row.row)
        registers.push_back({index, offset, place++});
  }
  return registers;
}

size_t countWords(TileType tile) {
  return llvm::count_if(listRegistersByRow(tile.getDistribution()),
                        [](const Register &each) { return each.place % kWordElements == 0; });
}

/// For each register, its word and its bits. Of the elements of a word whose columns agree in
/// `columnBits`, the first gets the bits of all.
static SmallVector<std::pair<size_t, uint32_t>> assignBits(DistributedAttr layout,
                                                           uint64_t columnBits = UINT64_MAX) {
  SmallVector<std::pair<size_t, uint32_t>> bits(countValues(layout.getRegisters()));
  std::map<std::pair<size_t, uint64_t>, size_t> firsts;
  size_t words = 0;
  for (auto [index, offset, place] : listRegistersByRow(layout)) {
    words += place % kWordElements == 0;
    size_t first = firsts.try_emplace({words, offset.column & columnBits}, index).first->second;
    bits[first] = {words - 1, bits[first].second | uint32_t{1} << place % kWordElements};
  }
  return bits;
}

static Value setIf(Scalar condition, Value word, uint32_t bits) {
  return select(condition, Scalar(condition.getBuilder(), word) | static_cast<int32_t>(bits), word);
}

void deferBits(Emitter &e, Value tile, ValueRange words) {
  e.setBits(tile, words);
  e.defer(tile,
          [&e, words = Values(words),
           bits = assignBits(getTileType(tile).getDistribution())](size_t index) -> Value {
            return (Scalar(e.b, words[bits[index].first]) & bits[index].second).differs(0);
          });
}

Values getBits(Emitter &e, Value tile) {
  if (Values words = e.findBits(tile); !words.empty())
    return words;
  Values words(countWords(getTileType(tile)), Value(constantI32(e.b, 0)));
  for (auto [element, own] :
       llvm::zip(e.get(tile), assignBits(getTileType(tile).getDistribution())))
    words[own.first] = setIf({e.b, element}, words[own.first], own.second);
  return words;
}

BitSlicer::BitSlicer(Emitter &e, MapOp map)
    : e(e), map(map), layout(map.getType().getDistribution()) {
  findLeaves(map.getElement());
}

bool BitSlicer::isLogic(Value value) {
  return value.getParentBlock() == map.getBody() &&
         isa_and_present<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(value.getDefiningOp());
}

Values BitSlicer::findInputBits(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.getOwner() == map.getBody()
             ? e.findBits(map.getInputs()[argument.getArgNumber()])
             : Values();
}

/// If warps share a row, a thread's first column may carry into any bit.
uint64_t BitSlicer::getColumnBits(Value value) {
  uint64_t bits = findColumnBits(map, value);
  return bits != 0 && splitsWarps(layout, Axis::Column) ? UINT64_MAX : bits;
}

bool BitSlicer::hasCheapPart(Value value) {
  // What depends on so few bits of the column is cheaper as words than as elements.
  constexpr int kFewBits = 3;
  if (auto found = cheap.find(value); found != cheap.end())
    return found->second;
  bool isCheap = isLogic(value) ? llvm::any_of(value.getDefiningOp()->getOperands(),
                                               [&](Value part) { return hasCheapPart(part); })
                                : !findInputBits(value).empty() ||
                                      llvm::popcount(getColumnBits(value) & ~kLaneBits) <= kFewBits;
  return cheap[value] = isCheap;
}

/// The operands of a tree of one operation.
void BitSlicer::listOperands(Operation *root, Values &operands) {
  for (Value operand : root->getOperands()) {
    if (isLogic(operand) && operand.hasOneUse() &&
        operand.getDefiningOp()->getName() == root->getName())
      listOperands(operand.getDefiningOp(), operands);
    else
      operands.push_back(operand);
  }
}

/// Costly operands are combined as predicates, which is free, and so are packed only once.
void BitSlicer::findLeaves(Value value) {
  if (!sliced.try_emplace(value).second || !findInputBits(value).empty())
    return;
  Values costly{value};
  if (isLogic(value) && hasCheapPart(value)) {
    Values operands;
    listOperands(value.getDefiningOp(), operands);
    costly.clear();
    for (Value operand : operands)
      (hasCheapPart(operand) ? sliced[value] : costly).push_back(operand);
    for (Value operand : Values(sliced[value]))
      findLeaves(operand);
  }
  if (!costly.empty())
    leaves[value] = {costly, assignBits(layout, getColumnBits(value)),
                     Values(countWords(map.getType()), Value(constantI32(e.b, 0)))};
}

Value BitSlicer::combine(Value logic, Value lhs, Value rhs) {
  StringAttr name = logic.getDefiningOp()->getName().getIdentifier();
  return e.b.create(e.b.getLoc(), name, {lhs, rhs}, lhs.getType())->getResult(0);
}

void BitSlicer::add(size_t index) {
  for (auto &[value, leaf] : leaves) {
    auto [word, bits] = leaf.bits[index];
    if (bits == 0)
      continue;
    Value holds = e.getScalar(leaf.parts.front());
    for (Value part : llvm::drop_begin(leaf.parts))
      holds = combine(value, holds, e.getScalar(part));
    leaf.words[word] = setIf({e.b, holds}, leaf.words[word], bits);
  }
}

Values BitSlicer::emitWords(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Values words = leaves.contains(value) ? leaves[value].words : findInputBits(value);
  for (Value operand : sliced.at(value)) {
    Values more = emitWords(operand);
    for (auto [word, other] : llvm::zip(words, more))
      word = combine(value, word, other);
    if (words.empty())
      words = more;
  }
  return known[value] = words;
}

} // namespace kiln::compiler
