"""The two forms of attention, which take and give the same things."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast, overload

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._explain import shape_only
from .._merge import merge
from .._sequences import Sequences
from .._tracing import Function, Trace, record
from . import _dealt, _heads, _parts, _ring
from ._agreement import agreement, all_or_none
from ._arguments import Options, checked_shards, terms_of
from ._deal import Deal
from ._packing import unpacked
from ._ranks import Ranks
from ._shards import chunks_of

_Form = TypeVar("_Form")


def _with_sinks(out: Tensor, lse: Tensor, sinks: Tensor) -> Sequence[Tensor]:
    """The second part has no keys, so its output is never used."""
    return merge((out, lse), (out.detach(), torch.full_like(lse, -math.inf)), sinks=sinks)


def _attend(
    form: str,
    qkv: tuple[Tensor, Tensor, Tensor],
    mask: Function | None,
    score: Function | None,
    options: Options,
    sinks: Tensor | None,
    sequences: Sequences | None,
    deal: Deal | None,
    group: ProcessGroup | None,
) -> Any:
    ranks = Ranks(group)
    parts_of: Callable[[Trace], _parts.Parts] | None = None
    with agreement(ranks, form) as terms:
        q, k, v = checked_shards(ranks, *qkv)
        whole = [shape_only(*x.shape[:2], x.shape[2] * ranks.count, x.shape[3]) for x in (q, k)]
        chunks = chunks_of(deal, ranks, *[x.shape[2] for x in whole])
        mask, score = unpacked(mask, score, sequences, *whole)
        if form == "all_to_all_attention":
            remap = _heads.remap(ranks, q, k)
        elif deal is None:
            remap = _ring.remap(ranks, q, k)
            parts_of = functools.partial(_ring.Ring, ranks, options, q, k)
        else:
            remap = _dealt.remap(deal, q.device)
            needs = deal._needs_under(mask, q.shape[0], q.shape[1])
            parts_of = functools.partial(_dealt.Dealt, ranks, options, deal, needs)
        trace_with = functools.partial(record, mask, device=q.device, remap=remap)
        trace = trace_with(score)
        terms |= {"the deal": str(deal)} | terms_of((q, k, v), sinks, trace, options)

    results: Sequence[Tensor]
    if parts_of is None:
        with_lse = options._replace(return_lse=options.return_lse or sinks is not None)
        results = _heads.attend(ranks, chunks, trace, q, k, v, with_lse)
    else:
        results = _parts.attend(ranks, parts_of, trace, score, trace_with, (q, k, v))
    if sinks is not None:
        with all_or_none(ranks, form):
            results = _with_sinks(results[0], results[1], sinks)
    return tuple(results) if options.return_lse else results[0]


def _outside_graphs(*arguments: Any) -> Any:
    # As a decorator, `disable` would import Dynamo for everyone, which takes seconds.
    is_compiling = torch.compiler.is_dynamo_compiling()
    return (torch.compiler.disable(_attend) if is_compiling else _attend)(*arguments)


@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[False] = ..., deterministic: bool = ...,
    sinks: Tensor | None = ..., sequences: Sequences | None = ..., deal: Deal | None = ...,
    group: ProcessGroup | None = ...,
) -> Tensor: ...  # fmt: skip
@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: Literal[True], deterministic: bool = ...,
    sinks: Tensor | None = ..., sequences: Sequences | None = ..., deal: Deal | None = ...,
    group: ProcessGroup | None = ...,
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
@overload
def ring_attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Function | None = ..., score: Function | None = ...,
    scale: float | None = ..., return_lse: bool, deterministic: bool = ...,
    sinks: Tensor | None = ..., sequences: Sequences | None = ..., deal: Deal | None = ...,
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
    sinks: Tensor | None = None,
    sequences: Sequences | None = None,
    deal: Deal | None = None,
    group: ProcessGroup | None = None,
) -> Any:
    """This rank's shard of `kiln.attention` over the whole sequence, differentiable. The keys and
    values pass from rank to rank. Every rank of the group must call it, and its backward.

    Args:
        q, k, v: This rank's shards, as `shard(x, 2)` gives them, in float16 or bfloat16.
        mask, score: They see positions and lengths in the whole sequence. So every rank has the
            whole of a captured tensor, and gets its own share of that tensor's gradient.
        scale, return_lse, deterministic: As for `kiln.attention`.
        sinks: [heads]. Every rank has them, and gets its own share of their gradient.
        sequences: The `q_offsets` and `k_offsets` of the whole packed batch.
        deal: The one that the shards were cut by. Keys then go only to the ranks that see them.
        group: The default group if None.
    """
    options = Options(scale, return_lse, deterministic)
    return _outside_graphs(
        "ring_attention", (q, k, v), mask, score, options, sinks, sequences, deal, group
    )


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
    sinks: Tensor | None = None,
    sequences: Sequences | None = None,
    deal: Deal | None = None,
    group: ProcessGroup | None = None,
) -> Any:
    """As `ring_attention`, but each rank attends over the whole sequence for some of the heads.
    The number of ranks must divide the heads of `q`. The functions see global head numbers."""
    options = Options(scale, return_lse, deterministic)
    return _outside_graphs(
        "all_to_all_attention", (q, k, v), mask, score, options, sinks, sequences, deal, group
    )
