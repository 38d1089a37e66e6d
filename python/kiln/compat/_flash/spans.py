"""Sequences that use only a span of their tokens.

A mask could hide the other tokens, but they may hold NaN, which FlashAttention never reads. So each
sequence is cut into three: the spans in use, the other queries with no keys, and the other keys
with no queries.
"""

import torch
from torch import Tensor

PARTS = 3


def _interleaved(*columns: Tensor) -> Tensor:
    return torch.stack(columns, dim=1).flatten()


def query_offsets(offsets: Tensor, used: Tensor | None) -> Tensor:
    starts, limits = offsets[:-1], offsets[1:]
    ends = limits if used is None else starts + used
    return torch.cat([_interleaved(starts, ends, limits), offsets[-1:]])


def key_offsets(starts: Tensor, ends: Tensor) -> Tensor:
    """The spans must be in order."""
    return torch.cat(
        [_interleaved(starts, ends, ends), ends[-1:] if len(ends) else ends.new_zeros(1)]
    )


def key_lengths(lengths: Tensor) -> Tensor:
    none = torch.zeros_like(lengths)
    return _interleaved(lengths, none, none)
