"""Hides padded keys, by two bounds for each sequence where that is enough."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.utils import is_tracing

KeyFilter = Callable[[Any, Any], Any]  # Of the sequence and the key's index.


def real_keys(real: Tensor, kv_offset: int, kv_length: int, may_vanish: bool) -> KeyFilter | None:
    """`real` is [batch, positions], and the keys past its end are padding too.

    With `may_vanish`, the result is None if nothing is padded. Otherwise it keeps one form from
    step to step, which a compiled model needs.
    """
    if real.numel() and not is_tracing(real):
        bounds = _bounds(real)
        starts, ends, counts = bounds.tolist()
        if may_vanish and min(counts) == real.shape[1] >= kv_offset + kv_length:
            return None
        if all(end - start == n for start, end, n in zip(starts, ends, counts, strict=True)):
            # Kernels solve inequalities for themselves, whereas a table must be planned.
            start, end, _ = bounds - kv_offset if kv_offset else bounds
            return lambda b, kv_idx: (start[b] <= kv_idx) & (kv_idx < end[b])

    table = real[:, kv_offset : kv_offset + kv_length]
    table = torch.nn.functional.pad(table, (0, kv_length - table.shape[1]))
    return lambda b, kv_idx: table[b, kv_idx]


def _bounds(real: Tensor) -> Tensor:
    """Where each row's real tokens start and end, and how many they are."""
    running_count = real.cumsum(1)
    count, last = running_count.max(1)  # Of equal maxima, this finds the first.
    start = (running_count == 0).sum(1)
    return torch.stack([start, torch.maximum(last + 1, start), count]).int()
