#include "compiler/import/Scalars.h"

#include "compiler/analysis/IntegerRanges.h"
#include "compiler/support/Precision.h"
#include "dialect/Dialect.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using kiln::detail::ScalarOp;

template <typename IntOp, typename FloatOp>
static Value createBinary(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return FloatOp::create(b, lhs, rhs);
  return IntOp::create(b, lhs, rhs);
}

static Value createComparison(ImplicitLocOpBuilder &b, ValueRange x, arith::CmpIPredicate ofInts,
                              arith::CmpFPredicate ofFloats) {
  if (isa<FloatType>(x[0].getType()))
    return arith::CmpFOp::create(b, ofFloats, x[0], x[1]);
  return arith::CmpIOp::create(b, ofInts, x[0], x[1]);
}

Type kiln::compiler::importDType(Builder &b, DType dtype) {
  switch (dtype) {
  case DType::boolean:
    return b.getI1Type();
  case DType::i8:
    return b.getI8Type();
  case DType::i32:
    return b.getI32Type();
  case DType::i64:
    return b.getI64Type();
  case DType::f16:
    return b.getF16Type();
  case DType::bf16:
    return b.getBF16Type();
  case DType::f32:
    return b.getF32Type();
  case DType::f64:
    return b.getF64Type();
  case DType::e4m3:
    return b.getType<Float8E4M3FNType>();
  }
  llvm_unreachable("unknown dtype");
}

mlir::Value kiln::compiler::importNumber(ImplicitLocOpBuilder &b, const trace::Number &number,
                                         Type type) {
  if (const auto *real = std::get_if<double>(&number))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, *real));
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, std::get<int64_t>(number)));
}

/// `x << n >> n` is how a function wraps to a narrower integer. That is free where `x` fits, and in
/// 32 bits it is what the hardware does anyway.
static Value createShiftRight(ImplicitLocOpBuilder &b, Value shifted, Value count) {
  auto left = shifted.getDefiningOp<arith::ShLIOp>();
  APInt n, same;
  if (left && matchPattern(count, m_ConstantInt(&n)) &&
      matchPattern(left.getRhs(), m_ConstantInt(&same)) && n == same) {
    if (n != 0 &&
        kiln::compiler::IntegerRanges().get(left.getLhs()).fitsBits(64 - n.getZExtValue()))
      return left.getLhs();
    if (n == 32)
      return arith::ExtSIOp::create(b, b.getI64Type(),
                                    arith::TruncIOp::create(b, b.getI32Type(), left.getLhs()));
  }
  return arith::ShRSIOp::create(b, shifted, count);
}

static Value createConversion(ImplicitLocOpBuilder &b, Value x, Type type) {
  if (isa<FloatType>(x.getType()))
    return kiln::compiler::resize(b, x, type);
  return arith::SIToFPOp::create(b, type, x);
}

/// Naming the mode keeps this rounding from being merged with the operation before it.
static Value createRounding(ImplicitLocOpBuilder &b, Value x, Type type) {
  auto narrow = arith::TruncFOp::create(b, type, x);
  narrow.setRoundingmode(arith::RoundingMode::to_nearest_even);
  return arith::ExtFOp::create(b, x.getType(), narrow.getResult());
}

