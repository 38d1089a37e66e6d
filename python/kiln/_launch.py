"""The forward pass on real tensors, with no autograd."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _backward
from ._c_api import kiln_prefix
from ._call import MOST_CALLS, Call, Options, Variant, allows_tf32, default_scale, fill, stream_of
from ._layout import (
    ALIGNMENT,
    as_out,
    check_inputs,
    check_out,
    empty_column,
    empty_out,
    is_readable,
    is_writable,
    readable,
    span_of,
)
from ._library import check, lib
from ._plan import Plan, StepPlan, plan_step
from ._program import Kernels, kernel_sets_of
from ._sequences import SERVING_TENSORS, TENSOR_COUNT, Prefix, Serving
from ._tracing.recorder import Location

_PREPARING_DEVICES = {"cuda"}  # On the emulator, a compile would take its core from the forward.

_forward = lib.kiln_forward
_empty_strided = torch.empty_strided
_FLOAT32 = torch.float32


@functools.lru_cache(maxsize=256)
def _variant(
    kernels: Kernels, text: str, integers: tuple[int, ...], reals: tuple[float, ...]
) -> Variant:
    return Variant(kernels, (*integers, *reals), (text, list(integers), list(reals)))


def variant_of(
    text: str, integers: Sequence[int], reals: Sequence[float], locations: Sequence[Location] = ()
) -> Variant:
    kernels = kernel_sets_of(text).find((*integers, *reals), locations)
    return _variant(kernels, text, tuple(integers), tuple(reals))


class ForwardCall(Call):
    """A call for tensors of one layout, in which only addresses and options are left to fill in."""

    def __init__(
        self,
        variant: Variant,
        inputs: tuple[Tensor, Tensor, Tensor, Tensor | None],
        tables: Sequence[Tensor],
        keep_lse: bool,
        serving: Serving,
        out: Tensor | None,
        max_scores: Tensor | None,
    ) -> None:
        q, k, v, sinks = inputs
        out = empty_out(q, v) if out is None else out
        lse = empty_column(q) if keep_lse else None
        tensors = {"q": q, "k": k, "v": v, "out": out, "lse": lse, "sinks": sinks}
        super().__init__(variant, tensors | {"max_scores": max_scores}, tables, serving=serving)
        self.main = tuple(self.tensors[name] for name in ("q", "k", "v", "out"))
        names = *SERVING_TENSORS, "sinks", "max_scores"
        self.others = [*self.tables, *(self.tensors[n] for n in names if n in self.tensors)]
        self.out_dtype = out.dtype
        self.out_layout = tuple(out.shape), out.stride()
        self.lse_layout = None if lse is None else (tuple(lse.shape), lse.stride())
        self.options: tuple[object, ...] = ()
        self._spans: list[int] = []

    def overlaps(self, out: Tensor, *inputs: Tensor) -> bool:
        self._spans = spans = self._spans or [span_of(x) for x in (out, *inputs)]
        start = out.data_ptr()
        return any(
            -span < x.data_ptr() - start < spans[0]
            for x, span in zip(inputs, spans[1:], strict=True)
        )


def forward(
    variant: Variant,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    tables: Sequence[Tensor],
    options: Options,
    serving: Serving,
    keep_lse: bool,
    plan: Plan | None = None,
    out: Tensor | None = None,
    max_scores: Tensor | None = None,
    deterministic: bool | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Kernels write straight to an `out` that they can, and that overlaps no input. They fill
    `max_scores`, which comes from `empty_column`. Only a call that a backward may follow gives
    `deterministic`. Microseconds count here."""
    device, dtype = q.device, q.dtype
    layout: tuple[object, ...] = (
        q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride(), keep_lse,
        dtype, k.dtype, v.dtype, device, k.device, v.device,
    )  # fmt: skip
    if dtype is _FLOAT32:
        layout += (allows_tf32(),)
    for x in tables:
        layout += (x.shape, x.stride(), x.dtype, x.device)
    others = tables
    if serving:
        layout += serving[TENSOR_COUNT:]
        for x in serving[:TENSOR_COUNT]:
            layout += (None,) if x is None else (x.shape, x.stride(), x.dtype, x.device)
        others = [*tables, *[x for x in serving[:TENSOR_COUNT] if x is not None]]
    reads_tensors = bool(others)
    if sinks is not None:
        layout += (sinks.shape, sinks.stride(), sinks.dtype, sinks.device)
        others = [*others, sinks]
    if max_scores is not None:
        layout += ("max_scores",)
        others = [*others, max_scores]
    q_data, k_data, v_data = q.data_ptr(), k.data_ptr(), v.data_ptr()
    addresses = q_data | k_data | v_data
    if out is not None:
        layout += ("out", out.shape, out.stride(), out.dtype, out.device)
        addresses |= out.data_ptr()

    # A call is out of the dictionary while it is in use, so no other thread can change it, and
    # one that fails is dropped.
    calls = variant.calls
    call = calls.pop(layout, None)
    if call is None or addresses % ALIGNMENT:
        check_inputs(q, k, v)
        if out is not None:
            check_out(out, q, v)
        if not (all(map(is_readable, (q, k, v))) and (out is None or is_writable(out))):
            return _through_copies(
                variant, q, k, v, sinks, tables, options, serving, keep_lse, plan, out, max_scores,
                deterministic,
            )  # fmt: skip
        if len(calls) >= MOST_CALLS:
            calls.clear()
        call = ForwardCall(variant, (q, k, v, sinks), tables, keep_lse, serving, out, max_scores)
        if deterministic is not None and device.type in _PREPARING_DEVICES:
            _backward.prepare(variant, q, k, v, sinks, tables, options, serving, deterministic)

    if out is None:
        out = _empty_strided(*call.out_layout, dtype=call.out_dtype, device=device)
    elif call.overlaps(out, q, k, v, *others):
        result, lse = forward(
            variant, q, k, v, sinks, tables, options, serving, keep_lse, plan, None, max_scores
        )
        return out.copy_(result), lse
    q_struct, k_struct, v_struct, out_struct = call.main
    q_struct.data, k_struct.data, v_struct.data = q_data, k_data, v_data
    out_struct.data = out.data_ptr()
    lse = None
    if keep_lse:
        lse = _empty_strided(*call.lse_layout, dtype=torch.float32, device=device)
        call.tensors["lse"].data = lse.data_ptr()
    if others:
        for struct, x in zip(call.others, others):  # noqa: B905
            struct.data = x.data_ptr()
    if options[2] is not None or options != call.options:
        call.set_options(*options)
        call.options = options if options[2] is None else ()
    call.struct.stream = stream_of(q.get_device())
    handle = plan and plan._handle_for(call, layout, variant, q.is_cuda, reads_tensors)
    call.struct.plan = handle and handle.value
    if status := _forward(call.struct):
        check(status)
    calls[layout] = call
    return out, lse


