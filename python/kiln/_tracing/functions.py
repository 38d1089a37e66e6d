"""PyTorch's inexact functions. Each is computed in float32 or float64, and then rounded once."""

import functools
import math
from typing import Any

from .arithmetic import Operation, absolute, add, div, gt, minimum, mul, neg, sub, where
from .dtypes import convert, float_type, narrowed, widened
from .recorder import DOUBLE, Trace, Value, refuse

_FLOAT32_ONLY = {"log10", "erf", "sin", "cos"}


def _of_floats(function: Operation) -> Operation:
    """The function gets its first operand as a float32 or a float64."""

    @functools.wraps(function)
    def operation(t: Trace, input: Any, *args: Any, **options: Any) -> Value:
        dtype = float_type(t, input)
        return narrowed(t, function(t, widened(t, input, dtype), *args, **options), dtype)

    return operation


def native(op: str) -> Operation:
    def function(t: Trace, x: Value) -> Value:
        if x.kind == DOUBLE and op in _FLOAT32_ONLY:
            refuse(f"'{op}' is not implemented for float64; convert its operand with .float()")
        return t.step(op, x.kind, x)

    return _of_floats(function)


exp, expm1, log1p, sqrt = native("exp"), native("expm1"), native("log1p"), native("sqrt")
tanh, erf, sigmoid = native("tanh"), native("erf"), native("sigmoid")
sin, cos = native("sin"), native("cos")


def atan2(t: Trace, input: Any, other: Any) -> Value:
    dtype = float_type(t, input, other)
    y, x = widened(t, input, dtype), widened(t, other, dtype)
    return narrowed(t, t.step("atan2", y.kind, y, x), dtype)


def _other_leg(t: Trace, x: Value) -> Value:
    """sqrt(1 - x^2), without its cancellation near 1."""
    return sqrt(t, mul(t, sub(t, 1, x), add(t, 1, x)))


rsqrt = _of_floats(lambda t, x: div(t, 1, sqrt(t, x)))
tan = _of_floats(lambda t, x: div(t, sin(t, x), cos(t, x)))
asin = _of_floats(lambda t, x: atan2(t, x, _other_leg(t, x)))
acos = _of_floats(lambda t, x: atan2(t, _other_leg(t, x), x))
silu = _of_floats(lambda t, x, inplace=False: mul(t, x, sigmoid(t, x)))


@_of_floats
def cosh(t: Trace, x: Value) -> Value:
    # exp(x) would overflow a little before the result does.
    root = exp(t, mul(t, absolute(t, x), 0.5))
    return add(t, mul(t, mul(t, root, 0.5), root), div(t, div(t, 0.5, root), root))


sinh = _of_floats(lambda t, x: mul(t, tanh(t, x), cosh(t, x)))


@_of_floats
def atanh(t: Trace, x: Value) -> Value:
    return mul(t, sub(t, log1p(t, x), log1p(t, neg(t, x))), 0.5)


@_of_floats
def logsigmoid(t: Trace, x: Value) -> Value:
    return sub(t, minimum(t, x, 0), log1p(t, exp(t, neg(t, absolute(t, x)))))


@_of_floats
def gelu(t: Trace, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        cubic = add(t, x, mul(t, mul(t, x, x), x), alpha=0.044715)
        odd = tanh(t, mul(t, cubic, math.sqrt(2 / math.pi)))
    else:
        odd = erf(t, mul(t, x, math.sqrt(0.5)))
    return mul(t, mul(t, x, 0.5), add(t, odd, 1))


@_of_floats
def softplus(t: Trace, x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = mul(t, x, beta)
    return where(t, gt(t, scaled, threshold), x, div(t, log1p(t, exp(t, scaled)), beta))


def hypot(t: Trace, input: Any, other: Any) -> Value:
    dtype = float_type(t, input, other)
    if dtype.itemsize == 8:
        refuse("'hypot' is not implemented for float64; convert its operands with .float()")
    # No square of a float32 overflows a float64.
    a, b = (t.cast(widened(t, x, dtype), DOUBLE) for x in (input, other))
    return convert(t, sqrt(t, add(t, mul(t, a, a), mul(t, b, b))), dtype)
