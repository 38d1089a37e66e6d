"""Reads of captured tensors. An index outside a tensor stays outside the table that is read."""

import torch

from .arithmetic import add, ge, logical_and, lt, mul, where
from .recorder import INT, LARGEST_INDEX, Trace, Value

MOST_DIMENSIONS = 4


def _merge(
    t: Trace, tensor: torch.Tensor, indices: list[Value]
) -> tuple[torch.Tensor, list[Value]]:
    """The same element of a tensor with one dimension less, which is a view if that can be."""
    sizes, strides, dims = tensor.shape, tensor.stride(), range(tensor.dim())
    for dim in dims:
        if sizes[dim] == 1:
            return tensor.squeeze(dim), indices[:dim] + indices[dim + 1 :]
    dim = next((d for d in dims[:-1] if strides[d] == strides[d + 1] * sizes[d + 1]), 0)
    outer, inner, size = indices[dim], indices[dim + 1], sizes[dim + 1]
    inner = where(t, lt(t, inner, 0), add(t, inner, size), inner)
    is_inside = logical_and(t, ge(t, inner, 0), lt(t, inner, size))
    merged = where(t, is_inside, add(t, mul(t, outer, size), inner), LARGEST_INDEX)
    return tensor.flatten(dim, dim + 1), [*indices[:dim], merged, *indices[dim + 2 :]]


def read(t: Trace, tensor: torch.Tensor, indices: list[Value]) -> Value:
    # What is the same for all heads is then known to be, and grouped heads can share their keys.
    indices = [
        t.cast(0, INT) if t.field_of(index) == "h" and size == 1 else index
        for index, size in zip(indices, tensor.shape, strict=True)
    ]
    while tensor.dim() > MOST_DIMENSIONS:
        tensor, indices = _merge(t, tensor, indices)
    return t.read(tensor, indices)
