"""Joins a layer's mask and its other arguments into one variant, which a step's layers share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._attention import attention
from .._dispatch import run
from .._errors import TraceError
from .._tracing import Function, record
from ..compat._sdpa import FULL, TOP_LEFT_CAUSAL
from . import tables
from .documents import same_document
from .mask import Mask, mask_of
from .selection import Selection

Attend = Callable[..., Any]  # It is called as a kiln.Attention is.


class Extras(NamedTuple):
    """What decides a layer's variant, apart from its mask."""

    is_causal: bool = False
    softcap: float | None = None
    position_bias: Tensor | None = None
    selection: Selection | None = None
    cu_seq_lens_q: Tensor | None = None
    cu_seq_lens_k: Tensor | None = None
    deterministic: bool = False


def _causal(b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
    return kv_idx <= q_idx


def variant_for(given: Any, extras: Extras, q: Tensor, k: Tensor) -> Attend:
    """`given` is the layer's mask: Kiln's own, a tensor or None."""
    if given is None and not extras.deterministic and all(x is None for x in extras[1:-1]):
        return TOP_LEFT_CAUSAL if extras.is_causal else FULL
    mask = mask_of(given)
    if mask is None:
        return _untraced(given, None, extras, q, k)
    if mask.shape[2] != q.shape[2] or mask.shape[3] != k.shape[2] or mask.pattern.is_overwritten():
        return _untraced(mask.dense(), mask, extras, q, k)
    if torch.compiler.is_compiling() or extras.selection is not None:  # That is a layer's own.
        return _untraced(None, mask, extras, q, k)

    key = (*map(_identity, extras), q.shape[:2], q.device, torch.is_grad_enabled())
    if mask.last_call is None or mask.last_call[0] != key:
        try:
            attend = _traced(mask, extras, q, k)
        except TraceError:  # A model may compose its mask of any of PyTorch's operations.
            attend = _untraced(mask.dense() == 0, mask, extras, q, k)
        mask.last_call = key, attend, extras  # Holding the tensors keeps their ids from reuse.
    return mask.last_call[1]  # type: ignore[no-any-return]


def _identity(x: object) -> object:
    if isinstance(x, Tensor):
        return id(x), None if x.is_inference() else x._version
    return x


def _traced(mask: Mask, extras: Extras, q: Tensor, k: Tensor) -> Attend:
    """Unlike a kiln.Attention it has no guards, which cost more to make than one step repays."""
    trace = record(*_functions(None, mask, extras, q, k), q.device)
    # A model that is spread over several devices makes its mask on the first.
    trace.tables = [table.to(q.device) for table in trace.tables]
    fixed: Any = {"deterministic": extras.deterministic, "serving": (), "prefix": ()}
    return functools.partial(run, trace, return_lse=False, **fixed)


def _untraced(
    dense: Tensor | None, mask: Mask | None, extras: Extras, q: Tensor, k: Tensor
) -> Attend:
    selection, lists = extras.selection, None
    if selection is not None and selection.is_worth_listing(q, k):
        lists = selection.as_lists(k.shape[2])
    visible, score = _functions(dense, mask, extras, q, k, lists is not None)
    return functools.partial(
        attention, mask=visible, score=score, deterministic=extras.deterministic, indices=lists
    )


def _functions(
    dense: Tensor | None,
    mask: Mask | None,
    extras: Extras,
    q: Tensor,
    k: Tensor,
    has_lists: bool = False,
) -> tuple[Function | None, Function | None]:
    """The mask and score functions. If there is a `dense` mask, it takes the pattern's place."""
    scores = (*q.shape[:3], k.shape[2])
    filters: list[Function] = []
    biases: list[Function] = []
    base = _causal if extras.is_causal else None
    if extras.position_bias is not None:
        biases.append(tables.reader("position_bias", extras.position_bias, scores))
    if dense is not None:
        read = tables.reader("the attention mask", dense, scores)
        (filters if dense.dtype == torch.bool else biases).append(read)
    elif mask is not None:
        base = mask.function
    if extras.selection is not None and not has_lists:
        filters.append(extras.selection.as_filter(scores))
    if extras.selection is not None and extras.selection.limit is not None:
        filters.append(extras.selection.limit)
    if extras.cu_seq_lens_q is not None or extras.cu_seq_lens_k is not None:
        filters.append(same_document(extras.cu_seq_lens_q, extras.cu_seq_lens_k, q, k, mask))
    return _all_of(base, filters), _score(extras.softcap, biases)


def _all_of(base: Function | None, filters: list[Function]) -> Function | None:
    def visible(b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
        result = None if base is None else base(b, h, q_idx, kv_idx, q_pos=q_pos)
        for each in filters:
            passes = each(b, h, q_idx, kv_idx)
            result = passes if result is None else result & passes
        return result

    return visible if filters else base


def _score(softcap: float | None, biases: list[Function]) -> Function | None:
    def score(s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        if softcap is not None:
            s = softcap * torch.tanh(s / softcap)
        for bias in biases:
            s = s + bias(b, h, q_idx, kv_idx)
        return s

    return score if softcap is not None or biases else None
