"""torch.nn.functional.scaled_dot_product_attention."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._attention import Attention, attention
from .._errors import ArgumentError
from .._layout import check_dense
from .._tracing import Function
from ._tables import check_broadcasts, reader, unexpanded


def top_left_causal(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
    return kv_idx <= q_idx


def bottom_right_causal(b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
    return kv_idx <= q_pos


FULL = Attention()
TOP_LEFT_CAUSAL = Attention(top_left_causal)
BOTTOM_RIGHT_CAUSAL = Attention(bottom_right_causal)


def check_heads(heads: int, kv_heads: int, enable_gqa: bool) -> None:
    if heads != kv_heads and not enable_gqa:
        raise ArgumentError(
            f"the query has {heads} heads and the key {kv_heads}; pass enable_gqa=True"
        )


def _fold_batch(x: Tensor, batch: Any) -> Tensor:
    """[..., heads, length, dim] as four dimensions, broadcast over `batch`."""
    if x.dim() == 4 and len(batch) == 1 and x.shape[0] == batch[0]:
        return x
    inner = (1, *x.shape)[-3:]
    return x.expand(*batch, *inner).reshape(math.prod(batch), *inner)


def _mask_table(attn_mask: Tensor, batch: Any, scores: tuple[int, ...]) -> Tensor:
    if attn_mask.dtype != torch.bool and not attn_mask.is_floating_point():
        raise ArgumentError(f"attn_mask must be boolean or floating, not {attn_mask.dtype}")
    check_broadcasts("attn_mask", attn_mask, (*batch, *scores))
    table = unexpanded(attn_mask)
    if table.dim() > 3 and math.prod(table.shape[:-3]) != 1:
        return _fold_batch(table, batch)
    return table if table.dim() == 4 else table.reshape(1, *(1, 1, 1, *table.shape)[-3:])


def _aligns_bottom_right(causal_bias: Any) -> bool:
    """PyTorch takes a square bias of either kind for `is_causal`."""
    is_square = causal_bias.seq_len_q == causal_bias.seq_len_kv
    return causal_bias.variant.name == "LOWER_RIGHT" and not is_square


class Folded(NamedTuple):
    """A call of SDPA, with its tensors folded to four dimensions."""

    q: Tensor
    k: Tensor
    v: Tensor
    table: Tensor | None  # The mask, or the bias.
    prepared: Attention  # What the call is without the table.
    dropout_p: float
    scale: float | None
    batch: tuple[int, ...]
    rank: int


def fold(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Folded:
    check_dense(query, key, value)
    ranks = query.dim(), key.dim(), value.dim()
    if min(ranks) < 2:
        raise ArgumentError("query, key and value must each have at least [length, dim]")
    batch = query.shape[:-3]
    if key.shape[:-3] != batch or value.shape[:-3] != batch:
        batch = torch.broadcast_shapes(batch, key.shape[:-3], value.shape[:-3])
    q, k, v = _fold_batch(query, batch), _fold_batch(key, batch), _fold_batch(value, batch)
    heads, k_heads, v_heads = q.shape[1], k.shape[1], v.shape[1]
    if heads != k_heads or heads != v_heads:
        if heads == 1:
            heads = max(k_heads, v_heads)
            q = q.expand(-1, heads, -1, -1)
        check_heads(heads, k_heads, enable_gqa or k_heads == 1)
        check_heads(heads, v_heads, enable_gqa or v_heads == 1)
        if k_heads != v_heads:
            common = math.lcm(k_heads, v_heads)
            k, v = (x.repeat_interleave(common // x.shape[1], dim=1) for x in (k, v))

    table, prepared = None, TOP_LEFT_CAUSAL if is_causal else FULL
    if type(attn_mask).__name__ == "CausalBias":  # To import the class would import Dynamo.
        if is_causal:
            raise ArgumentError("pass a CausalBias or is_causal, not both")
        prepared = BOTTOM_RIGHT_CAUSAL if _aligns_bottom_right(attn_mask) else TOP_LEFT_CAUSAL
    elif attn_mask is not None:
        table = _mask_table(attn_mask, batch, (heads, q.shape[2], k.shape[2]))
    return Folded(q, k, v, table, prepared, dropout_p, scale, batch, max(ranks))


def _functions(table: Tensor, is_causal: bool) -> tuple[Function | None, Function | None]:
    """The mask and the score function."""
    read = reader(table)
    if table.dtype != torch.bool:
        mask = top_left_causal if is_causal else None
        return mask, lambda s, b, h, q_idx, kv_idx: s + read(b, h, q_idx, kv_idx)
    if is_causal:
        return lambda b, h, q_idx, kv_idx: (kv_idx <= q_idx) & read(b, h, q_idx, kv_idx), None
    return read, None


def attend(call: Folded) -> Tensor:
    q, k, v, table, prepared, dropout_p, scale, batch, rank = call
    drops_all = dropout_p == 1  # The kernels divide by the share that is kept.
    dropout_p = 0.0 if drops_all else dropout_p
    if table is None:
        out = prepared(q, k, v, scale=scale, dropout_p=dropout_p)
    else:
        mask, score = _functions(table, prepared is TOP_LEFT_CAUSAL)
        out = attention(q, k, v, mask=mask, score=score, scale=scale, dropout_p=dropout_p)
    if drops_all:
        out = out * 0
    return out if rank == 4 else out.reshape((*batch, *out.shape[1:])[-rank:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Tensors are [..., heads, length, dim], and `is_causal` aligns to the top left."""
    return attend(fold(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa))
