#include "dialect/Dialect.h"
#include "dialect/Verifiers.h"

using namespace mlir;
using namespace kiln::ir;

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &state) {
  auto &properties = state.getOrAddProperties<Properties>();
  SmallVector<OpAsmParser::Argument> arguments;
  if (parser.parseSymbolName(properties.sym_name) ||
      parser.parseArgumentList(arguments, AsmParser::Delimiter::Paren, /*allowType=*/true) ||
      parser.parseKeyword("schedule") ||
      parser.parseCustomAttributeWithFallback(properties.schedule) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  Region *body = state.addRegion();
  if (parser.parseRegion(*body, arguments))
    return failure();
  if (body->empty())
    body->emplaceBlock();
  return success();
}

void KernelOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  printer.printSymbolName(getSymName());
  printer << '(';
  llvm::interleaveComma(getBody()->getArguments(), printer,
                        [&](BlockArgument argument) { printer.printRegionArgument(argument); });
  printer << ") schedule ";
  printer.printStrippedAttrOrType(getSchedule());
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(),
                                           {getSymNameAttrName(), getScheduleAttrName()});
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

LogicalResult KernelOp::verify() {
  if (!llvm::is_contained({80, 86, 90, 100}, getSchedule().getSm()))
    return emitOpError("is for sm 80, 86, 90 or 100, not ") << getSchedule().getSm();
  for (Type type : getBody()->getArgumentTypes())
    if (!isa<GlobalType>(type) && !type.isInteger(32) && !type.isInteger(64) && !type.isF32() &&
        !type.isF64())
      return emitOpError("takes tensors, i32, i64, f32 and f64, not ") << type;
  ScheduleAttr schedule = getSchedule();
  if (schedule.getConsumers() < 1 || schedule.getStages() < 1 || schedule.getOuterStages() < 1)
    return emitOpError("needs at least one consumer and one stage per ring");
  if (schedule.getStagedStore() < 0 || schedule.getLazyRescale() < 0)
    return emitOpError("needs a staged_store and a lazy_rescale that are not negative");
  return success();
}

LogicalResult WorkLoopOp::verify() {
  if (getCounts().empty() || !llvm::equal(getBody()->getArgumentTypes(), getCounts().getTypes()))
    return emitOpError("needs at least one count, and one i32 argument for each");
  return success();
}

LogicalResult VisibleTilesOp::verifyRegions() { return verifyPredicate(*this, getPredicate()); }

static LogicalResult verifyHasPredicate(Operation *op, Value tiles) {
  if (!tiles.getDefiningOp<VisibleTilesOp>())
    return op->emitOpError("needs tiles that come from kiln.visible_tiles");
  return success();
}

LogicalResult VisibleCountOp::verify() { return verifyHasPredicate(*this, getTiles()); }

LogicalResult NthVisibleOp::verify() { return verifyHasPredicate(*this, getTiles()); }

LogicalResult CursorOp::verifyRegions() {
  Builder b(getContext());
  return verifySignature(*this, getNext(), b.getI32Type(),
                         {b.getI1Type(), b.getI32Type(), b.getI1Type()});
}

LogicalResult TileLoopOp::verifyRegions() {
  Builder b(getContext());
  SmallVector<Type> arguments{b.getI32Type(), b.getI1Type()};
  llvm::append_range(arguments, getResultTypes());
  return verifySignature(*this, getRegion(), arguments, getResultTypes());
}
