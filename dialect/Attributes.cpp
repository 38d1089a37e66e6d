#include "dialect/Dialect.h"
#include "dialect/Layout.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

static ParseResult parseDigits(AsmParser &parser, SmallVectorImpl<Digit> &digits) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    Digit &digit = digits.emplace_back();
    return failure(parser.parseInteger(digit.extent) || parser.parseKeyword("by") ||
                   parser.parseLParen() || parser.parseInteger(digit.stride.row) ||
                   parser.parseComma() || parser.parseInteger(digit.stride.column) ||
                   parser.parseRParen());
  });
}

static void printDigits(AsmPrinter &printer, ArrayRef<Digit> digits) {
  printer << '[';
  llvm::interleaveComma(digits, printer, [&](const Digit &digit) {
    printer << digit.extent << " by (" << digit.stride.row << ", " << digit.stride.column << ')';
  });
  printer << ']';
}

#include "dialect/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.cpp.inc"

void KilnDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/Attributes.cpp.inc"
      >();
}

LogicalResult DistributedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                      ArrayRef<Digit> registers, ArrayRef<Digit> lanes,
                                      ArrayRef<Digit> warps) {
  for (const Digit &digit : llvm::concat<const Digit>(registers, lanes, warps))
    if (digit.extent < 1 || digit.stride.row < 0 || digit.stride.column < 0)
      return emitError() << "a digit needs a positive extent and a stride that is not negative";
  if (countValues(lanes) != kWarpSize)
    return emitError() << "the lane digits count to " << countValues(lanes) << ", not to 32";
  return success();
}

LogicalResult WindowAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows,
                                 int64_t columns, int64_t row, int64_t column) {
  if (rows < 1 || columns < 1 || row < 0 || column < 0)
    return emitError() << "a window cannot be empty, or start before its tile";
  return success();
}

LogicalResult SharedAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t swizzle,
                                 Halved /*halved*/) {
  if (swizzle != 0 && swizzle != kPanelBytes)
    return emitError() << "the swizzle must be 0 or 128 bytes, not " << swizzle;
  return success();
}

LogicalResult TensorMemoryAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t column,
                                       int64_t width, int64_t mmaRows, int64_t teams) {
  if (mmaRows != kMmaRows && mmaRows != kTensorMemoryLanes)
    return emitError() << "a piece has 64 or 128 rows, not " << mmaRows;
  if (column < 0 || width < 1 || teams < 1 || teams > kMaxTeams)
    return emitError() << "tensor memory needs a column, a width and 1 to 3 teams";
  return success();
}
