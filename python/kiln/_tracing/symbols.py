"""What a traced function gets in place of tensors."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from . import tables
from .dtypes import Element, typed
from .recorder import INT, Trace, Value, refuse

_LONGEST_ROW = 64
_BRANCH_REMEDY = "use &, |, ~, torch.where and torch.minimum for and, or, not, if and min"


class Traced:
    """Stands for a tensor whose value is known only in the kernel. dispatch.py adds its methods."""

    shape: Any
    __array_ufunc__ = None  # NumPy's numbers then defer to the reflected operators.

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def elements(self) -> list[Value]:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return self.trace.device

    @property
    def dtype(self) -> torch.dtype:
        return self.elements()[0].dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __bool__(self) -> NoReturn:
        refuse(f"cannot trace 'bool', a branch on a traced value; {_BRANCH_REMEDY}")

    def __index__(self) -> NoReturn:
        refuse("cannot trace 'int' of a traced value; index a tensor, not a list, or use .long()")

    def __float__(self) -> NoReturn:
        refuse("cannot trace 'float' of a traced value; use torch's functions in place of math's")


class Symbol(Traced):
    """One boolean, integer or float."""

    shape = torch.Size()

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace = trace
        self.value = typed(value, value.dtype)

    def elements(self) -> list[Value]:
        return [self.value]

    def __iter__(self) -> NoReturn:
        refuse("cannot iterate over one traced value")


class Row(Traced):
    """A short vector, unrolled."""

    def __init__(self, trace: Trace, values: list[Value]) -> None:
        self.trace = trace
        self.values = values

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.values)])

    def elements(self) -> list[Value]:
        return self.values

    def __iter__(self) -> Iterator[Symbol]:
        return iter([Symbol(self.trace, value) for value in self.values])


class Slice(Traced):
    """A captured tensor with only some of its indices given. The others are None."""

    def __init__(self, trace: Trace, tensor: torch.Tensor, indices: list[Value | None]) -> None:
        self.trace = trace
        self.tensor = tensor
        self.indices = indices

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self.tensor.shape[dim] for dim in self._free_dims()])

    def _free_dims(self) -> list[int]:
        return [dim for dim, index in enumerate(self.indices) if index is None]

    def elements(self) -> list[Value]:
        if len(self.shape) != 1 or not 0 < self.shape[0] <= _LONGEST_ROW:
            refuse(
                f"cannot compute with a tensor of shape {list(self.shape)}; index it down to one "
                f"element, or to a vector of 1 to {_LONGEST_ROW}"
            )
        return [self.subscript([i]).value for i in range(self.shape[0])]

    def __iter__(self) -> Iterator[Any]:
        return iter([self.subscript([i]) for i in range(self.shape[0])])

    def subscript(self, given: list[Any]) -> Any:
        free = self._free_dims()
        count = len([index for index in given if index is not Ellipsis])
        if count > len(free):
            refuse(f"{count} indices are too many for a tensor of shape {list(self.shape)}")
        spelled: list[Any] = []
        for index in given:
            spelled += [slice(None)] * (len(free) - count) if index is Ellipsis else [index]
        tensor, indices = self.tensor, list(self.indices)
        for dim, index in zip(free, spelled):  # noqa: B905
            if not isinstance(index, slice):
                indices[dim] = self._index(index)
            elif any(isinstance(end, Traced) for end in (index.start, index.stop, index.step)):
                refuse("cannot trace a slice with traced bounds; index each element")
            elif not (index.start is None and index.stop is None and index.step is None):
                tensor = tensor[(slice(None),) * dim + (index,)]
        known = [index for index in indices if index is not None]
        if len(known) < len(indices):
            return Slice(self.trace, tensor, indices)
        return Symbol(self.trace, tables.read(self.trace, tensor, known))

    def _index(self, index: Any) -> Value:
        operand = to_operand(self.trace, index)
        if self.trace.kind_of(operand) != INT:
            refuse("each index of a captured tensor must be one integer or a slice; use .long()")
        if isinstance(operand, Value) and operand.dtype == torch.uint8:
            refuse("PyTorch takes an index of uint8 for a mask; use .long()")
        return typed(self.trace.cast(operand, INT), torch.int64)


def lift(trace: Trace, x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    if x.dim() == 0:
        return Symbol(trace, trace.read(x, []))
    return Slice(trace, x, [None] * x.dim())


def to_operand(trace: Trace, x: Any) -> Any:
    """The Value of whatever has just one element. Anything else is returned as it is."""
    x = lift(trace, x)
    if isinstance(x, Traced) and x.trace is not trace:
        refuse("a traced value has outlived its call; do not keep one")
    if isinstance(x, Symbol):
        return x.value
    return x.elements()[0] if isinstance(x, Traced) and list(x.shape) == [1] else x


def elementwise(trace: Trace, operation: Callable[..., Value], args: Any, kwargs: Any) -> Traced:
    lifted = [lift(trace, x) for x in [*args, *kwargs.values()]]
    if not any(isinstance(x, (Row, Slice)) for x in lifted):
        operands = [to_operand(trace, x) for x in lifted]
        options = dict(zip(kwargs, operands[len(args) :], strict=True))
        return Symbol(trace, operation(trace, *operands[: len(args)], **options))
    columns = [
        [Element(value.index, value.kind, value.dtype) for value in x.elements()]
        if isinstance(x, (Row, Slice))
        else [to_operand(trace, x)]
        for x in lifted
    ]
    length = max([len(column) for column in columns])
    if any(len(column) not in (1, length) for column in columns):
        refuse(f"vectors of lengths {[len(column) for column in columns]} do not broadcast")
    results = []
    for i in range(length):
        operands = [column[i % len(column)] for column in columns]
        options = {name: operands[len(args) + n] for n, name in enumerate(kwargs)}
        results.append(operation(trace, *operands[: len(args)], **options))
    return Row(trace, results)
