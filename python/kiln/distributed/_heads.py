"""All-to-all attention: each rank trades its tokens of all heads for all tokens of some heads."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _backward, _launch
from .._autograd import spread
from .._dispatch import variant_of
from .._errors import ArgumentError
from .._operators import first_derivatives
from .._tracing import Remap, Trace
from .._tracing.recorder import INT
from ._agreement import agreement, all_or_none, describe
from ._arguments import Options
from ._ranks import Ranks
from ._shards import Chunks, cut, join


def remap(ranks: Ranks, q: Tensor, k: Tensor) -> Remap:
    """The functions see global head numbers."""
    heads = q.shape[1]
    if heads % ranks.count:
        raise ArgumentError(
            f"{ranks.count} ranks cannot share {heads} query heads evenly; use ring_attention, or "
            "a group whose size divides the heads"
        )
    first = heads // ranks.count * ranks.own
    return lambda trace, own: {"h": trace.apply("add", INT, own["h"], trace.index(first))}


def _to_heads(ranks: Ranks, chunks: Chunks, x: Tensor) -> Tensor:
    by_rank = x.unflatten(1, (ranks.count, x.shape[1] // ranks.count)).transpose(0, 1)
    return join(ranks.all_to_all(by_rank), 2, chunks)


def _to_tokens(ranks: Ranks, chunks: Chunks, x: Any) -> Tensor:
    by_rank = torch.stack([cut(x, 2, chunks, rank) for rank in range(ranks.count)])
    return torch.cat(ranks.all_to_all(by_rank).unbind(), 1)


class _HeadsFunction(torch.autograd.Function):
    """One node for the trades and the attention between them. Ranks whose losses use different
    results then keep in step, and all raise if the launch does on one."""

    @staticmethod
    def forward(ctx: Any, settings: Any, *tensors: Tensor) -> Any:
        ranks, chunks, trace, (scale, return_lse, ctx.deterministic) = settings
        q, k, v = (_to_heads(ranks, chunks, x) for x in tensors[:3])
        ctx.sharding, ctx.options, tables = (ranks, chunks), (scale, 0.0, None), tensors[3:]
        with all_or_none(ranks, "all_to_all_attention"):
            ctx.variant = variant_of(trace)
            out, lse = _launch.forward(ctx.variant, q, k, v, None, tables, ctx.options, (), True)
        results = [_to_tokens(ranks, chunks, x) for x in ((out, lse) if return_lse else (out,))]
        # The traded copies have no history, so this empty tensor carries the node's own.
        anchor = q.new_empty(0)
        ctx.save_for_backward(anchor, out, lse, q, k, v, *tables)
        return anchor, *results

    @staticmethod
    def backward(ctx: Any, _: Tensor, *incoming: Tensor) -> Any:
        anchor, out, lse, q, k, v, *tables = ctx.saved_tensors
        (ranks, chunks), call = ctx.sharding, "the backward of all_to_all_attention"
        learned = ctx.variant.kernels.program.learned_tables(ctx.needs_input_grad[4:])

        def work() -> list[Tensor]:
            with agreement(ranks, call) as terms:
                terms["the output"] = describe(incoming[0])
            dout, *dlse = (_to_heads(ranks, chunks, x) for x in incoming)
            with all_or_none(ranks, call):
                gradients = _backward.backward(
                    ctx.variant, dout, dlse[0] if dlse else None, out, lse, q, k, v, None, tables,
                    ctx.options, (), learned, ctx.deterministic,
                )  # fmt: skip
            return [_to_tokens(ranks, chunks, x) for x in gradients[:3]] + gradients[3:]

        own, of_tables = spread(first_derivatives(work, anchor, *incoming), False, learned, tables)
        return None, *own[:3], *of_tables


def attend(
    ranks: Ranks, chunks: Chunks, trace: Trace, q: Tensor, k: Tensor, v: Tensor, options: Options
) -> list[Tensor]:
    """The output, and the LSE if the options ask for it."""
    # Ranks whose query heads are of one group each need that group's keys.
    copies = ranks.count // math.gcd(k.shape[1], ranks.count)
    if copies > 1:
        k, v = k.repeat_interleave(copies, 1), v.repeat_interleave(copies, 1)
    _, *results = _HeadsFunction.apply((ranks, chunks, trace, options), q, k, v, *trace.tables)
    return list(results)
