// Slices and insertions. Elements that stay in their threads are only renamed. Others go through
// scratch, as many columns at a time as fit, with an odd pitch that spreads a column over the
// banks.

#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Move.h"
#include "compiler/support/Scratch.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Scalar emitIsWithin(Emitter &e, DistributedAttr layout, Offset offset, WindowAttr window) {
  Overlap overlap = window ? findOverlap(layout, offset, window) : Overlap::All;
  if (overlap != Overlap::Some)
    return constantBool(e.b, overlap == Overlap::All);
  auto [row, column] = e.getThreadOrigin(layout);
  Offset within = offset - window.getFirst();
  Scalar inRows = (row + within.row).isBelow(window.getRows());
  return inRows & (column + within.column).isBelow(window.getColumns());
}

namespace {

class Mover {
public:
  /// `results` has the elements of the result that the move leaves as they are.
  Mover(Emitter &e, Operation *op, Values results)
      : e(e), op(op), move(*Move::of(op)), before(move.source.getDistribution()),
        after(move.result.getDistribution()), sources(e.getElements(op->getOperand(0))),
        results(std::move(results)) {}

  void emit() {
    if (move.staysInThreads()) {
      SmallVector<Offset> held = getRegisterOffsets(before);
      receive(move.to, [&](Offset offset, Scalar) {
        return sources[llvm::find(held, move.findSource(offset)) - held.begin()];
      });
    } else {
      Scratch scratch(e, op);
      int64_t room = scratch.bytes / kWordBytes / move.from.getRows();
      int64_t pitch = std::min(room - 1, move.from.getColumns()) | 1;
      for (int64_t first = 0; first < move.from.getColumns(); first += pitch)
        passColumns(scratch.start, pitch, first);
    }
    e.setElements(op->getResult(0), results);
  }

private:
  void receive(WindowAttr window, function_ref<Value(Offset, Scalar isWithin)> fetch) {
    for (auto [offset, result] : llvm::zip(getRegisterOffsets(after), results)) {
      if (findOverlap(after, offset, window) == Overlap::None)
        continue;
      Scalar isWithin = emitIsWithin(e, after, offset, window);
      result = e.b.createOrFold<arith::SelectOp>(isWithin, fetch(offset, isWithin), result);
    }
  }

  void passColumns(Value scratch, int64_t pitch, int64_t first) {
    auto orient = [&](Offset offset) { return move.transposes ? offset.transposed() : offset; };
    auto countBytes = [&](auto row, auto column) { return (row * pitch + column) * kWordBytes; };
    Offset size{move.from.getRows(), std::min(pitch, move.from.getColumns() - first)};
    auto from = WindowAttr::get(op->getContext(), size, move.from.getFirst() + Offset{0, first});
    auto to =
        WindowAttr::get(op->getContext(), orient(size), move.to.getFirst() + orient({0, first}));
    Type element = move.result.getElementType();

    emitRound(e, e.holdsFirstCopy(before), [&] {
      auto [row, column] = e.getThreadOrigin(before);
      Value start = e.advance(scratch, countBytes(row, column));
      for (auto [offset, source] : llvm::zip(getRegisterOffsets(before), sources)) {
        if (findOverlap(before, offset, from) == Overlap::None)
          continue;
        Offset cell = offset - from.getFirst();
        e.emitIf(emitIsWithin(e, before, offset, from), [&] {
          LLVM::StoreOp::create(e.b, Scalar(e.b, source).to(getStoredType(element)),
                                e.advance(start, countBytes(cell.row, cell.column)));
        });
      }
    });

    auto [row, column] = e.getThreadOrigin(after);
    Scalar own = move.transposes ? countBytes(column, row) : countBytes(row, column);
    receive(to, [&](Offset offset, Scalar isWithin) {
      Offset cell = orient(offset - to.getFirst());
      Value address =
          e.advance(scratch, select(isWithin, own + countBytes(cell.row, cell.column), 0));
      return emitFromStored(e, LLVM::LoadOp::create(e.b, getStoredType(element), address), element);
    });
  }

  Emitter &e;
  Operation *op;
  Move move;
  DistributedAttr before;
  DistributedAttr after;
  Values sources;
  Values results;
};

} // namespace

void emit(Emitter &e, SliceOp op) {
  Value zero = arith::ConstantOp::create(
      e.b, e.b.getZeroAttr(getLoweredType(op.getType().getElementType())));
  Mover(e, op, Values(countValues(op.getType().getDistribution().getRegisters()), zero)).emit();
}

void emit(Emitter &e, InsertOp op) { Mover(e, op, e.getElements(op.getBase())).emit(); }

} // namespace kiln::compiler
