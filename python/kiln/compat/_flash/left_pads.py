"""Attention to a cache whose sequences start after pads. No mask can do that, since a pad may hold
NaN, which FlashAttention never reads."""

import torch
from torch import Tensor

from ..._sequences import Sequences
from . import spans
from .attend import attend, for_parts
from .options import Options
from .tokens import capacity_of


def _as_one_row(cache: Tensor) -> Tensor:
    """The tokens of all entries or pages in turn: [1, heads, tokens, dim]."""
    return cache.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2)


def attend_after_pads(
    q: Tensor, caches: tuple[Tensor, Tensor], sequences: Sequences, pads: Tensor, options: Options
) -> tuple[Tensor, Tensor | None]:
    q_offsets, _, lengths, pages = sequences
    assert lengths is not None
    is_packed = q_offsets is not None
    size, capacity = caches[0].shape[2], capacity_of(caches[0], pages)
    pads = torch.minimum(pads, lengths)
    is_right = (pads >= 0) & (lengths <= capacity)  # Else Kiln is given a length that it reports.
    k, v = _as_one_row(caches[0]), _as_one_row(caches[1])
    if pages is not None:  # The sequences are in no order, so each token becomes a page.
        position = pads[:, None] + torch.arange(capacity, dtype=torch.int32, device=q.device)
        position = position.clamp(0, capacity - 1)
        tokens = pages.gather(1, (position // size).long()) * size + position % size
        sequences = Sequences(q_offsets, None, torch.where(is_right, lengths - pads, -1), tokens)
        return attend(q, k.transpose(0, 2), v.transpose(0, 2), sequences, options, is_packed)

    counted = torch.arange(len(lengths) + 1, dtype=torch.int32, device=q.device)
    entries = counted[:-1] * size
    k_offsets = spans.key_offsets(entries + pads, torch.where(is_right, entries + lengths, -1))
    options = for_parts(options)
    if q_offsets is not None:
        sequences = Sequences(spans.query_offsets(q_offsets, None), k_offsets)
        return attend(q, k, v, sequences, options, is_packed)
    batch, _, q_len, _ = q.shape
    sequences = Sequences(spans.query_offsets(counted * q_len, None), k_offsets)
    qv = None if options.qv is None else options.qv.flatten(0, 1)
    out, lse = attend(_as_one_row(q), k, v, sequences, options._replace(qv=qv, out=None), True)
    out = out.unflatten(0, (batch, q_len))
    lse = None if lse is None else lse.unflatten(1, (batch, q_len)).transpose(0, 1).contiguous()
    return out if options.out is None else options.out.copy_(out), lse
