"""What FlopCounterMode counts for attention. As for SDPA, pairs that a mask hides count too."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ._autograd import serving_in
from ._sequences import Prefix, Sequences, named_tensors


def _is_known(x: Tensor) -> bool:
    """A fake tensor has a shape, but no contents."""
    return type(x) is Tensor and not x.is_meta


def _pairs(q_shape: Sequence[Any], k: Tensor, sequences: Sequences) -> Any:
    """Of a query and a key of one sequence. Unknown lengths count as the longest possible."""
    q_offsets, k_offsets, k_lengths, page_table = sequences
    batch, heads, q_len = q_shape[:3]
    if not all(_is_known(x) for x in (q_offsets, k_offsets, k_lengths) if x is not None):
        q_offsets = k_offsets = k_lengths = None
    if k_offsets is None and k_lengths is None:
        capacity = k.shape[2] * (1 if page_table is None else page_table.shape[1])
        return heads * (batch * q_len if q_offsets is None else sum(_steps(q_offsets))) * capacity
    keys = k_lengths.tolist() if k_lengths is not None else _steps(k_offsets)
    queries = [q_len] * len(keys) if q_offsets is None else _steps(q_offsets)
    return heads * sum(m * n for m, n in zip(queries, keys, strict=True))


def _steps(offsets: Any) -> list[int]:
    return [end - start for start, end in itertools.pairwise(offsets.tolist())]


def _count(arguments: Sequence[Any], over_dim: int, over_v_dim: int) -> Any:
    """With that many matrix products over the dim of the keys, and over that of the values."""
    q, k, v = arguments[:3]
    serving = serving_in(arguments)
    indices = named_tensors(serving).get("indices")
    if indices is None:
        pairs = _pairs(q.shape, k, Sequences(*serving[: len(Sequences._fields)]))
    else:
        pairs = q.shape[0] * q.shape[1] * q.shape[2] * indices.shape[3]
    return 2 * pairs * (over_dim * k.shape[3] + over_v_dim * v.shape[3])


@register_flop_formula(
    [torch.ops.kiln.attention, torch.ops.kiln.attention_with_max_scores], get_raw=True
)
def _forward(*arguments: Any, out_val: Any) -> Any:
    return _count(arguments, 1, 1)


@register_flop_formula(torch.ops.kiln.attention_into, get_raw=True)
def _forward_into(out: Tensor, *arguments: Any, out_val: Any) -> Any:
    return _count(arguments, 1, 1)


@register_flop_formula(torch.ops.kiln.attention_backward, get_raw=True)
def _backward(*arguments: Any, out_val: Any) -> Any:
    """S, dQ and dK are over the dim of the keys, and dP and dV over that of the values."""
    return _count(arguments[5:], 3, 2)


@register_flop_formula(torch.ops.kiln.cascade, get_raw=True)
def _cascade(*arguments: Any, out_val: Any) -> Any:
    prefix, own = Prefix(*arguments[: len(Prefix._fields)]), arguments[len(Prefix._fields) :]
    q = own[0]
    shared = Sequences(k_lengths=prefix.k_lengths, page_table=prefix.page_table)
    pairs = _pairs((1, q.shape[1], q.shape[0] * q.shape[2]), prefix.k, shared)
    return _count(own, 1, 1) + 2 * pairs * (prefix.k.shape[3] + prefix.v.shape[3])
