"""The keys, or blocks of keys, that a layer's indexer has chosen for each query.

Unlike Kiln's `indices`, a repeated one counts once, and one past the keys selects none.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._dispatch import autocast
from .._errors import ArgumentError
from .._tracing import Function
from . import tables

_LISTED_HEADS, _DENSE_ROWS = 64, 128  # How many rows of a tile share one read of a key.


class Selection(NamedTuple):
    indices: Tensor  # [batch, 1 or a divisor of the heads, queries, top]
    block: int  # How many keys each index stands for.
    limit: Function | None = None  # Which pairs of a chosen block are visible, if no mask says.

    def is_worth_listing(self, q: Tensor, k: Tensor) -> bool:
        """Whether gathering each query's keys reads fewer than visiting them all under a mask."""
        _, heads, queries, top = self.indices.shape
        if heads not in (1, k.shape[1]) or autocast(q[:0]).element_size() != 2:
            return False
        group = q.shape[1] // k.shape[1]
        listed = queries * top * self.block * -(-group // _LISTED_HEADS)
        sharers = group if heads == 1 else 1  # Heads with masks of their own share no tile.
        dense = k.shape[2] * (group // sharers) * -(-queries * sharers // _DENSE_ROWS)
        return bool(listed <= dense)

    def as_lists(self, keys: int) -> Tensor:
        """For Kiln's `indices`."""
        ordered = self.indices.clamp(-1, keys // self.block + 1).int().sort().values
        earlier = torch.nn.functional.pad(ordered, (1, 0), value=-1)[..., :-1]
        firsts = torch.where(ordered > earlier, ordered, -1) * self.block
        within = torch.arange(self.block, dtype=torch.int32, device=firsts.device)
        lists = (firsts[..., None] + within).flatten(3)
        return torch.where(lists < keys, lists, -1)

    def as_filter(self, scores: tuple[int, ...]) -> Function:
        """For a mask of `scores`, which is [batch, heads, queries, keys]."""
        block, heads, blocks = self.block, scores[1], -(-scores[3] // self.block)
        indices = torch.where((self.indices >= 0) & (self.indices < blocks), self.indices, blocks)
        table = indices.new_zeros((*indices.shape[:3], blocks + 1), dtype=torch.bool)
        table = table.scatter_(3, indices.long(), True)[..., :blocks]
        if 1 < table.shape[1] < heads:
            table = table.repeat_interleave(heads // table.shape[1], dim=1)
        read = tables.reader("indices", table, (*scores[:3], blocks))
        return read if block == 1 else lambda b, h, i, j: read(b, h, i, j // block)


def selects_blocks(layer: Any) -> bool:
    return hasattr(getattr(layer, "indexer", None), "topk_blocks")


def pass_token_counts(layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A hook for a layer that selects blocks. Some get running counts of real tokens for a mask,
    and keep those from all but eager and SDPA, though a chosen block may hold padding."""
    counts = kwargs.get("attention_mask")
    if layer.config._attn_implementation != "kiln" or not isinstance(counts, Tensor):
        return None
    return (args, kwargs | {"kiln_token_counts": counts}) if counts.dim() == 2 else None


def _real_and_past(counts: Tensor, queries: int, keys: int) -> Function:
    """`counts` is [batch, keys + 1]. It starts below 0 by as much as a static cache has room."""
    room = -counts[:, :1]
    places = (torch.arange(keys, device=counts.device) + room).clamp(max=counts.shape[1] - 2)
    is_real = (counts.diff() > 0).gather(1, places)
    first_query = (counts.shape[1] - 1 - queries - room[:, 0]).int()
    return lambda b, h, i, j: is_real[b, j] & (j <= i + first_query[b])


def selection_of_keys(indices: Tensor) -> Selection:
    """`indices` is [batch, queries, top], or has heads too."""
    return Selection(indices[:, None] if indices.dim() == 3 else indices, 1)


def selection_of_blocks(
    layer: Any, indices: Tensor, mask: Any, counts: Tensor | None, keys: int
) -> Selection:
    if not selects_blocks(layer) or (mask is None and counts is None):
        raise ArgumentError(
            f"{type(layer).__name__} was given 'block_indices', but not what Kiln needs to know of "
            'their size and padding; use attn_implementation="eager"'
        )
    limit = None if counts is None else _real_and_past(counts, indices.shape[2], keys)
    return Selection(indices, layer.indexer.block_size, limit)
