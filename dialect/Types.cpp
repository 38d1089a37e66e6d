#include "dialect/Dialect.h"
#include "dialect/Layout.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

#define GET_TYPEDEF_CLASSES
#include "dialect/Types.cpp.inc"

void KilnDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/Types.cpp.inc"
      >();
}

static LogicalResult verifyElement(function_ref<InFlightDiagnostic()> emitError, Type type) {
  if (type.isInteger(1) || type.isInteger(8) || type.isInteger(32) || type.isInteger(64) ||
      type.isF16() || type.isBF16() || type.isF32() || type.isF64() || isFloat8(type))
    return success();
  return emitError() << "elements must be i1, i8, i32, i64, e4m3, f16, bf16, f32 or f64, not "
                     << type;
}

Type GlobalType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  if (parser.parseLess() || parser.parseDimensionList(shape) || parser.parseType(element) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<GlobalType>(loc, parser.getContext(), ArrayRef(shape), element);
}

void GlobalType::print(AsmPrinter &printer) const {
  printer << '<';
  printer.printDimensionList(getShape());
  printer << 'x' << getElementType() << '>';
}

LogicalResult GlobalType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> shape, Type elementType) {
  if (shape.empty() || shape.size() > 5)
    return emitError() << "a tensor has 1 to 5 dimensions, not " << shape.size();
  return verifyElement(emitError, elementType);
}

Type TileType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  Attribute layout;
  if (parser.parseLess() || parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseAttribute(layout)) ||
      parser.parseGreater())
    return {};
  if (shape.size() != 2) {
    parser.emitError(loc, "a tile has two dimensions, not ") << shape.size();
    return {};
  }
  return parser.getChecked<TileType>(loc, parser.getContext(), shape[0], shape[1], element, layout);
}

void TileType::print(AsmPrinter &printer) const {
  printer << '<' << getRows() << 'x' << getColumns() << 'x' << getElementType();
  if (getLayout())
    printer << ", " << getLayout();
  printer << '>';
}

LogicalResult TileType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows,
                               int64_t columns, Type elementType, Attribute layout) {
  if (rows < 1 || columns < 1)
    return emitError() << "a tile cannot be empty";
  if (layout && !isa<DistributedAttr, SharedAttr, TensorMemoryAttr>(layout))
    return emitError() << "expected a distributed, shared or tmem layout, not " << layout;
  if (auto distributed = dyn_cast_if_present<DistributedAttr>(layout)) {
    Offset covered{1, 1};
    for (ArrayRef<Digit> digits :
         {distributed.getRegisters(), distributed.getLanes(), distributed.getWarps()}) {
      for (const Digit &digit : digits) {
        covered.row += (digit.extent - 1) * digit.stride.row;
        covered.column += (digit.extent - 1) * digit.stride.column;
      }
    }
    if (covered != Offset{rows, columns})
      return emitError() << "the layout covers " << covered.row << 'x' << covered.column
                         << " elements, but the tile has " << rows << 'x' << columns;
  }
  return verifyElement(emitError, elementType);
}

LogicalResult SoftmaxType::verify(function_ref<InFlightDiagnostic()> emitError, TileType vector) {
  if (vector.getColumns() != 1 || !vector.getElementType().isF32())
    return emitError() << "softmax state describes one column of f32, not " << vector;
  return success();
}

LogicalResult ChannelType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t depth,
                                  TileType slot) {
  if (depth < 1)
    return emitError() << "a channel needs at least one slot";
  if (!slot.isShared() && !(slot.getTensorMemory() && depth == 1))
    return emitError() << "a channel's slots are in shared memory, or its one is in tensor memory";
  return success();
}

LogicalResult TilesType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t width) {
  if (width < 1 || width > 1024)
    return emitError() << "tiles are 1 to 1024 columns wide, not " << width;
  return success();
}