static Value createScalarOp(ImplicitLocOpBuilder &b, ScalarOp op, ValueRange x) {
  namespace ir = kiln::ir;
  using IntIs = arith::CmpIPredicate;
  using FloatIs = arith::CmpFPredicate;
  const bool onFloats = isa<FloatType>(x.back().getType());
  switch (op) {
  case ScalarOp::add:
    return createBinary<arith::AddIOp, arith::AddFOp>(b, x[0], x[1]);
  case ScalarOp::subtract:
    return createBinary<arith::SubIOp, arith::SubFOp>(b, x[0], x[1]);
  case ScalarOp::multiply:
    return createBinary<arith::MulIOp, arith::MulFOp>(b, x[0], x[1]);
  case ScalarOp::divide:
    return createBinary<ir::FloorDivOp, arith::DivFOp>(b, x[0], x[1]);
  case ScalarOp::modulo:
    return ir::FloorModOp::create(b, x[0], x[1]);
  case ScalarOp::negate:
    if (onFloats)
      return arith::NegFOp::create(b, x[0]);
    return arith::SubIOp::create(b, arith::ConstantIntOp::create(b, 0, 64), x[0]);
  case ScalarOp::abs:
    if (onFloats)
      return math::AbsFOp::create(b, x[0]);
    return math::AbsIOp::create(b, x[0]);
  case ScalarOp::min:
    return createBinary<arith::MinSIOp, arith::MinNumFOp>(b, x[0], x[1]);
  case ScalarOp::max:
    return createBinary<arith::MaxSIOp, arith::MaxNumFOp>(b, x[0], x[1]);
  case ScalarOp::bit_and:
    return arith::AndIOp::create(b, x[0], x[1]);
  case ScalarOp::bit_or:
    return arith::OrIOp::create(b, x[0], x[1]);
  case ScalarOp::bit_xor:
    return arith::XOrIOp::create(b, x[0], x[1]);
  case ScalarOp::shift_left:
    return arith::ShLIOp::create(b, x[0], x[1]);
  case ScalarOp::shift_right:
    return createShiftRight(b, x[0], x[1]);
  case ScalarOp::equal:
    return createComparison(b, x, IntIs::eq, FloatIs::OEQ);
  case ScalarOp::not_equal:
    return createComparison(b, x, IntIs::ne, FloatIs::UNE);
  case ScalarOp::less:
    return createComparison(b, x, IntIs::slt, FloatIs::OLT);
  case ScalarOp::less_equal:
    return createComparison(b, x, IntIs::sle, FloatIs::OLE);
  case ScalarOp::select:
    return arith::SelectOp::create(b, x[0], x[1], x[2]);
  case ScalarOp::to_int:
    return arith::FPToSIOp::create(b, b.getI64Type(), x[0]);
  case ScalarOp::to_float:
    return createConversion(b, x[0], b.getF32Type());
  case ScalarOp::to_double:
    return createConversion(b, x[0], b.getF64Type());
  case ScalarOp::round_to_f16:
    return createRounding(b, x[0], b.getF16Type());
  case ScalarOp::round_to_bf16:
    return createRounding(b, x[0], b.getBF16Type());
  case ScalarOp::minimum:
  case ScalarOp::clamp_max:
    return arith::MinimumFOp::create(b, x[0], x[1]);
  case ScalarOp::maximum:
  case ScalarOp::clamp_min:
    return arith::MaximumFOp::create(b, x[0], x[1]);
  case ScalarOp::floor:
    return math::FloorOp::create(b, x[0]);
  case ScalarOp::rint:
    return math::RoundEvenOp::create(b, x[0]);
  case ScalarOp::fmod:
    return arith::RemFOp::create(b, x[0], x[1]);
  case ScalarOp::expm1:
    return math::ExpM1Op::create(b, x[0]);
  case ScalarOp::log2:
    return math::Log2Op::create(b, x[0]);
  case ScalarOp::log10:
    return math::Log10Op::create(b, x[0]);
  case ScalarOp::log1p:
    return math::Log1pOp::create(b, x[0]);
  case ScalarOp::atan2:
    return math::Atan2Op::create(b, x[0], x[1]);
  case ScalarOp::exp:
    return math::ExpOp::create(b, x[0]);
  case ScalarOp::exp2:
    return math::Exp2Op::create(b, x[0]);
  case ScalarOp::log:
    return math::LogOp::create(b, x[0]);
  case ScalarOp::pow:
    return math::PowFOp::create(b, x[0], x[1]);
  case ScalarOp::sqrt:
    return math::SqrtOp::create(b, x[0]);
  case ScalarOp::tanh:
    return math::TanhOp::create(b, x[0]);
  case ScalarOp::erf:
    return math::ErfOp::create(b, x[0]);
  case ScalarOp::sin:
    return math::SinOp::create(b, x[0]);
  case ScalarOp::cos:
    return math::CosOp::create(b, x[0]);
  }
  llvm_unreachable("unknown scalar operation");
}

mlir::Value kiln::compiler::importScalarOp(ImplicitLocOpBuilder &b, const trace::Node &node,
                                           ValueRange operands) {
  mlir::Value result = createScalarOp(b, node.scalar_op, operands);
  Operation *op = result.getDefiningOp();
  if (isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op) ||
      (is_real(node) && op && isa<math::MathDialect>(op->getDialect())))
    setPrecision(op, precision_of(node));
  return result;
}

mlir::Value kiln::compiler::resize(ImplicitLocOpBuilder &b, mlir::Value value, Type type) {
  if (value.getType() == type)
    return value;
  const bool widens = type.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    return widens ? b.createOrFold<arith::ExtFOp>(type, value)
                  : b.createOrFold<arith::TruncFOp>(type, value);
  return widens ? b.createOrFold<arith::ExtSIOp>(type, value)
                : b.createOrFold<arith::TruncIOp>(type, value);
}
