"""The attention that all the functions end in."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..._attention import Attention, attention
from ..._errors import ArgumentError
from ..._layout import E4M3, check_dense
from ..._operators import needs_gradient
from ..._sequences import Scales, Sequences
from ..._tracing import Function
from .._sdpa import bottom_right_causal
from .options import Options
from .spans import PARTS


def heads_first(name: str, x: Tensor, is_packed: bool = False) -> Tensor:
    """Kiln's view of FlashAttention's tensor."""
    check_dense(x)
    if x.dim() != (3 if is_packed else 4):
        wanted = "[tokens, heads, dim]" if is_packed else "[batch, length, heads, dim]"
        raise ArgumentError(f"{name} must be {wanted}, but its shape is {list(x.shape)}")
    return (x.unsqueeze(0) if is_packed else x).transpose(1, 2)


def check_integers(name: str, x: object, rank: int) -> None:
    if x is not None and not (isinstance(x, Tensor) and x.dtype == torch.int32 and x.dim() == rank):
        raise ArgumentError(f"{name} must be an int32 tensor of rank {rank}")


def check_each_sequence(batch: int, **tensors: Any) -> None:
    for name, x in tensors.items():
        if x is not None:
            check_integers(name, x, 1)
            if x.shape[0] != batch:
                raise ArgumentError(f"{name} has {x.shape[0]} values, for {batch} sequences")


def check_options(options: Options, q: Tensor, batch: int) -> None:
    slopes = options.alibi_slopes
    if slopes is not None and tuple(slopes.shape) not in ((q.shape[1],), (batch, q.shape[1])):
        raise ArgumentError(
            f"alibi_slopes must be [heads] or [batch, heads] = [{batch}, {q.shape[1]}], but its "
            f"shape is {list(slopes.shape)}"
        )
    if options.return_attn_probs and options.dropout_p:
        raise ArgumentError(
            "return_attn_probs with dropout asks for the weights, which Kiln never stores; "
            "return_softmax_lse gives the LSE alone"
        )


def _both(first: Any, second: Any) -> Any:
    return second if first is None else first & second


def _mask(left: int, right: int, chunk: int) -> Function | None:
    """A negative reach is unbounded, and so is a chunk of 0."""
    if left < 0 and right <= 0 and chunk <= 0:
        return bottom_right_causal if right == 0 else None

    def mask(b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
        visible = kv_idx // chunk == q_pos // chunk if chunk > 0 else None
        if left >= 0:
            visible = _both(visible, kv_idx >= q_pos - left)
        if right >= 0:
            visible = _both(visible, kv_idx <= q_pos + right)
        return visible

    return mask


def _score(softcap: float, slopes: Tensor | None) -> Function | None:
    if softcap <= 0 and slopes is None:
        return None

    def score(s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
        if softcap > 0:
            s = softcap * torch.tanh(s / softcap)
        if slopes is not None:
            slope = slopes[h] if slopes.dim() == 1 else slopes[b, h]
            s = s - slope.float() * (q_pos - kv_idx).abs()
        return s

    return score


@functools.lru_cache(maxsize=64)
def prepared(
    reach: tuple[int, int, int], softcap: float, deterministic: bool, splits: int
) -> Attention:
    return Attention(
        _mask(*reach), _score(softcap, None), deterministic=deterministic, splits=splits
    )


def _variant(options: Options, splits: int) -> Any:
    reach = *options.reach(), options.attention_chunk
    softcap, slopes = options.softcap or 0.0, options.alibi_slopes
    if slopes is None and not torch.compiler.is_compiling():
        return prepared(reach, softcap, options.deterministic, splits)
    functions: Any = {"mask": _mask(*reach), "score": _score(softcap, slopes)}
    return functools.partial(
        attention, **functions, deterministic=options.deterministic, splits=splits
    )


def per_head(descale: Tensor | None) -> Tensor | None:
    """[batch, kv_heads], or what broadcasts to it, as one of Kiln's Scales."""
    return None if descale is None else descale.reshape(*(1, 1, *descale.shape)[-2:], 1)


def _descale_of_scores(options: Options, q: Tensor) -> Tensor | None:
    """The queries' descale has one value for each head of k, so it may as well multiply k."""
    of_q, of_k = options.q_descale if q.dtype == E4M3 else None, options.k_descale
    return of_k if of_q is None else of_q if of_k is None else of_q * of_k


def widened(q: Tensor, options: Options) -> tuple[Tensor, Options]:
    """The same call with 16-bit queries, which hold float8 ones exactly."""
    if q.dtype != E4M3:
        return q, options
    return q.to(torch.bfloat16), options._replace(k_descale=_descale_of_scores(options, q))


def _side_by_side(left: Tensor, right: Tensor) -> Tensor:
    """torch.cat along the head dim. Engines store a latent cache so, and that is not copied."""
    if (
        not torch.compiler.is_compiling()
        and not needs_gradient(left, right)
        and left.stride() == right.stride()
        and left.shape[:3] == right.shape[:3]
        and left.untyped_storage() is right.untyped_storage()
        and right.storage_offset() == left.storage_offset() + left.shape[3] * left.stride(3)
    ):
        return left.as_strided((*left.shape[:3], left.shape[3] + right.shape[3]), left.stride())
    return torch.cat([left, right], dim=3)


def for_parts(options: Options) -> Options:
    """Repeats the values of each sequence for the parts that spans.py cuts it into."""
    repeated = {}
    for name in ("alibi_slopes", "q_descale", "k_descale", "v_descale"):
        x = getattr(options, name)
        if x is not None and x.dim() == 2 and x.shape[0] != 1:
            repeated[name] = x.repeat_interleave(PARTS, dim=0)
    return options._replace(**repeated)


def attend(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options, is_packed: bool
) -> tuple[Tensor, Tensor | None]:
    """Takes Kiln's views, and gives `out` and any LSE in FlashAttention's layouts."""
    scales, splits = None, max(options.num_splits, 0)
    if options.qv is not None:  # The scores are q k^T + qv v^T.
        if k.dtype == E4M3:
            raise ArgumentError("qv is not supported with a float8_e4m3fn cache")
        q, k = torch.cat([heads_first("qv", options.qv, is_packed), q], 3), _side_by_side(v, k)
    if k.dtype == E4M3:  # Engines pass descales with 16-bit tensors too, where they mean nothing.
        scales = Scales(None, per_head(_descale_of_scores(options, q)), per_head(options.v_descale))

    keep_lse = options.return_attn_probs or options.return_softmax_lse
    target = None if options.out is None else heads_first("out", options.out, is_packed)
    result = _variant(options, splits)(
        q, k, v, scale=options.softmax_scale, return_lse=keep_lse, sinks=options.sinks,
        dropout_p=options.dropout_p, sequences=sequences, scales=scales, out=target,
    )  # fmt: skip
    out, lse = result if keep_lse else (result, None)
    if options.out is not None:
        out = options.out
    else:
        out = out.squeeze(0).transpose(0, 1) if is_packed else out.transpose(1, 2)
    if lse is not None:
        lse = lse.squeeze(0) if is_packed else lse
        lse = lse if options.is_version_3 else lse.masked_fill(lse == -math.inf, math.inf)
    return out, lse


def returned(out: Tensor, lse: Tensor | None, options: Options) -> Any:
    if options.return_softmax_lse:
        return out, lse
    return (out, lse, out.new_empty(0)) if options.return_attn_probs else out
