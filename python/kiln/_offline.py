"""What is done with a variant without running it: saving, exporting and checking its inputs."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._backward import backward_call
from ._c_api import kiln_call
from ._call import Call, Variant, fill
from ._dispatch import variant_of
from ._launch import launch_cascade
from ._layout import check_inputs, empty_column, empty_out, readable
from ._library import check, lib
from ._program import Kernels, Program
from ._sequences import Prefix, Sequences, Serving, fields_of, named_tensors, serving_of
from ._tracing import Function, Trace, record
from ._tracing.recorder import INT


def record_for_host(mask: Function | None, score: Function | None, device: torch.device) -> Trace:
    """A read at `h` itself would take today's table of one head for the host's, which may have
    more."""
    return record(mask, score, device, lambda t, own: {"h": t.apply("add", INT, own["h"], 0)})


def _frozen(trace: Trace) -> Variant:
    """With every number compiled in, so that a host binds only the tables. No negative index wraps,
    since a variant can neither ask for its table's extent nor tell that it has grown."""
    numbers = (*trace.integers, *trace.reals)
    kernels = Kernels(Program(trace.text()), numbers, {}, trace.locations, wraps=False)
    return Variant(kernels, numbers)


def named_tables(trace: Trace) -> dict[str, Tensor]:
    return {f"table{place}": t if t.dim() else t[None] for place, t in enumerate(trace.tables)}


def save(trace: Trace, path: str | os.PathLike[str]) -> None:
    variant = _frozen(trace).kernels.variant
    check(lib.kiln_variant_save(variant.value, os.fsencode(path)))


def _shapes(q: Tensor, k: Tensor, v: Tensor) -> dict[str, Any]:
    check_inputs(q, k, v)
    q, k, v = (readable(torch.empty(x.shape, dtype=x.dtype, device="meta")) for x in (q, k, v))
    return {"q": q, "k": k, "v": v, "out": empty_out(q, v)}


def _moved(serving: Serving, device: str) -> Serving:
    return tuple(x.to(device) if isinstance(x, Tensor) else x for x in serving)


def example_call(
    trace: Trace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    serving: Serving,
    sinks: Tensor | None,
    keep_lse: bool,
    backward: bool,
    deterministic: bool,
    kind: str,
    keep_max_scores: bool,
) -> Call:
    """A call with these shapes, and no data."""
    inputs = _shapes(q, k, v)
    q, out = inputs["q"], inputs["out"]
    inputs["lse"] = empty_column(q) if keep_lse or backward else None
    inputs["max_scores"] = empty_column(q) if keep_max_scores else None
    inputs["sinks"] = None if sinks is None else q.new_empty(sinks.shape, dtype=torch.float32)
    variant, tables = _frozen(trace), [table.to("meta") for table in trace.tables]
    serving = _moved(serving, "meta")
    if not backward:
        return Call(variant, inputs, tables, deterministic, serving, kind)
    learned = variant.kernels.program.learned_tables([t.requires_grad for t in trace.tables])
    inputs["dout"] = out
    return backward_call(variant, inputs, tables, learned, deterministic, serving)[0]


def _make_call(call: Call, prefix: Prefix | None) -> None:
    if prefix is not None:
        launch_cascade(call, Prefix(*_moved(fields_of("prefix", prefix, Prefix), "meta")))
        return
    check(lib.kiln_forward(call.struct))
    if call.struct.dq:
        check(lib.kiln_backward(call.struct))


def export(
    call: Call,
    prefix: Prefix | None,
    also: Callable[[], object] | None,
    path: str | os.PathLike[str],
    targets: Sequence[str],
) -> None:
    raised = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def make_calls(_context: object) -> int:
        try:
            _make_call(call, prefix)
            if also is not None:
                also()
        except BaseException as error:  # It cannot pass through C, so it is raised again below.
            raised.append(error)
        return len(raised)

    names = targets if isinstance(targets, str) else ",".join(targets)
    status = lib.kiln_export_calls(make_calls, None, names.encode() or None, os.fsencode(path))
    if raised:
        raise raised.pop()
    check(status)


def check_indices(trace: Trace, q: Tensor, k: Tensor, v: Tensor, serving: Serving) -> None:
    # A call holds only addresses, so the copies need names that outlive it.
    tables, serving = [table.cpu() for table in trace.tables], _moved(serving, "cpu")
    call = Call(variant_of(trace), _shapes(q, k, v), tables, serving=serving)
    check(lib.kiln_check_indices(call.struct, 0))


def check_sequences(q: Tensor, k: Tensor, v: Tensor, sequences: Sequences) -> None:
    """Raises for the first offset, length or page that is wrong for these tensors. Kernels record
    those that they meet as faults. This copies `sequences` to the host, and so waits."""
    on_host = named_tensors(_moved(serving_of(sequences, None, 0, False), "cpu"))
    call = kiln_call()
    fill(call, _shapes(q, k, v) | on_host)
    check(lib.kiln_check_sequences(call))
