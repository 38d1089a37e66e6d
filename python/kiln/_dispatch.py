"""Sends a traced call down the cheapest path that PyTorch's state allows."""

from typing import Any

import torch
from torch import Tensor

from . import _launch
from ._autograd import AttentionFunction, as_arguments, count_dispatch_modes
from ._call import Variant
from ._errors import ArgumentError
from ._layout import check_dense, check_inputs, check_out, check_rows, empty_column
from ._operators import is_in_forward_mode, is_transforming, refuse_tangents, without_gradient
from ._plan import Plan
from ._sequences import TENSOR_COUNT, Serving
from ._tracing import Trace

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_AUTOCAST_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_is_grad_enabled = torch.is_grad_enabled
_is_autocast_enabled = torch.is_autocast_enabled
_is_jit_tracing = torch.jit.is_tracing


def variant_of(trace: Trace) -> Variant:
    variant: Variant | None = trace.variant
    if variant is None:
        program = trace.text(), trace.integers, trace.reals
        variant = trace.variant = _launch.variant_of(*program, trace.locations)
    return variant


def autocast(x: Tensor) -> Tensor:
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and x.dtype in _AUTOCAST_TYPES:
        return x.to(torch.get_autocast_dtype(kind))
    return x


def _cascade(prefix: tuple[Any, ...], tables: list[Tensor], arguments: tuple[Any, ...]) -> Any:
    q, _, v = arguments[:3]
    shared_k, shared_v, *rest = prefix
    check_dense(shared_k, shared_v)
    shared_k, shared_v = autocast(shared_k), autocast(shared_v)
    check_rows(prefix_k=shared_k, prefix_v=shared_v)
    dims, wanted = (shared_k.shape[3], shared_v.shape[3]), (q.shape[3], v.shape[3])
    if dims != wanted or shared_k.device != q.device:
        raise ArgumentError(
            f"the prefix must have the head dims {wanted} and be on {q.device}, but it has {dims} "
            f"and is on {shared_k.device}"
        )
    arguments = shared_k, shared_v, *rest, *arguments
    return without_gradient(
        "attention with a prefix", lambda: torch.ops.kiln.cascade(*arguments), *arguments, *tables
    )


def _as_operator(arguments: tuple[Any, ...], prefix: tuple[Any, ...], out: Tensor | None) -> Any:
    q, _, v, _, tables = arguments[:5]
    if out is None:
        return (
            _cascade(prefix, tables, arguments) if prefix else torch.ops.kiln.attention(*arguments)
        )
    check_out(out, q, v)
    if not prefix:
        return out, torch.ops.kiln.attention_into(out, *arguments)
    _check_out_may_change(out, any(x is not None and x.requires_grad for x in prefix))
    result, lse = _cascade(prefix, tables, arguments)
    return out.copy_(result), lse


def _as_operator_with_max_scores(arguments: tuple[Any, ...], out: Tensor | None) -> Any:
    result, *columns = torch.ops.kiln.attention_with_max_scores(*arguments)
    if out is None:
        return result, *columns
    check_out(out, arguments[0], arguments[2])
    return out.copy_(result), *columns


def _check_out_may_change(out: Tensor, needs_gradient: bool) -> None:
    """PyTorch's rules for `out=`."""
    if needs_gradient and _is_grad_enabled():
        raise ArgumentError(
            "a call with out= has no gradient, but one of its tensors requires one; omit out=, "
            "or call under torch.no_grad()"
        )
    if type(out) is Tensor and out.is_inference() and not torch.is_inference_mode_enabled():
        raise ArgumentError("out is an inference tensor, which may change only in inference mode")


def run(
    trace: Trace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    return_lse: bool,
    sinks: Tensor | None,
    dropout_p: float,
    deterministic: bool,
    serving: Serving,
    prefix: tuple[Any, ...],
    plan: Plan | None = None,
    out: Tensor | None = None,
    return_max_scores: bool = False,
) -> Any:
    if _is_autocast_enabled("cuda" if q.is_cuda else "cpu"):
        q, k, v = autocast(q), autocast(k), autocast(v)
    if scale is not None and isinstance(scale, Tensor):
        raise ArgumentError("scale must be a number; to learn one, multiply by it in `score`")
    if sinks is not None:
        sinks = sinks.float()
    # Checkpointing restores the device's generator, and a CUDA graph advances it at each replay.
    seed = torch.randint(2**62, (), device=q.device) if dropout_p else None

    tables = trace.tables
    tensors: tuple[Any, ...] = q, k, v, sinks
    if tables or serving:
        tensors += (*tables, *serving[:TENSOR_COUNT])
    needs_gradient = False
    needs_operator = (
        count_dispatch_modes() or is_transforming() or _is_jit_tracing() or q.is_meta or prefix
    )
    for x in tensors if out is None else (*tensors, out):
        if type(x) in PLAIN_TYPES:
            needs_gradient = needs_gradient or x.requires_grad
        elif x is not None:
            needs_operator = True
            needs_gradient = needs_gradient or getattr(x, "requires_grad", False)
    if is_in_forward_mode():
        refuse_tangents(*tensors, out)
    if out is not None:
        _check_out_may_change(out, needs_gradient)

    if needs_operator:
        check_inputs(q, k, v)
        program = trace.text(), trace.integers, trace.reals
        settings: Any = scale, dropout_p, deterministic, *as_arguments(serving)
        arguments = q, k, v, sinks, tables, seed, *program, *settings
        if not return_max_scores:
            out, lse = _as_operator(arguments, prefix, out)
        elif prefix:
            raise ArgumentError("a call with a prefix gives no max_scores; pass whole sequences")
        else:
            out, lse, max_scores = _as_operator_with_max_scores(arguments, out)
    else:
        variant = trace.variant or variant_of(trace)
        options = scale, dropout_p, seed
        max_scores = empty_column(q) if return_max_scores else None
        if needs_gradient and _is_grad_enabled():
            settings = variant, options, deterministic, len(tables), serving, plan, max_scores
            out, lse = AttentionFunction.apply(settings, *tensors)
        else:
            if out is not None:
                torch.autograd.graph.increment_version(out)
            out, lse = _launch.forward(
                variant, q, k, v, sinks, tables, options, serving, return_lse, plan, out, max_scores
            )
    if return_max_scores:
        return (out, lse, max_scores) if return_lse else (out, max_scores)
    return (out, lse) if return_lse else out
