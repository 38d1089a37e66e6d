#pragma once

#include "compiler/support/Scalar.h"

namespace kiln::compiler {

/// An f32 or f64 SSA value whose operators emit `arith` ops, as Scalar's do for integers. Nothing
/// is fused unless written as `fma`.
class Real {
public:
  Real(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}

  operator mlir::Value() const { return value; }
  mlir::ImplicitLocOpBuilder &getBuilder() const { return *builder; }
  mlir::Type getType() const { return value.getType(); }
  bool isDouble() const { return getType().isF64(); }

  /// A constant of this value's type.
  Real constant(double number) const {
    return {*builder,
            mlir::arith::ConstantOp::create(*builder, builder->getFloatAttr(getType(), number))};
  }

  /// Rounds to f32, or extends to f64.
  Real to(mlir::Type type) const {
    if (type == getType())
      return *this;
    if (type.isF64())
      return {*builder, mlir::arith::ExtFOp::create(*builder, type, value)};
    return {*builder, mlir::arith::TruncFOp::create(*builder, type, value)};
  }

  Scalar getBits() const {
    mlir::Type integer = builder->getIntegerType(getType().getIntOrFloatBitWidth());
    return {*builder, mlir::arith::BitcastOp::create(*builder, integer, value)};
  }
  /// The number of this value's type that has these bits.
  Real withBits(Scalar bits) const {
    return {*builder, mlir::arith::BitcastOp::create(*builder, getType(), bits)};
  }

  struct Operand {
    Operand(const Real &real) : value(real.value) {}
    Operand(mlir::Value value) : value(value) {}
    Operand(double number) : number(number) {}

    mlir::Value value;
    double number = 0;
  };

  Real operator+(Operand rhs) const { return apply<mlir::arith::AddFOp>(resolve(rhs)); }
  Real operator-(Operand rhs) const { return apply<mlir::arith::SubFOp>(resolve(rhs)); }
  Real operator*(Operand rhs) const { return apply<mlir::arith::MulFOp>(resolve(rhs)); }
  Real operator/(Operand rhs) const { return apply<mlir::arith::DivFOp>(resolve(rhs)); }
  Real operator-() const { return apply<mlir::arith::NegFOp>(); }

  Scalar operator<(Operand rhs) const { return compare(mlir::arith::CmpFPredicate::OLT, rhs); }
  Scalar operator>(Operand rhs) const { return compare(mlir::arith::CmpFPredicate::OGT, rhs); }
  Scalar operator>=(Operand rhs) const { return compare(mlir::arith::CmpFPredicate::OGE, rhs); }
  Scalar equals(Operand rhs) const { return compare(mlir::arith::CmpFPredicate::OEQ, rhs); }

  friend Real abs(Real x) { return x.apply<mlir::math::AbsFOp>(); }
  friend Real max(Real lhs, Operand rhs) {
    return lhs.apply<mlir::arith::MaxNumFOp>(lhs.resolve(rhs));
  }
  friend Real fma(Real x, Operand y, Operand z) {
    return x.apply<mlir::math::FmaOp>(x.resolve(y), x.resolve(z));
  }
  /// This value, or `replacement` where `condition` holds.
  Real unless(mlir::Value condition, Operand replacement) const {
    return {*builder,
            mlir::arith::SelectOp::create(*builder, condition, resolve(replacement), value)};
  }

  template <typename Op>
  Real apply(auto... others) const {
    return {*builder, Op::create(*builder, value, others...)};
  }

private:
  mlir::Value resolve(Operand operand) const {
    return operand.value ? operand.value : constant(operand.number).value;
  }
  Scalar compare(mlir::arith::CmpFPredicate predicate, Operand rhs) const {
    return {*builder, mlir::arith::CmpFOp::create(*builder, predicate, value, resolve(rhs))};
  }

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

} // namespace kiln::compiler
