#include "compiler/codegen/Signature.h"

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

using ArgumentKind = Argument::Kind;

static_assert(max_extent == kMaxExtent, "the runtime must enforce the bound that passes assume");

static int getIndex(Value argument) {
  return static_cast<int>(cast<BlockArgument>(argument).getArgNumber());
}

BlockArgument Signature::getParameter(const Argument &argument, Type type) {
  Block &body = function.getBody().front();
  auto found = llvm::find(entry.arguments, argument);
  if (found != entry.arguments.end())
    return body.getArgument(found - entry.arguments.begin());

  entry.arguments.push_back(argument);
  return body.addArgument(type, function.getLoc());
}

void Signature::finish() {
  Builder b(function);
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                  llvm::to_vector(function.getBody().getArgumentTypes())));
  for (auto [index, argument] : llvm::enumerate(entry.arguments)) {
    if (!argument.is_tensor_map())
      continue;
    // Passed by value, and read by TMA where it lies in the constant bank.
    function.setArgAttr(index, LLVM::LLVMDialect::getByValAttrName(),
                        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
    function.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(64));
    function.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr());
  }
}

Type Signature::getPointerType(unsigned space) {
  return LLVM::LLVMPointerType::get(function.getContext(), space);
}

TensorUse &Signature::getUse(Value tensor) {
  auto found = llvm::find_if(
      manifest.tensors, [&](const TensorUse &use) { return use.parameter == getIndex(tensor); });
  return found != manifest.tensors.end()
             ? *found
             : manifest.tensors.emplace_back(TensorUse{getIndex(tensor)});
}

Value Signature::getScalar(Value argument) {
  return getParameter({ArgumentKind::scalar, getIndex(argument)}, argument.getType());
}

Value Signature::getAddress(Value tensor) {
  getUse(tensor);
  return getParameter({ArgumentKind::address, getIndex(tensor)}, getPointerType(kGlobalSpace));
}

Value Signature::getExtent(Value tensor, int64_t dim) {
  return getParameter({ArgumentKind::extent, getIndex(tensor), static_cast<int>(dim)},
                      Builder(function).getI32Type());
}

Value Signature::getStride(Value tensor, int64_t dim) {
  return getParameter({ArgumentKind::stride, getIndex(tensor), static_cast<int>(dim)},
                      Builder(function).getI64Type());
}

void Signature::requireLoadable(Value tensor) {
  getUse(tensor).needs_aligned_rows |= llvm::none_of(tensor.getUsers(), llvm::IsaPred<LoadableOp>);
}

Value Signature::getTensorMap(Value view, int64_t rows) {
  Value tensor = getViewed(view);
  requireLoadable(tensor);

  int64_t columns =
      kPanelBytes / getElementBytes(cast<GlobalType>(tensor.getType()).getElementType());
  auto boxes = view.getDefiningOp<BoxesOp>();
  return getParameter(
      {.kind = tensor == view || boxes ? ArgumentKind::tensor_map : ArgumentKind::cut_tensor_map,
       .parameter = getIndex(tensor),
       .box_rows = static_cast<int>(rows),
       .box_columns = static_cast<int>(columns),
       .swizzle_bytes = kPanelBytes,
       .box_axes = boxes ? getBoxAxes(boxes, rows) : std::vector<BoxAxis>()},
      getPointerType(0));
}

SmallVector<Value> Signature::getTensorMaps() {
  SmallVector<Value> maps;
  for (auto [argument, value] : llvm::zip(entry.arguments, function.getBody().getArguments()))
    if (argument.is_tensor_map())
      maps.push_back(value);
  return maps;
}

Value Signature::getLoadable(Value tensor) {
  return getParameter({ArgumentKind::loadable, getIndex(tensor)}, Builder(function).getI32Type());
}

Value Signature::getCounter() {
  return getParameter({ArgumentKind::counter}, getPointerType(kGlobalSpace));
}

Value Signature::getPlan() {
  return getParameter({ArgumentKind::plan}, getPointerType(kGlobalSpace));
}

Value Signature::getFaults() {
  return getParameter({ArgumentKind::faults}, getPointerType(kGlobalSpace));
}

static LogicalResult appendSteps(Value value, std::vector<HostExpression::Step> &steps) {
  using Op = HostExpression::Op;
  Operation *op = value.getDefiningOp();
  APInt constant;
  if (!op) {
    steps.push_back({Op::scalar, getIndex(value)});
  } else if (matchPattern(op, m_ConstantInt(&constant))) {
    steps.push_back({Op::constant, constant.getSExtValue()});
  } else if (auto extent = dyn_cast<ExtentOp>(op)) {
    steps.push_back({Op::extent, getIndex(extent.getTensor()), static_cast<int>(extent.getDim())});
  } else if (isa<arith::ExtSIOp, arith::TruncIOp>(op)) {
    return appendSteps(op->getOperand(0), steps);
  } else {
    auto binary = llvm::TypeSwitch<Operation *, std::optional<Op>>(op)
                      .Case([](arith::AddIOp) { return Op::add; })
                      .Case([](arith::SubIOp) { return Op::subtract; })
                      .Case([](arith::MulIOp) { return Op::multiply; })
                      .Case([](arith::MinSIOp) { return Op::min; })
                      .Case([](arith::MaxSIOp) { return Op::max; })
                      .Case<FloorDivOp, arith::DivUIOp>([](auto) { return Op::floor_divide; })
                      .Default(std::nullopt);
    if (!binary)
      return emitError(op->getLoc(), "a plan is sized from extents and scalars by + - * / min and "
                                     "max alone, but this size uses ")
             << op->getName();
    if (failed(appendSteps(op->getOperand(0), steps)) ||
        failed(appendSteps(op->getOperand(1), steps)))
      return failure();
    steps.push_back({*binary});
  }
  return success();
}

FailureOr<HostExpression> toHostExpression(Value value) {
  HostExpression expression;
  if (failed(appendSteps(value, expression.steps)))
    return failure();
  return expression;
}

} // namespace kiln::compiler
