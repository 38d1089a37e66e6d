"""Tensors that broadcast to [batch, heads, rows, columns], as traced functions read them."""

from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError


def check_broadcasts(name: str, table: Tensor, shape: tuple[int, ...]) -> None:
    pairs = zip(table.shape[::-1], shape[::-1])  # noqa: B905
    if table.dim() > len(shape) or any(m != 1 and m != n for m, n in pairs):
        raise ArgumentError(
            f"{name} of shape {list(table.shape)} does not broadcast to {list(shape)}"
        )


def unexpanded(table: Tensor) -> Tensor:
    """Undoes `expand`, unless each of the repeated elements is to get a gradient of its own."""
    if table.requires_grad and torch.is_grad_enabled():
        return table
    for dim in range(table.dim() - 1):
        if table.stride(dim) == 0 and table.shape[dim] > 1:
            table = table.narrow(dim, 0, 1)
    return table


def reader(table: Tensor) -> Any:
    """A function of (b, h, row, column), which ignores each of the first three that broadcasts.
    Heads then share the mask's plan, and grouped heads read their keys once."""
    varies = [extent != 1 for extent in table.shape]

    def read(b: Any, h: Any, row: Any, column: Any) -> Any:
        return table[b if varies[0] else 0, h if varies[1] else 0, row if varies[2] else 0, column]

    return read
