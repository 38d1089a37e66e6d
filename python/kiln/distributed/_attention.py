"""The two forms of attention, which take and give the same things."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast, overload

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._tracing import Function, record
from . import _heads, _ring
from ._agreement import agreement
from ._arguments import Options, checked_shards, terms_of
from ._ranks import Ranks

_Form = TypeVar("_Form")


def _attend(
    form: str,
    qkv: tuple[Tensor, Tensor, Tensor],
    mask: Function | None,
    score: Function | None,
    options: Options,
    group: ProcessGroup | None,
) -> Any:
    is_ring = form == "ring_attention"
    ranks = Ranks(group)
    with agreement(ranks, form) as terms:
        q, k, v = checked_shards(ranks, *qkv)
        remap = (_ring.remap if is_ring else _heads.remap)(ranks, q, k)
        trace_with = functools.partial(record, mask, device=q.device, remap=remap)
        trace = trace_with(score)
        terms |= terms_of((q, k, v), trace, options)
    if is_ring:
        return _ring.attend(ranks, trace, score, trace_with, q, k, v, options)
    return _heads.attend(ranks, trace, q, k, v, options)


def _outside_graphs(*arguments: Any) -> Any:
    # As a decorator, `disable` would import Dynamo for everyone, which takes seconds.
    is_compiling = torch.compiler.is_dynamo_compiling()
    return (torch.compiler.disable(_attend) if is_compiling else _attend)(*arguments)


@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[False] = ..., deterministic: bool = ...,
    group: ProcessGroup | None = ...,
) -> Tensor: ...  # fmt: skip
@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[True], deterministic: bool = ...,
    group: ProcessGroup | None = ...,
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: bool, deterministic: bool = ...,
    group: ProcessGroup | None = ...,
) -> Tensor | tuple[Tensor, Tensor]: ...  # fmt: skip
def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Function | None = None,
    score: Function | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    deterministic: bool = False,
    group: ProcessGroup | None = None,
) -> Any:
    """This rank's shard of `kiln.attention` over the whole sequence, differentiable. The keys and
    values pass from rank to rank. Every rank of the group must call it, and its backward.

    Args:
        q, k, v: This rank's shards, as `shard(x, 2)` gives them, in float16 or bfloat16.
        mask, score: They see positions and lengths in the whole sequence. So every rank has the
            whole of a captured tensor, and gets its own share of that tensor's gradient.
        scale, return_lse, deterministic: As for `kiln.attention`.
        group: The default group if None.
    """
    options = Options(scale, return_lse, deterministic)
    return _outside_graphs("ring_attention", (q, k, v), mask, score, options, group)


def _typed_as(_: _Form) -> Callable[[Callable[..., Any]], _Form]:
    return lambda function: cast(_Form, function)


@_typed_as(ring_attention)
def all_to_all_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Function | None = None,
    score: Function | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    deterministic: bool = False,
    group: ProcessGroup | None = None,
) -> Any:
    """As `ring_attention`, but each rank attends over the whole sequence for some of the heads.
    The number of ranks must divide the heads of `q`. The functions see global head numbers."""
    options = Options(scale, return_lse, deterministic)
    return _outside_graphs("all_to_all_attention", (q, k, v), mask, score, options, group)
