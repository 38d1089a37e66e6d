"""PyTorch's exact operations, with its promotion, rounding and wrapping, in terms of Kiln's.

Each takes the trace, and then PyTorch's own arguments: Values, Python numbers and options.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .dtypes import HALVES, convert, float_type, holds, narrowed, result_type, typed, widened
from .recorder import BOOL, DOUBLE, FLOAT, INT, Trace, Value, kind_of_dtype, refuse

Operation = Callable[..., Value]

_LARGEST_EXPONENT = 64


def _compute(t: Trace, op: str, dtype: torch.dtype, *operands: Any) -> Value:
    """For an operation whose result the dtype holds."""
    values = [convert(t, x, dtype) for x in operands]
    return typed(t.step(op, values[0].kind, *values), dtype)


def _factor(t: Trace, x: Any, dtype: torch.dtype) -> Value:
    """A number by which a 16-bit float is multiplied or divided stays a float32."""
    return (
        t.cast(x, FLOAT) if dtype in HALVES and not isinstance(x, Value) else widened(t, x, dtype)
    )


def _numeric_type(t: Trace, *operands: Any) -> torch.dtype:
    dtype = result_type(t, *operands)
    return torch.int64 if dtype == torch.bool else dtype


def _sum(op: str) -> Operation:
    def operation(t: Trace, input: Any, other: Any, alpha: Any = 1) -> Value:
        if op == "add" and result_type(t, input, other) == torch.bool:
            return t.apply("or", BOOL, input, other if alpha else False)
        dtype = _numeric_type(t, input, other)
        # PyTorch rounds a number to 16 bits first on the CPU, and not on a GPU.
        term = widened if t.device.type == "cpu" else _factor
        a, b = term(t, input, dtype), term(t, other, dtype)
        if not isinstance(alpha, int) or alpha != 1:
            b = t.step("multiply", b.kind, b, term(t, alpha, dtype))
        return narrowed(t, t.step(op, a.kind, a, b), dtype)

    return operation


add, sub = _sum("add"), _sum("subtract")


def mul(t: Trace, input: Any, other: Any) -> Value:
    dtype = result_type(t, input, other)
    a, b = _factor(t, input, dtype), _factor(t, other, dtype)
    return narrowed(t, t.step("and" if a.kind == BOOL else "multiply", a.kind, a, b), dtype)


def _signed(op: str) -> Operation:
    def operation(t: Trace, input: Any) -> Value:
        result = _compute(t, op, _numeric_type(t, input), input)
        return narrowed(t, result, result.dtype) if result.kind == INT else result

    return operation


neg, absolute = _signed("negate"), _signed("abs")


def _comparison(op: str, least_kind: int = INT) -> Operation:
    def operation(t: Trace, input: Any, other: Any) -> Value:
        # Under vmap, a vector's dtype does not outrank a lone value's in a comparison.
        dtype = result_type(
            t, *[typed(x, x.dtype) if isinstance(x, Value) else x for x in (input, other)]
        )
        a, b = convert(t, input, dtype), convert(t, other, dtype)
        return t.apply(op, max(a.kind, least_kind), a, b, gives=BOOL)

    return operation


eq, ne = _comparison("equal", BOOL), _comparison("not_equal", BOOL)
lt, le = _comparison("less"), _comparison("less_equal")
gt, ge = _comparison("greater"), _comparison("greater_equal")


def logical(op: str) -> Operation:
    return lambda t, *operands: t.apply(op, BOOL, *operands)


logical_and, logical_or, logical_not = logical("and"), logical("or"), logical("not")


def bitwise(op: str) -> Operation:
    def operation(t: Trace, *operands: Any) -> Value:
        dtype = (_numeric_type if op.startswith("shift") else result_type)(t, *operands)
        if dtype.is_floating_point:
            refuse(f"'{op}' takes booleans or integers, not floats; put comparisons in parentheses")
        result = _compute(t, op, dtype, *operands)
        may_overflow = op == "shift_left" or (op == "not" and not dtype.is_signed)
        return narrowed(t, result, dtype) if may_overflow else result

    return operation


def _check_room(dtype: torch.dtype, *operands: Any) -> None:
    for x in operands:
        if not holds(dtype, x):
            refuse(f"{x} does not fit in {dtype}; convert the tensor with .long()")


def choice(of_booleans: str, of_integers: str, of_floats: str) -> Operation:
    def operation(t: Trace, input: Any, other: Any) -> Value:
        dtype = result_type(t, input, other)
        _check_room(dtype, input, other)
        op = (of_booleans, of_integers, of_floats, of_floats)[kind_of_dtype(dtype)]
        return _compute(t, op, dtype, input, other)

    return operation


minimum, maximum = choice("and", "min", "minimum"), choice("or", "max", "maximum")
at_most, at_least = choice("and", "min", "clamp_max"), choice("or", "max", "clamp_min")


def clamp(t: Trace, input: Any, min: Any = None, max: Any = None) -> Value:
    dtype = result_type(t, *[x for x in (input, min, max) if x is not None])
    _check_room(dtype, min, max)
    result = convert(t, input, dtype)
    if min is not None:
        result = at_least(t, result, convert(t, min, dtype))
    return result if max is None else at_most(t, result, convert(t, max, dtype))


def where(t: Trace, condition: Any, input: Any, other: Any) -> Value:
    dtype = result_type(t, input, other)
    _check_room(dtype, input, other)
    a, b = convert(t, input, dtype), convert(t, other, dtype)
    return typed(t.step("select", a.kind, t.cast(condition, BOOL), a, b), dtype)


def masked_fill(t: Trace, input: Value, mask: Any, value: Any) -> Value:
    _check_room(input.dtype, value)
    return where(t, mask, convert(t, value, input.dtype), input)


def sign(t: Trace, input: Value) -> Value:
    return convert(t, t.apply("subtract", INT, gt(t, input, 0), lt(t, input, 0)), input.dtype)


def signbit(t: Trace, input: Any) -> Value:
    if t.common_kind(input) < FLOAT:
        return lt(t, input, 0)
    return logical_or(t, lt(t, input, 0), lt(t, div(t, 1, input), 0))


def copysign(t: Trace, input: Any, other: Any) -> Value:
    size = absolute(t, convert(t, input, float_type(t, input, other)))
    return where(t, signbit(t, other), neg(t, size), size)


def floor(t: Trace, input: Value) -> Value:
    return input if input.kind < FLOAT else _compute(t, "floor", input.dtype, input)


def ceil(t: Trace, input: Value) -> Value:
    return input if input.kind < FLOAT else neg(t, floor(t, neg(t, input)))


def trunc(t: Trace, input: Value) -> Value:
    if input.kind < FLOAT:
        return input
    return where(t, lt(t, input, 0), ceil(t, input), floor(t, input))


def rounded(t: Trace, input: Value, decimals: int = 0) -> Value:
    if input.kind < FLOAT:
        return input
    if decimals == 0:
        return _compute(t, "rint", input.dtype, input)
    there, back = (mul, div) if decimals > 0 else (div, mul)
    factor = 10.0 ** abs(decimals)
    whole = rounded(t, there(t, widened(t, input, input.dtype), factor))
    return narrowed(t, back(t, whole, factor), input.dtype)


def _overshoots(t: Trace, rest: Value, a: Any, b: Any) -> Value:
    """Whether rounding a / b down differs from rounding it toward zero."""
    return logical_and(t, ne(t, rest, 0), ne(t, lt(t, a, 0), lt(t, b, 0)))


def _integer_operands(t: Trace, input: Any, other: Any) -> tuple[Value, Value, torch.dtype]:
    if isinstance(other, int) and other == 0:
        refuse("this divides an integer by zero")
    dtype = _numeric_type(t, input, other)
    return widened(t, input, dtype), widened(t, other, dtype), dtype


def _floor_divide_floats(t: Trace, a: Value, b: Value) -> Value:
    """The floor of the true quotient, which the rounded one may have passed."""
    rest = t.step("fmod", a.kind, a, b)
    whole = rounded(t, div(t, sub(t, a, rest), b))
    whole = where(t, _overshoots(t, rest, rest, b), sub(t, whole, 1), whole)
    return where(t, logical_or(t, eq(t, b, 0), eq(t, whole, 0)), trunc(t, div(t, a, b)), whole)


def div(t: Trace, input: Any, other: Any, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode not in (None, "floor", "trunc"):
        refuse(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode is None or t.common_kind(input, other) >= FLOAT:
        dtype = float_type(t, input, other)
        a, b = widened(t, input, dtype), _factor(t, other, dtype)
        if rounding_mode == "floor":
            return narrowed(t, _floor_divide_floats(t, a, b), dtype)
        quotient = t.step("divide", a.kind, a, b)
        if rounding_mode and isinstance(other, Value):
            return trunc(t, narrowed(t, quotient, dtype))
        return narrowed(t, trunc(t, quotient) if rounding_mode else quotient, dtype)
    a, b, dtype = _integer_operands(t, input, other)
    quotient = t.step("divide", INT, a, b)
    if rounding_mode == "trunc":
        quotient = add(t, quotient, _overshoots(t, t.step("modulo", INT, a, b), a, b))
    may_be_minus_one = isinstance(other, Value) or not holds(dtype, other) or other < 0
    return narrowed(t, quotient, dtype) if may_be_minus_one else typed(quotient, dtype)


def remainder(t: Trace, input: Any, other: Any) -> Value:
    if t.common_kind(input, other) < FLOAT:
        a, b, dtype = _integer_operands(t, input, other)
        return typed(t.step("modulo", INT, a, b), dtype)
    rest = fmod(t, input, other)
    b = convert(t, other, rest.dtype)
    return where(t, _overshoots(t, rest, rest, b), add(t, rest, b), rest)


def fmod(t: Trace, input: Any, other: Any) -> Value:
    if t.common_kind(input, other) >= FLOAT:
        return _compute(t, "fmod", result_type(t, input, other), input, other)
    a, b, dtype = _integer_operands(t, input, other)
    rest = t.step("modulo", INT, a, b)
    return typed(where(t, _overshoots(t, rest, a, b), sub(t, rest, b), rest), dtype)


def _product(t: Trace, base: Value, count: int) -> Value:
    if count == 0:
        return convert(t, 1, base.dtype)
    return functools.reduce(lambda product, _: mul(t, product, base), range(count - 1), base)


def _power_of_floats(t: Trace, base: Value, exponent: Any, dtype: torch.dtype) -> Value:
    if isinstance(exponent, (int, float)):
        # These are the exponents for which PyTorch, too, calls no pow.
        if abs(exponent) == 0.5:
            root = t.step("sqrt", base.kind, base)
            return root if exponent > 0 else div(t, 1, root)
        is_small = base.kind == DOUBLE and exponent in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        if is_small or exponent in (-2, -1, 0, 1, 2, 3):
            factor = typed(base, dtype) if dtype == torch.bfloat16 else base
            product = _product(t, factor, int(abs(exponent)))
            return product if exponent >= 0 else div(t, 1, product)
    if base.kind == DOUBLE:
        refuse("'pow' of float64 needs a small whole exponent or 0.5; convert with .float()")
    return t.step("pow", FLOAT, base, widened(t, exponent, dtype))


def power(t: Trace, input: Any, exponent: Any) -> Value:
    dtype = _numeric_type(t, input, exponent)
    base = widened(t, input, dtype)
    if dtype.is_floating_point:
        return narrowed(t, _power_of_floats(t, base, exponent, dtype), dtype)
    if isinstance(exponent, int) and 0 <= exponent <= _LARGEST_EXPONENT:
        return narrowed(t, _product(t, base, exponent), dtype)
    if not isinstance(input, int) or input != 2:
        refuse("'pow' of integers needs a base of 2 or a small fixed exponent; make one a float")
    return narrowed(t, t.apply("shift_left", INT, 1, exponent), dtype)
