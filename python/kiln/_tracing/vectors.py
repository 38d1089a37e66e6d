"""Operations that see a whole vector or table: reductions, views and conversions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import arithmetic as exact
from .arithmetic import Operation
from .dtypes import convert, float_type, narrowed, result_type, typed, widened
from .functions import sqrt
from .lists import Matches
from .recorder import FLOAT, LARGEST_INDEX, Trace, Value, refuse
from .symbols import Row, Slice, Symbol, Traced, elementwise, lift, to_operand


def _combined(t: Trace, combine: Operation, values: list[Value]) -> Value:
    while len(values) > 1:  # In pairs, since chains of operations are limited in length.
        pairs = range(0, len(values) - 1, 2)
        values = [combine(t, values[i], values[i + 1]) for i in pairs] + values[2 * len(pairs) :]
    return values[0]


def _check_dim(dim: Any) -> None:
    for each in dim if isinstance(dim, Sequence) else [dim]:
        if each not in (None, 0, -1):
            refuse(f"a vector has no dimension {each}")


def _reduction(reduce: Callable[..., Value]) -> Callable[..., Traced]:
    def operation(
        t: Trace, input: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None, **more: Any
    ) -> Traced:
        _check_dim(dim)
        source = lift(t, input)
        values = [convert(t, x, dtype or x.dtype) for x in source.elements()]
        result = reduce(t, values, **more)
        result = convert(t, result, dtype or result.dtype)
        return Row(t, [result]) if keepdim and source.shape else Symbol(t, result)

    return operation


def _accumulated(t: Trace, combine: Operation, values: list[Value]) -> Value:
    """In int64, float32 or float64."""
    dtype = values[0].dtype if values[0].kind >= FLOAT else torch.int64
    return _combined(t, combine, [widened(t, x, dtype) for x in values])


def _total(combine: Operation) -> Callable[..., Value]:
    def total(t: Trace, values: list[Value]) -> Value:
        result = _accumulated(t, combine, values)
        return narrowed(t, result, values[0].dtype) if result.kind >= FLOAT else result

    return total


def _mean(t: Trace, values: list[Value]) -> Value:
    mean = exact.div(t, _accumulated(t, exact.add, values), len(values))
    return narrowed(t, mean, float_type(t, values[0]))


def _length(t: Trace, values: list[Value], order: Any) -> Value:
    dtype = float_type(t, values[0])
    sizes = [exact.absolute(t, widened(t, x, dtype)) for x in values]
    if order in (None, "fro", 2):
        length = sqrt(t, _combined(t, exact.add, [exact.mul(t, x, x) for x in sizes]))
    elif abs(order) == math.inf:
        length = _combined(t, exact.maximum if order > 0 else exact.minimum, sizes)
    elif order == 0:
        length = _accumulated(t, exact.add, [exact.ne(t, x, 0) for x in sizes])
    else:
        powers = [exact.power(t, x, order) for x in sizes]
        length = exact.power(t, _combined(t, exact.add, powers), 1 / order)
    if order not in (0, 1, math.inf, -math.inf):
        # The root's slope is infinite at 0, where PyTorch's norm has the gradient 0.
        length = exact.where(t, exact.eq(t, length, 0), 0, length)
    return convert(t, length, dtype)


def _norm(t: Trace, input: Any, ord: Any = None, *args: Any, p: Any = None, **options: Any) -> Any:
    if options.pop("out", None) is not None:
        refuse("cannot trace 'norm' with out=")
    return _reduction(_length)(t, input, *args, order=ord if p is None else p, **options)


def _dot(t: Trace, input: Any, other: Any) -> Symbol:
    a, b = lift(t, input).elements(), lift(t, other).elements()
    if len(a) != len(b):
        refuse(f"vectors of lengths {len(a)} and {len(b)} have no dot product")
    dtype = result_type(t, a[0], b[0])
    products = [
        exact.mul(t, widened(t, x, dtype), widened(t, y, dtype)) for x, y in zip(a, b, strict=True)
    ]
    return Symbol(t, narrowed(t, _combined(t, exact.add, products), dtype))


def _cosine_similarity(t: Trace, x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Symbol:
    def direction(x: Any) -> Traced:
        length = elementwise(t, exact.at_least, [_norm(t, x, 2, dim), eps], {})
        return elementwise(t, exact.div, [x, length], {})

    return _dot(t, direction(x1), direction(x2))


def _detach(t: Trace, input: Traced) -> Any:
    if t.differentiable and input.dtype.is_floating_point:
        refuse("cannot trace 'detach' of a float; detach the captured tensor, and index that")
    return input


def _folding(combine: Operation, dtype: torch.dtype | None = None) -> Callable[..., Traced]:
    return _reduction(
        lambda t, values: _combined(t, combine, [convert(t, x, dtype or x.dtype) for x in values])
    )


def _any(t: Trace, input: Any, dim: Any = None, keepdim: bool = False) -> Traced:
    if not isinstance(input, Matches) or input.is_unrolled:
        return _folding(exact.logical_or, torch.bool)(t, input, dim, keepdim)
    _check_dim(dim)
    return Row(t, input.search().elements()) if keepdim else input.search()


def _extreme(combine: Operation) -> Callable[..., Traced]:
    def extreme(t: Trace, input: Any, other: Any = None) -> Traced:
        if other is None:
            return _folding(combine)(t, input)
        if isinstance(other, int):
            refuse("cannot trace 'min' or 'max' along a dimension; use amin, amax or clamp")
        return elementwise(t, combine, [input, other], {})

    return extreme


def _unsqueeze(t: Trace, input: Traced, dim: int) -> Row:
    if not isinstance(input, Symbol):
        refuse("cannot trace 'unsqueeze' of a vector")
    return Row(t, input.elements())


def _squeeze(t: Trace, input: Traced, dim: Any = None) -> Any:
    shape = input.shape
    asked = range(len(shape)) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    dims = {each % len(shape) for each in asked if shape and shape[each] == 1}
    if not dims:
        return input
    return _subscript(t, input, tuple(0 if d in dims else slice(None) for d in range(len(shape))))


def _reshape(t: Trace, input: Traced, *size: Any, implicit: bool = False) -> Traced:
    """Also expands one element to a vector."""
    shape = tuple(size[0]) if len(size) == 1 and isinstance(size[0], Sequence) else size
    values = input.elements()
    if len(values) == 1 and not shape:
        return Symbol(t, values[0])
    if len(shape) != 1 or (len(values) > 1 and shape[0] not in (-1, len(values))):
        refuse(f"cannot trace a view of shape {list(shape)}; only vectors can be computed")
    return Row(t, values * max(shape[0] // len(values), 1))


def _join(t: Trace, tensors: Sequence[Any], dim: int = 0) -> Row:
    _check_dim(dim)
    values = [value for x in tensors for value in lift(t, x).elements()]
    dtype = result_type(t, *[typed(x, x.dtype) for x in values])
    return Row(t, [convert(t, x, dtype) for x in values])


def _stack(t: Trace, tensors: Sequence[Any], dim: int = 0) -> Row:
    if any(x.shape for x in tensors):
        refuse("cannot trace 'stack' of vectors; only vectors can be computed")
    return _join(t, tensors, dim)


def _subscript(t: Trace, input: Any, index: Any) -> Any:
    given = list(index) if isinstance(index, tuple) else [index]
    source = lift(t, input)
    if isinstance(source, Slice):
        return source.subscript(given)
    given = [each for each in given if each is not Ellipsis]
    if not given:
        return source
    if isinstance(source, Symbol) and len(given) == 1 and given[0] is None:
        return _unsqueeze(t, source, 0)
    if isinstance(source, Row) and len(given) == 1:
        if isinstance(given[0], int):
            return Symbol(t, source.values[given[0]])
        if isinstance(given[0], slice) and (part := source.values[given[0]]):
            return Row(t, part)
    refuse("cannot trace 'getitem' of a computed value; index the captured tensor first")


def _embedding(
    t: Trace, input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, **options: Any
) -> Any:
    changes_gradient = padding_idx is not None or options.get("scale_grad_by_freq")
    if max_norm is not None or (changes_gradient and t.differentiable and weight.requires_grad):
        refuse(
            "cannot trace an 'embedding' with max_norm, or one that learns with padding_idx or "
            "scale_grad_by_freq; index its weight"
        )
    # A negative index does not wrap here, so it is moved past the end of any table.
    index = to_operand(t, input)
    row = Symbol(t, exact.where(t, exact.lt(t, index, 0), LARGEST_INDEX, index))
    return _subscript(t, weight, row)


def _convert(t: Trace, input: Any, *args: Any, dtype: Any = None, **placement: Any) -> Any:
    for argument in args:
        if isinstance(argument, (torch.dtype, torch.Tensor, Traced)):
            dtype = argument if isinstance(argument, torch.dtype) else argument.dtype
    if dtype is None or dtype == input.dtype:
        return input
    if isinstance(input, Slice):
        return Slice(t, input.tensor.to(dtype), input.indices)
    return elementwise(t, lambda t, x: convert(t, x, dtype), [input], {})


def _as_tensor(t: Trace, data: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(data, Traced):
        operands = [to_operand(t, x) for x in data]
        dtype = result_type(t, *operands)
        data = Row(t, [convert(t, x, dtype) for x in operands])
    return _convert(t, data, *args, **options)


_CASTS = {"bool": torch.bool, "byte": torch.uint8, "char": torch.int8, "short": torch.int16}
_CASTS |= {"int": torch.int32, "long": torch.int64, "half": torch.float16}
_CASTS |= {"bfloat16": torch.bfloat16, "float": torch.float32, "double": torch.float64}
STRUCTURAL: dict[str, Callable[..., Any]] = {
    "any": _any,
    "all": _folding(exact.logical_and, torch.bool),
    "sum": _reduction(_total(exact.add)),
    "prod": _reduction(_total(exact.mul)),
    "mean": _reduction(_mean),
    "amin": _folding(exact.minimum),
    "amax": _folding(exact.maximum),
    "min": _extreme(exact.minimum),
    "max": _extreme(exact.maximum),
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _norm),
    **dict.fromkeys(("dot", "matmul"), _dot),
    "cosine_similarity": _cosine_similarity,
    "detach": _detach,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    **dict.fromkeys(("view", "reshape", "expand"), _reshape),
    "cat": _join,
    "stack": _stack,
    "getitem": _subscript,
    "embedding": _embedding,
    **dict.fromkeys(("to", "type_as", "_to_copy", "convert_element_type"), _convert),
    **dict.fromkeys(("as_tensor", "asarray"), _as_tensor),
    "tensor": lambda t, *args, **options: _detach(t, _as_tensor(t, *args, **options)).clone(),
    **{name: functools.partial(_convert, dtype=dtype) for name, dtype in _CASTS.items()},
}
