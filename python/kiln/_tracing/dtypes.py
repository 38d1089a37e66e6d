"""PyTorch's dtypes on top of Kiln's four kinds of value: promotion, rounding and wrapping.

A value of a narrow dtype is held in the widest kind like it, and is always a number that its own
dtype can hold.
"""

from typing import Any

import torch

from .recorder import BOOL, DOUBLE, FLOAT, INT, Trace, Value, kind_of_dtype, refuse

HALVES = {torch.float16: "round_to_f16", torch.bfloat16: "round_to_bf16"}
_NARROW_INTEGERS = {
    torch.int8: range(-(2**7), 2**7),
    torch.int16: range(-(2**15), 2**15),
    torch.int32: range(-(2**31), 2**31),
    torch.uint8: range(2**8),
    torch.uint16: range(2**16),
    torch.uint32: range(2**32),
}


class Element(Value):
    """One of a vector, whose dtype therefore outranks that of a lone value."""


def _category(dtype: torch.dtype) -> int:
    return min(kind_of_dtype(dtype), FLOAT)


def result_type(t: Trace, *operands: Any) -> torch.dtype:
    """As torch.result_type, where each traced value has no dimensions, as under torch.vmap."""
    tiers: list[Any] = [None, None, None]  # Numbers, lone values, and vectors.
    for x in operands:
        if isinstance(x, Value):
            tier, dtype = 1 + isinstance(x, Element), x.dtype
        else:
            tier, dtype = 0, (torch.bool, torch.int64, torch.get_default_dtype())[t.common_kind(x)]
        known = tiers[tier]
        tiers[tier] = dtype if known in (None, dtype) else torch.promote_types(known, dtype)
    result = None
    for dtype in tiers:
        if dtype is not None and (result is None or _category(dtype) >= _category(result)):
            result = dtype
    assert result is not None
    return result


def float_type(t: Trace, *operands: Any) -> torch.dtype:
    """The dtype of a function that turns integers into floats."""
    dtype = result_type(t, *operands)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def typed(x: Value, dtype: torch.dtype) -> Value:
    """`x` is a number that the dtype holds."""
    return x if x.dtype == dtype and type(x) is Value else Value(x.index, x.kind, dtype)


def narrowed(t: Trace, x: Value, dtype: torch.dtype) -> Value:
    """Rounds or wraps a value of the dtype's kind."""
    if dtype in HALVES:
        x = t.step(HALVES[dtype], FLOAT, x)
    elif (held := _NARROW_INTEGERS.get(dtype)) and held.start == 0:
        x = t.apply("and", INT, x, held[-1])
    elif held:
        unused = 64 - 8 * dtype.itemsize
        x = t.apply("shift_right", INT, t.apply("shift_left", INT, x, unused), unused)
    elif dtype.is_floating_point and dtype.itemsize == 1:
        refuse(f"cannot trace a result of {dtype}; use a float of 16 bits or more")
    return typed(x, dtype)


def holds(dtype: torch.dtype, number: Any) -> bool:
    """Whether an integer dtype has room for a Python integer."""
    return not isinstance(number, int) or number in _NARROW_INTEGERS.get(dtype, (number,))


def _keeps_all(t: Trace, x: Value, dtype: torch.dtype) -> bool:
    if x.kind == BOOL or (dtype == torch.int32 and t.field_of(x)):
        return dtype.itemsize > 1 or not dtype.is_floating_point
    have, room = _NARROW_INTEGERS.get(x.dtype), _NARROW_INTEGERS.get(dtype)
    return bool(have and room and have[0] in room and have[-1] in room)


def convert(t: Trace, x: Any, dtype: torch.dtype) -> Value:
    """As Tensor.to. `x` is a Value or a Python number."""
    if isinstance(x, Value) and x.dtype == dtype:
        return typed(x, dtype)
    if isinstance(x, int) and (held := _NARROW_INTEGERS.get(dtype)):
        return typed(t.cast((x - held.start) % len(held) + held.start, INT), dtype)
    kind = kind_of_dtype(dtype)
    value = t.cast(x, kind)
    if kind in (BOOL, DOUBLE) or (isinstance(x, Value) and _keeps_all(t, x, dtype)):
        return typed(value, dtype)
    return narrowed(t, value, dtype)


def widened(t: Trace, x: Any, dtype: torch.dtype) -> Value:
    """Converts to the dtype, and then to the one in which PyTorch computes with that."""
    value = convert(t, x, dtype)
    return Value(value.index, value.kind)
