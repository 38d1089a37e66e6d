#pragma once

// Functions whose error is a few ulps of the result over their whole domain, subnormals included.
// Each computes in its operands' type, f32 or f64.

#include "compiler/codegen/Real.h"

namespace kiln::compiler::precise {

Real exp(Real x);
Real exp2(Real x);
Real expm1(Real x);
Real log(Real x);
Real log2(Real x);
Real log1p(Real x);
Real tanh(Real x);
Real atan2(Real y, Real x);
/// sin(x + quarters * pi / 2), for an x that f32 holds.
Real sin(Real x, int quarters);
/// The remainder is exact.
Real fmod(Real dividend, Real divisor);

} // namespace kiln::compiler::precise
