"""The calls that prepare tensors for attention: appending, rotating and quantizing."""

from typing import Any, Literal

import torch
from torch import Tensor

from ._c_api import kiln_append_call, kiln_quantize_call, kiln_rotate_call
from ._call import launch
from ._errors import ArgumentError
from ._layout import E4M3, aligned, check_rows, empty_rows_like
from ._library import lib
from ._operators import (
    define,
    needs_gradient,
    no_backward,
    refuse_gradient,
    refuse_tangents,
    without_gradient,
)
from ._sequences import Rotary, Scales, Sequences, fields_of

_SCALE_BLOCK = 128
_APPEND_OPTIONS = (
    "k_lengths", "q_offsets", "page_table", "k_scales", "v_scales", "cos", "sin", "interleaved",
    "slots",
)  # fmt: skip


def _places(sequences: Sequences) -> tuple[Tensor, Tensor | None, Tensor | None]:
    q_offsets, k_offsets, k_lengths, page_table = fields_of("sequences", sequences, Sequences)
    if k_lengths is None or k_offsets is not None:
        raise ArgumentError("new tokens are the last of k_lengths; give those, and no k_offsets")
    return k_lengths, q_offsets, page_table


def append(
    new_k: Tensor,
    new_v: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    sequences: Sequences | None = None,
    *,
    slots: Tensor | None = None,
    scales: Scales | None = None,
    rotary: Rotary | None = None,
) -> None:
    """Writes the last tokens of each sequence into the cache `k` and `v`, in place.

    Args:
        new_k, new_v: [batch, kv_heads, new, dim], or packed by `q_offsets`. If `v` is a part of
            `k`, pass None for both `new_v` and `v`.
        sequences: As for the attention that follows, so `k_lengths` already count the new tokens.
            A token whose place is outside the cache is an error; see `kiln.check`.
        slots: int32 or int64 [tokens], in place of `sequences`, for [1, kv_heads, tokens, dim].
            Slot s is row s % page_size of page s // page_size. A negative one skips its token.
        scales: The tokens of a float8_e4m3fn cache are divided by these.
        rotary: Rotates the keys at their positions.
    """
    check_rows(new_k=new_k, k=k)
    if new_v is not None or v is not None:
        check_rows(new_v=new_v, v=v)
    _, *factors = fields_of("scales", scales, Scales)
    turns = (None, None, False) if rotary is None else fields_of("rotary", rotary, Rotary)
    if (sequences is None) == (slots is None):
        raise ArgumentError("give either sequences or slots, to say where the tokens go")
    if slots is not None and not isinstance(slots, Tensor):
        raise ArgumentError(f"slots must be a tensor on the device, not a {type(slots).__name__}")
    places = (None, None, None) if sequences is None else _places(sequences)
    arguments = new_k, new_v, k, v, *places, *factors, *turns, slots
    refuse_tangents(*arguments)
    if needs_gradient(*arguments):
        refuse_gradient("kiln.append")
    torch.ops.kiln.append(*arguments)


def rotate_queries(
    q: Tensor, rotary: Rotary, sequences: Sequences, *, same_position: bool = False
) -> Tensor:
    """Rotates each query at `q_pos`, its place among the `k_lengths` keys. With `same_position`,
    all of a sequence's queries take that of its first."""
    check_rows(q=q)
    arguments = q, *_places(sequences)[:2], *fields_of("rotary", rotary, Rotary), same_position
    return without_gradient(
        "kiln.rotate_queries", lambda: torch.ops.kiln.rotate_queries(*arguments), *arguments
    )


def quantize(
    x: Tensor, *, per: Literal["block", "head", "tensor"] = "block", hadamard: bool = False
) -> tuple[Tensor, Tensor]:
    """Returns `x`, which is [batch, heads, length, dim], as float8_e4m3fn, and its scales.

    Args:
        per: What shares a scale: a block of 128 tokens, a head of a sequence, or everything.
        hadamard: First multiplies each row by a fixed orthogonal matrix, which spreads outliers.
            Do so to both queries and keys, and never to values.
    """
    check_rows(x=x)
    if per not in ("block", "head", "tensor"):
        raise ArgumentError(f"per must be 'block', 'head' or 'tensor', not {per!r}")
    out, scales = without_gradient(
        "kiln.quantize", lambda: torch.ops.kiln.quantize(x, per, hadamard), x
    )
    return out, scales


def _append(new_k: Tensor, new_v: Tensor | None, k: Tensor, v: Tensor | None, *rest: Any) -> None:
    tensors = {"new_k": aligned(new_k), "new_v": new_v if new_v is None else aligned(new_v)}
    # The dispatcher leaves out a last argument that has its default.
    tensors |= {"k": k, "v": v, **dict(zip(_APPEND_OPTIONS, rest, strict=False))}
    launch(lib.kiln_append, kiln_append_call(interleaved=tensors.pop("interleaved")), tensors)
    # Autograd may hold the cache's old contents.
    torch.autograd.graph.increment_version([k] if v is None else [k, v])


def _empty_rotated(q: Tensor, *_: Any) -> Tensor:
    return empty_rows_like(q, q.shape[3])


def _rotate(q: Tensor, *rest: Any) -> Tensor:
    k_lengths, q_offsets, cos, sin, interleaved, same_position = rest
    out = _empty_rotated(q)
    tensors = {"q": aligned(q), "out": out, "cos": cos, "sin": sin}
    struct = kiln_rotate_call(interleaved=interleaved, same_position=same_position)
    launch(
        lib.kiln_rotate_queries, struct, tensors | {"k_lengths": k_lengths, "q_offsets": q_offsets}
    )
    return out


def _empty_quantized(x: Tensor, per: str, *_: Any) -> tuple[Tensor, Tensor]:
    batch, heads, length, dim = x.shape
    blocks = (length + _SCALE_BLOCK - 1) // _SCALE_BLOCK if per == "block" else 1
    shape = (1, 1, 1) if per == "tensor" else (batch, heads, blocks)
    return empty_rows_like(x, dim, E4M3), x.new_empty(shape, dtype=torch.float32)


def _quantize(x: Tensor, per: str, hadamard: bool) -> tuple[Tensor, Tensor]:
    out, scales = _empty_quantized(x, per)
    tensors = {"x": aligned(x), "out": out, "scales": scales}
    launch(lib.kiln_quantize, kiln_quantize_call(hadamard=hadamard), tensors)
    return out, scales


define(
    "append",
    "(Tensor new_k, Tensor? new_v, Tensor(a!) k, Tensor(b!)? v, Tensor? k_lengths, "
    "Tensor? q_offsets, Tensor? page_table, Tensor? k_scales, Tensor? v_scales, Tensor? cos, "
    "Tensor? sin, bool interleaved, Tensor? slots=None) -> ()",
    _append,
    lambda *_: None,
)
define(
    "rotate_queries",
    "(Tensor q, Tensor k_lengths, Tensor? q_offsets, Tensor cos, Tensor sin, bool interleaved, "
    "bool same_position) -> Tensor",
    _rotate,
    _empty_rotated,
    no_backward("kiln.rotate_queries"),
)
define(
    "quantize",
    "(Tensor x, str per, bool hadamard) -> (Tensor, Tensor)",
    _quantize,
    _empty_quantized,
    no_backward("kiln.quantize"),
)