def _through_copies(
    variant: Variant, q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> tuple[Tensor, Tensor | None]:
    """As `forward`, where kernels cannot use some of the tensors in place."""
    sinks, tables, (scale, dropout_p, seed), serving, keep_lse, plan, out, *last = rest
    direct = out if out is not None and is_writable(out) else None
    result, lse = forward(
        variant, readable(q), readable(k), readable(v), sinks, tables,
        (default_scale(q, scale), dropout_p, seed), serving, keep_lse, plan, direct, *last,
    )  # fmt: skip
    if out is None:
        return as_out(result, q, v), lse
    return out if out is direct else out.copy_(result[..., : v.shape[3]]), lse


def plan(
    variant: Variant,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tables: Sequence[Tensor],
    serving: Serving,
    out: object,
) -> StepPlan:
    check_inputs(q, k, v)
    q, k, v = readable(q), readable(k), readable(v)
    tensors: dict[str, Tensor | None] = {"q": q, "k": k, "v": v, "out": empty_out(q, v)}
    call = Call(variant, tensors, tables, serving=serving)
    call.struct.stream = stream_of(q.get_device())
    return plan_step(call, out)


def launch_cascade(call: Call, prefix: Prefix) -> None:
    shared, struct = prefix._replace(k=readable(prefix.k), v=readable(prefix.v)), kiln_prefix()
    fill(struct, shared._asdict())
    check(lib.kiln_cascade_forward(call.handle.value, struct, call.struct))


def cascade(
    variant: Variant,
    prefix: Prefix,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    tables: Sequence[Tensor],
    options: Options,
    serving: Serving,
) -> tuple[Tensor, Tensor]:
    tensors = {"q": readable(q), "k": readable(k), "v": readable(v)}
    out = empty_out(tensors["q"], tensors["v"])
    lse = empty_column(q)
    tensors |= {"out": out, "lse": lse, "sinks": sinks}
    call = Call(variant, tensors, tables, serving=serving, kind="cascade")
    call.set_options(default_scale(q, options[0]), *options[1:])
    call.struct.stream = stream_of(q.get_device())
    launch_cascade(call, prefix)
    return as_out(out, q, v), lse
