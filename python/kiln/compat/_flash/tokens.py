"""Rotating and appending new tokens at any head dim. Kiln's kernels take multiples of 8."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._cache import append, rotate_queries
from ..._errors import ArgumentError
from ..._sequences import Rotary, Scales, Sequences

_DIM_MULTIPLE = 8


def capacity_of(cache: Tensor, pages: Tensor | None) -> int:
    return cache.shape[2] * (1 if pages is None else pages.shape[1])  # type: ignore[no-any-return]


def counts_of(x: Tensor, offsets: Tensor | None) -> Tensor | int:
    """How many tokens each sequence has."""
    return x.shape[2] if offsets is None else offsets.diff()


def lengths_after(before: Tensor, new: Tensor, offsets: Tensor | None) -> Tensor:
    """A negative length is left as it is, for Kiln to report. With its new tokens it could pass for
    a short sequence, or for an unused one."""
    return torch.where(before < 0, before, before + counts_of(new, offsets))


def rotated(x: Tensor, rotary: Rotary, sequences: Sequences, same_position: bool = False) -> Tensor:
    dim = x.shape[3]
    if dim % _DIM_MULTIPLE == 0:
        return rotate_queries(x, rotary, sequences, same_position=same_position)
    if 2 * rotary.cos.shape[-1] > dim:
        raise ArgumentError(f"rotary_cos has {rotary.cos.shape[-1]} pairs, but the dim is {dim}")
    padded = pad(x.transpose(1, 2), (0, -dim % _DIM_MULTIPLE)).transpose(1, 2)
    return rotate_queries(padded, rotary, sequences, same_position=same_position)[..., :dim]


def _places(new: Tensor, cache: Tensor, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor]:
    """For each new token its page, its row there, and whether the cache has such a place."""
    offsets, _, lengths, pages = sequences
    assert lengths is not None
    token = torch.arange(new.shape[0] * new.shape[2], device=new.device)
    if offsets is None:
        b, after = token // new.shape[2], new.shape[2] - token % new.shape[2]
        is_placed = after > 0
    else:
        b = torch.searchsorted(offsets[1:-1].long(), token, right=True)
        after = offsets[b + 1] - token
        is_placed = (token >= offsets[0]) & (after > 0)
    position, page_size = lengths[b] - after, cache.shape[2]
    width = 1 if pages is None else pages.shape[1]
    page = b if pages is None else pages[b, (position // page_size).clamp(0, width - 1)]
    is_placed &= (
        (position >= 0) & (position < capacity_of(cache, pages)) & (page >= 0) & (page < len(cache))
    )
    return page.clamp(0, len(cache) - 1), position % page_size, is_placed


def _append_by_indexing(new: Tensor, cache: Tensor, sequences: Sequences) -> None:
    """As kiln.append, it never waits for the device, nor writes outside the cache."""
    if new.dtype != cache.dtype or new.shape[1::2] != cache.shape[1::2]:
        raise ArgumentError(
            f"k and v must have their caches' heads, dim and dtype, {list(cache.shape[1::2])} and "
            f"{cache.dtype}, not {list(new.shape[1::2])} and {new.dtype}"
        )
    if new.numel() == 0 or cache.numel() == 0:
        return
    page, row, is_placed = _places(new, cache, sequences)
    # A token with no place repeats the write of one that has. If none has, all write what is there.
    source = torch.where(
        is_placed, torch.arange(len(row), device=row.device), is_placed.int().argmax()
    )
    page, row, tokens = page[source], row[source], new.transpose(1, 2).flatten(0, 1)[source]
    cache[page, :, row] = torch.where(is_placed[source, None, None], tokens, cache[page, :, row])


def append_tokens(
    new: tuple[Tensor, Tensor],
    caches: tuple[Tensor, Tensor],
    sequences: Sequences,
    scales: Scales | None,
    rotary: Rotary | None,
) -> None:
    k, v = new
    if k.shape[3] % _DIM_MULTIPLE == 0 and v.shape[3] % _DIM_MULTIPLE == 0:
        append(k, v, *caches, sequences, scales=scales, rotary=rotary)
        return
    _append_by_indexing(
        k if rotary is None else rotated(k, rotary, sequences), caches[0], sequences
    )
    _append_by_indexing(v, caches[1], sequences)
    # Attention records a wrong length or page only where a query reads it, so Kiln also appends to
    # a narrow stand-in for the cache.
    tokens, cache = (x.new_empty(len(x), 1, x.shape[2], _DIM_MULTIPLE) for x in (k, caches[0]))
    append(tokens, None, cache, None, sequences)
