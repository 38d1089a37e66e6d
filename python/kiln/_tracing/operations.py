"""PyTorch's elementwise operations, by the names of their functions, methods and operators."""

import math
from typing import Any

import torch

from . import arithmetic as exact
from . import functions
from .arithmetic import Operation
from .dtypes import convert
from .recorder import FLOAT, Trace, Value, refuse


def _filled(
    t: Trace, input: Value, fill_value: Any, dtype: torch.dtype | None = None, **placement: Any
) -> Value:
    return convert(t, fill_value, dtype or input.dtype)


def _new_filled(t: Trace, like: Value, size: Any, fill_value: Any, **options: Any) -> Value:
    if len(size) != 0:
        refuse(f"a new tensor must have the shape (), not {tuple(size)}")
    return _filled(t, like, fill_value, **options)


def _size_is(comparison: Operation, of_integers: bool) -> Operation:
    """Compares a float's magnitude with infinity."""
    return lambda t, input: (
        comparison(t, exact.absolute(t, input), math.inf)
        if input.kind >= FLOAT
        else convert(t, of_integers, torch.bool)
    )


_OPERATIONS: dict[str, Operation] = {
    "add": exact.add,
    "sub subtract": exact.sub,
    "rsub": lambda t, input, other, alpha=1: exact.sub(t, other, input, alpha),
    "mul multiply": exact.mul,
    "div divide true_divide": exact.div,
    "floor_divide": lambda t, input, other: exact.div(t, input, other, rounding_mode="floor"),
    "remainder": exact.remainder,
    "fmod": exact.fmod,
    "pow": exact.power,
    "neg negative": exact.neg,
    "positive clone contiguous": lambda t, input, memory_format=None: input,
    "abs absolute": exact.absolute,
    "sign sgn": exact.sign,
    "signbit": exact.signbit,
    "copysign": exact.copysign,
    "square": lambda t, input: exact.power(t, input, 2),
    "reciprocal": lambda t, input: exact.div(t, 1, input),
    "minimum": exact.minimum,
    "maximum": exact.maximum,
    "fmin": exact.choice("and", "min", "min"),
    "fmax": exact.choice("or", "max", "max"),
    "clamp clip": exact.clamp,
    "clamp_min": lambda t, input, min: exact.at_least(t, input, min),
    "clamp_max": lambda t, input, max: exact.at_most(t, input, max),
    "relu": lambda t, input, inplace=False: exact.at_least(t, 0, input),
    "floor": exact.floor,
    "ceil": exact.ceil,
    "trunc": exact.trunc,
    "round": exact.rounded,
    "eq": exact.eq,
    "ne not_equal": exact.ne,
    "lt less": exact.lt,
    "le less_equal": exact.le,
    "gt greater": exact.gt,
    "ge greater_equal": exact.ge,
    "isnan": lambda t, input: exact.ne(t, input, input),
    "isinf": _size_is(exact.eq, False),
    "isfinite": _size_is(exact.lt, True),
    **{f"bitwise_{op}": exact.bitwise(op) for op in ("and", "or", "xor", "not")},
    "bitwise_left_shift": exact.bitwise("shift_left"),
    "bitwise_right_shift": exact.bitwise("shift_right"),
    **{f"logical_{op}": exact.logical(op) for op in ("and", "or", "xor", "not")},
    "where": exact.where,
    "masked_fill": exact.masked_fill,
    **{op: functions.native(op) for op in ("exp", "log", "log2", "log10", "sqrt", "tanh")},
    **{f"{op} special_{op}": functions.native(op) for op in ("exp2", "expm1", "log1p", "erf")},
    "sigmoid special_expit": functions.sigmoid,
    "rsqrt": functions.rsqrt,
    "hypot": functions.hypot,
    "sin": functions.sin,
    "cos": functions.cos,
    "tan": functions.tan,
    "asin": functions.asin,
    "acos": functions.acos,
    "atan": lambda t, input: functions.atan2(t, input, 1),
    "atan2": functions.atan2,
    "sinh": functions.sinh,
    "cosh": functions.cosh,
    "atanh": functions.atanh,
    "silu": functions.silu,
    "gelu": functions.gelu,
    "softplus": functions.softplus,
    "log_sigmoid": functions.logsigmoid,
    "zeros_like": lambda t, input, **options: _filled(t, input, 0, **options),
    "ones_like": lambda t, input, **options: _filled(t, input, 1, **options),
    "full_like": _filled,
    "new_zeros": lambda t, input, size, **options: _new_filled(t, input, size, 0, **options),
    "new_ones": lambda t, input, size, **options: _new_filled(t, input, size, 1, **options),
    "new_full": _new_filled,
}
ELEMENTWISE = {name: op for names, op in _OPERATIONS.items() for name in names.split()}
