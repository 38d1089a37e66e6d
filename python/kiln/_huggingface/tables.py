"""The tensors that a layer passes to hide pairs or to bias them, as functions for Kiln."""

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
