"""The function for caches of keys and values."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import ArgumentError
from ..._layout import E4M3, check_inputs
from ..._operators import without_gradient
from ..._sequences import Rotary, Scales, Sequences
from .attend import (
    attend,
    check_each_sequence,
    check_integers,
    check_options,
    heads_first,
    per_head,
    returned,
    widened,
)
from .left_pads import attend_after_pads
from .options import Options, with_keywords
from .tokens import append_tokens, capacity_of, counts_of, lengths_after, rotated
from .varlen import one_table

Pair = tuple[Tensor, Tensor]  # Keys and values.


def _chosen_pages(entries: Tensor, pages: Tensor | None) -> Tensor:
    if pages is None:
        return entries[:, None]  # Each entry of the cache is one page.
    rows = entries.clamp(0, len(pages) - 1)
    return torch.where((rows == entries)[:, None], pages[rows], -1)  # Kiln reports a page of -1.


def _check_length(before: int, new: int, capacity: int) -> None:
    if before < 0 or before + new > capacity:
        raise ArgumentError(
            f"cache_seqlens is {before} and there are {new} new tokens, but the cache holds "
            f"from 0 to {capacity}"
        )


def _check_position(end: int, rotary: Rotary) -> None:
    if end > len(rotary.cos):
        raise ArgumentError(
            f"position {end - 1} is to be rotated, but rotary_cos has {len(rotary.cos)} rows"
        )


def _new_tokens(k: Tensor, v: Tensor, offsets: Tensor | None, batch: int) -> Pair:
    k, v = heads_first("k", k, offsets is not None), heads_first("v", v, offsets is not None)
    count = k.shape[0] if offsets is None else offsets.shape[0] - 1
    if count != batch or k.shape[:3] != v.shape[:3]:
        raise ArgumentError(f"k and v must have the same tokens and heads, for {batch} sequences")
    return k, v


def _append(
    new: Pair,
    caches: Pair,
    sequences: Sequences,
    rotary: Rotary | None,
    rotary_seqlens: Tensor | None,
    options: Options,
) -> None:
    (k, v), scales = new, None
    if k.dtype == E4M3:  # They are scaled already, and the conversion is exact.
        k, v = k.to(torch.bfloat16), v.to(torch.bfloat16)
    elif caches[0].dtype == E4M3:
        scales = Scales(None, per_head(options.k_descale), per_head(options.v_descale))
    if rotary is not None and rotary_seqlens is not None:
        ends = lengths_after(rotary_seqlens, k, sequences.q_offsets)
        k, rotary = rotated(k, rotary, Sequences(sequences.q_offsets, None, ends)), None
    append_tokens((k, v), caches, sequences, scales, rotary)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    rotary_seqlens: Tensor | None = None,
    **keywords: Any,
) -> Any:
    """Tensors are [batch, length, heads, dim], or [tokens, heads, dim] if they have offsets. With
    `block_table` the caches are [pool, page_size, heads, dim]. `k` and `v` are written into the
    caches from position `cache_seqlens`, which is left as it is. A sequence's keys start at
    `cache_leftpad`. There is no gradient.

    Positions start at `rotary_seqlens`, or else at `cache_seqlens`. Unless the call is causal or
    has a window, all queries are rotated at the first. LSE is [batch, heads, q_len], or [heads,
    tokens]. The `keywords` are FlashAttention-3's, which docs/reference/compat.md lists.
    """
    of_3 = page_table, cu_seqlens_q, cu_seqlens_k_new, rotary_seqlens
    implies_3 = any([x is not None for x in of_3])  # noqa: C419
    pairs = softmax_scale, causal, window_size, softcap, alibi_slopes
    options = Options(*pairs, return_softmax_lse=return_softmax_lse, num_splits=num_splits)
    if keywords or implies_3:
        options = with_keywords(options, {**keywords, "num_splits": num_splits}, implies_3)
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ArgumentError("k and v go together, and so do rotary_cos and rotary_sin")
    if k is None and rotary_cos is not None:
        raise ArgumentError("rotary_cos and rotary_sin need the new k and v")
    if k is not None and cache_seqlens is None:
        raise ArgumentError("k and v need cache_seqlens, which say where they go")

    check_integers("cu_seqlens_q", cu_seqlens_q, 1)
    check_integers("cu_seqlens_k_new", cu_seqlens_k_new, 1)
    is_packed, pages = cu_seqlens_q is not None, one_table(block_table, page_table)
    q = heads_first("q", q, is_packed)
    k_cache, v_cache = heads_first("k_cache", k_cache), heads_first("v_cache", v_cache)
    check_inputs(q, k_cache, v_cache)
    batch = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    check_options(options, q, batch)
    check_each_sequence(
        batch, cache_batch_idx=cache_batch_idx, cache_leftpad=cache_leftpad,
        rotary_seqlens=rotary_seqlens,
    )  # fmt: skip
    if cache_batch_idx is not None:
        pages = _chosen_pages(cache_batch_idx, pages)
    elif pages is None and k_cache.shape[0] != batch:
        if k_cache.shape[0] < batch:
            raise ArgumentError(f"k_cache has {k_cache.shape[0]} entries, for {batch} sequences")
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]

    new = None if k is None or v is None else _new_tokens(k, v, cu_seqlens_k_new, batch)
    rotary = None
    if rotary_cos is not None and rotary_sin is not None:
        rotary = Rotary(rotary_cos, rotary_sin, rotary_interleaved)
    same_position = options.reach() == (-1, -1) and not options.attention_chunk
    if cache_seqlens is None and (pages is not None or cache_leftpad is not None):
        cache_seqlens = capacity_of(k_cache, pages)
    before: Any = cache_seqlens
    if isinstance(cache_seqlens, (int, torch.SymInt)):
        count = 0 if new is None or cu_seqlens_k_new is not None else new[0].shape[2]
        _check_length(cache_seqlens, count, capacity_of(k_cache, pages))
        if rotary is not None and rotary_seqlens is None:
            positions = 1 if same_position or is_packed else q.shape[2]
            _check_position(cache_seqlens + max(count, positions), rotary)
        before = q.new_full((batch,), cache_seqlens, dtype=torch.int32)
    check_each_sequence(batch, cache_seqlens=before)

    def step() -> tuple[Tensor, Tensor | None]:
        queries, lengths, chosen, caches = q, before, options, (k_cache, v_cache)
        if new is not None:
            lengths = lengths_after(before, new[0], cu_seqlens_k_new)
            if rotary is not None:
                # Queries count from the first new key, however many of those there are.
                first = before if rotary_seqlens is None else rotary_seqlens
                ends = Sequences(cu_seqlens_q, None, first + counts_of(q, cu_seqlens_q))
                queries, chosen = widened(q, options)
                queries = rotated(queries, rotary, ends, same_position)
            places = Sequences(cu_seqlens_k_new, None, lengths, pages)
            _append(new, caches, places, rotary, rotary_seqlens, options)
        sequences = Sequences(cu_seqlens_q, None, lengths, pages)
        if cache_leftpad is not None:
            return attend_after_pads(queries, caches, sequences, cache_leftpad, chosen)
        return attend(queries, *caches, sequences, chosen, is_packed)

    differentiable = q, k_cache, v_cache, k, v, rotary_cos, rotary_sin, alibi_slopes, options.qv
    out, lse = without_gradient("flash_attn_with_kvcache", step, *differentiable, options.sinks)
    return returned(out, lse, options)


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    *others: Any,
    **keywords: Any,
) -> Tensor:
    """An empty tensor, since Kiln's kernels schedule themselves."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)
