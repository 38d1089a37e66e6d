"""The tensors that a layer passes to hide pairs or to bias them, as functions for Kiln."""

import torch
from torch import Tensor

from .._tracing import Function
from ..compat._tables import check_broadcasts


def reader(name: str, table: Tensor, scores: tuple[int, ...]) -> Function:
    """Reads a tensor that broadcasts to `scores`, which is [batch, heads, queries, keys]."""
    check_broadcasts(name, table, scores)
    table = table.reshape((*[1] * (4 - table.dim()), *table.shape))
    if table.shape[1] == 1 or (table.stride(1) == 0 and not table.requires_grad):
        shared = table[:, 0]  # Grouped heads share their keys only if nothing reads `h`.
        return lambda b, h, q_idx, kv_idx: shared[b, q_idx, kv_idx]
    return lambda b, h, q_idx, kv_idx: table[b, h, q_idx, kv_idx]


def selected_keys(indices: Tensor, scores: tuple[int, ...]) -> Function:
    """`indices` is [batch, queries, top], or has heads too. One that is no key's selects none."""
    _, heads, _, keys = scores
    indices = indices[:, None] if indices.dim() == 3 else indices
    indices = torch.where((indices >= 0) & (indices < keys), indices, keys).long()
    table = indices.new_zeros((*indices.shape[:3], keys + 1), dtype=torch.bool)
    table = table.scatter_(3, indices, True)[..., :keys]
    if 1 < table.shape[1] < heads:
        table = table.repeat_interleave(heads // table.shape[1], dim=1)
    return reader("indices", table, scores)
