"""What the two forms of attention ask of their arguments."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._dispatch import PLAIN_TYPES, autocast
from .._errors import ArgumentError
from .._layout import E4M3, check_inputs
from .._operators import is_transforming, needs_gradient, refuse_tangents
from .._tracing import Trace
from .._tracing.recorder import LARGEST_INDEX
from ._agreement import checksum, describe, digest
from ._ranks import Ranks


class Options(NamedTuple):
    scale: float | None
    return_lse: bool
    deterministic: bool


def check_local(**tensors: object) -> None:
    for name, x in tensors.items():
        if type(x) not in PLAIN_TYPES:
            raise ArgumentError(
                f"{name} must be a plain tensor, not a {type(x).__name__}; of a DTensor, pass "
                "to_local()"
            )


def checked_shards(ranks: Ranks, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """They are cast as autocast asks. This refuses what cutting them up would hide or garble."""
    check_local(q=q, k=k, v=v)
    if is_transforming():
        raise ArgumentError("distributed attention cannot run under a transform of torch.func")
    q, k, v = autocast(q), autocast(k), autocast(v)
    check_inputs(q, k, v)
    ranks.carrier(q.device)
    if q.dtype == E4M3 or not q.dtype == k.dtype == v.dtype:
        raise ArgumentError(
            f"q, k and v must all be float16, all bfloat16 or all float32, not {q.dtype}, "
            f"{k.dtype} and {v.dtype}; cast them"
        )
    kv_heads = k.shape[1]
    if (
        k.shape[:3] != v.shape[:3]
        or q.shape[0] != k.shape[0]
        or not kv_heads
        or q.shape[1] % kv_heads
    ):
        raise ArgumentError(
            "k and v must have one length, the batch of q, and a divisor of its heads, but the "
            f"shapes of q, k and v are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    for name, length in (("q", q.shape[2]), ("k", k.shape[2])):
        if length % 2 or length * ranks.count > LARGEST_INDEX:
            raise ArgumentError(
                f"the length of {name} must be even, and at most {LARGEST_INDEX // ranks.count}, "
                f"not {length}; pass what kiln.distributed.shard gives"
            )
    return q, k, v


def terms_of(
    shards: Sequence[Tensor], sinks: Tensor | None, trace: Trace, options: Options
) -> dict[str, str]:
    """Where these agree, whatever a launch refuses on one rank it refuses on all."""
    scale, return_lse, deterministic = options
    if not (scale is None or isinstance(scale, numbers.Real)):
        raise ArgumentError("scale must be a number; to learn one, multiply by it in `score`")
    named = dict(zip("qkv", shards, strict=True))
    tensors = named | {f"captured tensor {place}": x for place, x in enumerate(trace.tables)}
    tensors |= {} if sinks is None else {"sinks": sinks}
    check_local(**tensors)
    refuse_tangents(*tensors.values())
    if sinks is not None and sinks.shape != shards[0].shape[1:2]:
        raise ArgumentError(
            f"sinks must have the shape [{shards[0].shape[1]}], one for each query head, not "
            f"{list(sinks.shape)}"
        )
    for name, x in tensors.items():
        if x.device != trace.device:
            raise ArgumentError(
                f"{name} is on {x.device}, but q is on {trace.device}; move it there"
            )
    return {
        **{name: describe(x) for name, x in named.items()},
        "the code of the mask and score functions": digest(trace.code()),
        "the functions' numbers": str([*trace.integers[trace.index_count :], *trace.reals]),
        "the functions' tensors": ", ".join(map(describe, trace.tables)),
        "the contents of the functions' tensors": ", ".join(map(checksum, trace.tables)),
        "sinks": "None" if sinks is None else f"{describe(sinks)} {checksum(sinks)}",
        "scale": str(None if scale is None else float(scale)),
        "return_lse": str(bool(return_lse)),
        "deterministic": str(bool(deterministic or torch.are_deterministic_algorithms_enabled())),
        "what needs a gradient": str([name for name, x in tensors.items() if needs_gradient(x)]),
    }
