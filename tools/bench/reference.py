"""Attention in plain float32 PyTorch, for a sample of the queries."""

import math

import torch
from torch import Tensor

from cell import Function

MOST_ROWS = 256  # At length 16,384, that is one row of each 64.


def sample_rows(q: Tensor) -> Tensor:
    """Evenly spaced queries, from the first to the last."""
    length = q.shape[2]
    return torch.linspace(0, length - 1, min(length, MOST_ROWS), device=q.device).round().long()


def exact(
    q: Tensor, k: Tensor, v: Tensor, mask: Function | None = None, score: Function | None = None
) -> Tensor:
    """The sampled rows of the result. The functions see the last query at the last key's index."""
    rows = sample_rows(q)
    (batch, heads, q_len, dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    b, h, j = (torch.arange(n, device=q.device) for n in (batch, heads, kv_len))
    position = b[:, None, None, None], h[:, None, None], rows[:, None] + kv_len - q_len, j

    def product(left: Tensor, right: Tensor) -> Tensor:
        grouped = left.reshape(batch, kv_heads, -1, left.shape[3])
        return (grouped @ right.float()).view(batch, heads, len(rows), -1)

    scores = product(q.float()[:, :, rows], k.mT) / math.sqrt(dim)
    if score:
        scores = score(scores, *position)
    if mask:
        scores = scores.masked_fill(~mask(*position), -math.inf)
    return product(scores.softmax(-1), v)


def distance(got: Tensor, want: Tensor) -> float:
    return float((got.float() - want.float()).norm() / want.float().norm())
