"""Finds `(table[...] == x).any()`, which is traced as one search however long the row is."""

import functools
from typing import Any

import torch

from .arithmetic import eq
from .recorder import BOOL, INT, Trace
from .symbols import Row, Slice, Symbol, elementwise, lift
from .tables import MOST_DIMENSIONS


class Matches(Row):
    """`row == wanted`, which is unrolled only if something asks for its elements."""

    def __init__(self, row: Slice, wanted: Symbol) -> None:
        self.trace, self._row, self._wanted = row.trace, row, wanted

    @functools.cached_property
    def values(self) -> Any:  # type: ignore[override]
        return elementwise(self.trace, eq, [self._row, self._wanted], {}).elements()

    @property
    def is_unrolled(self) -> bool:
        return "values" in vars(self)

    def search(self) -> Symbol:
        last = self._row.subscript([self._row.shape[0] - 1]).value
        return Symbol(self.trace, self.trace.step("contains", BOOL, last, self._wanted.value))


def _is_list(x: Any) -> bool:
    return (
        isinstance(x, Slice)
        and x.dtype in (torch.int32, torch.int64)
        and x.tensor.dim() <= MOST_DIMENSIONS
        and x.indices[-1] is None
        and len(x.shape) == 1
        and x.shape[0] > 1
    )


def match_list(t: Trace, *operands: Any) -> Matches | None:
    """`a == b`, if one is a row of a table of integers and the other a traced integer."""
    for row, wanted in (operands, operands[::-1]) if len(operands) == 2 else ():
        is_one = isinstance(wanted, Symbol) or (type(wanted) is Row and len(wanted.values) == 1)
        if is_one and wanted.trace is t and wanted.elements()[0].kind == INT:
            row = lift(t, row) if isinstance(row, torch.Tensor) and row.dim() == 1 else row
            if _is_list(row) and row.trace is t:
                return Matches(row, Symbol(t, wanted.elements()[0]))
    return None
