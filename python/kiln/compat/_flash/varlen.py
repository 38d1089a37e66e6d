"""The functions for packed batches."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import ArgumentError
from ..._sequences import Sequences
from . import spans
from .attend import (
    attend,
    check_each_sequence,
    check_integers,
    check_options,
    for_parts,
    heads_first,
    returned,
)
from .dense import unpacked
from .options import Options, with_keywords


def one_table(block_table: Tensor | None, page_table: Tensor | None) -> Tensor | None:
    if block_table is not None and page_table is not None:
        raise ArgumentError("page_table is another name for block_table; pass one, not both")
    check_integers("block_table", block_table, 2)
    check_integers("page_table", page_table, 2)
    return page_table if block_table is None else block_table


def _in_parts(sequences: Sequences, used_q: Tensor | None, used_k: Tensor | None) -> Sequences:
    q_offsets, k_offsets, k_lengths, pages = sequences
    if q_offsets is None:
        raise ArgumentError("seqused_q needs cu_seqlens_q, and q as [tokens, heads, dim]")
    q_offsets = spans.query_offsets(q_offsets, used_q)
    if k_offsets is not None:
        starts = k_offsets[:-1]
        ends = k_offsets[1:] if used_k is None else starts + used_k
        return Sequences(q_offsets, spans.key_offsets(starts, ends))
    if k_lengths is None:
        raise ArgumentError("seqused_q needs cu_seqlens_k or seqused_k")
    if pages is None:  # Each entry of the batch is one page.
        pages = torch.arange(len(k_lengths), dtype=torch.int32, device=k_lengths.device)[:, None]
    pages = pages.repeat_interleave(spans.PARTS, dim=0)
    return Sequences(q_offsets, None, spans.key_lengths(k_lengths), pages)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    **keywords: Any,
) -> Any:
    """Tensors are [tokens, heads, dim], or [batch, length, heads, dim] if they have no offsets.
    With `block_table`, `k` and `v` are [pool, page_size, heads, dim], and there is no gradient.
    `seqused_q` and `seqused_k` say how many of each sequence's first tokens count. The two maxima
    size FlashAttention's grid; Kiln needs no such bound.

    `return_attn_probs` gives (out, lse, an empty tensor), and LSE is [heads, tokens]. The
    `keywords` are FlashAttention-3's, which docs/reference/compat.md lists.
    """
    pairs = softmax_scale, causal, window_size, softcap, alibi_slopes
    options = with_keywords(
        Options(*pairs, dropout_p, deterministic, return_attn_probs),
        keywords,
        implies_3=seqused_q is not None or seqused_k is not None or page_table is not None,
    )
    check_integers("cu_seqlens_q", cu_seqlens_q, 1)
    check_integers("cu_seqlens_k", cu_seqlens_k, 1)
    pages = one_table(block_table, page_table)
    is_packed, has_packed_keys = (
        cu_seqlens_q is not None,
        cu_seqlens_k is not None and pages is None,
    )
    q = heads_first("q", q, is_packed)
    k, v = heads_first("k", k, has_packed_keys), heads_first("v", v, has_packed_keys)
    batch = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    check_options(options, q, batch)
    check_each_sequence(batch, seqused_q=seqused_q, seqused_k=seqused_k)

    if has_packed_keys:
        if not is_packed:
            raise ArgumentError("cu_seqlens_k needs cu_seqlens_q, and q as [tokens, heads, dim]")
        sequences = Sequences(cu_seqlens_q, cu_seqlens_k)
    else:
        lengths = (
            cu_seqlens_k.diff() if seqused_k is None and cu_seqlens_k is not None else seqused_k
        )
        if pages is not None and lengths is None:
            raise ArgumentError("block_table needs seqused_k or cu_seqlens_k")
        sequences = Sequences(cu_seqlens_q, None, lengths, pages)
    if seqused_q is not None or (has_packed_keys and seqused_k is not None):
        sequences, options = _in_parts(sequences, seqused_q, seqused_k), for_parts(options)
    return returned(*attend(q, k, v, sequences, options, is_packed), options)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_varlen_func, with `kv` as [tokens, 2, heads, dim]."""
    k, v = unpacked("kv", kv, ("tokens",))
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p, softmax_scale,
        causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs, **keywords,
    )  # fmt: skip


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_varlen_func, with `qkv` as [tokens, 3, heads, dim]."""
    q, k, v = unpacked("qkv", qkv, ("tokens",))
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, dropout_p, softmax_scale, causal,
        window_size, softcap, alibi_slopes, deterministic, return_attn_probs, **keywords,
    )  # fmt: skip
