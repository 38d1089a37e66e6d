"""The backward pass on real tensors, with no autograd."""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._call import MOST_CALLS, Call, Options, Variant, allows_tf32, default_scale, stream_of
from ._layout import (
    ALIGNMENT,
    empty_column,
    empty_out,
    empty_rows_like,
    is_readable,
    readable,
    unpadded,
)
from ._library import check, lib
from ._sequences import TENSOR_COUNT, Serving, named_tensors

_WORKSPACE_ALIGNMENT = 256


def backward_call(
    variant: Variant,
    inputs: dict[str, Tensor | None],
    tables: Sequence[Tensor],
    learned: Sequence[int],
    deterministic: bool,
    serving: Serving,
) -> tuple[Call, dict[str, Tensor], dict[int, Tensor]]:
    """Returns the call with the gradients that it will write, by name and by table."""
    rows = {name: x for name, x in inputs.items() if name in ("q", "k", "v") and x is not None}
    gradients = {f"d{name}": empty_rows_like(x, x.shape[3]) for name, x in rows.items()}
    if (sinks := inputs["sinks"]) is not None:
        gradients["dsinks"] = sinks.new_empty(sinks.shape)
    of_tables = {s: tables[s].new_empty(tables[s].shape, dtype=torch.float32) for s in learned}
    call = Call(variant, {**inputs, **gradients}, tables, deterministic, serving)
    call.set_table_gradients(of_tables)
    return call, gradients, of_tables


def prepare(
    variant: Variant,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    tables: Sequence[Tensor],
    options: Options,
    serving: Serving,
    deterministic: bool,
) -> None:
    """Starts to compile the backward that is likely to follow, beside the forward's own compile."""
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    kind = q.device, q.dtype, q.shape[1::2], v.shape[1::2], deterministic, bool(serving)
    if kind in variant.kernels.prepared_backwards:
        return
    variant.kernels.prepared_backwards.add(kind)
    out = empty_out(q, v)
    # The library reads none of these, so each tensor stands in for its gradient.
    tensors = {"q": q, "k": k, "v": v, "out": out, "lse": empty_column(q), "sinks": sinks}
    gradients = {"dq": q, "dk": k, "dv": v, "dout": out, "dsinks": sinks}
    call = Call(variant, tensors | gradients, tables, deterministic, serving)
    learned = variant.kernels.program.learned_tables([table.requires_grad for table in tables])
    call.set_table_gradients(
        {s: torch.empty(tables[s].shape, dtype=torch.float32, device="meta") for s in learned}
    )
    call.set_options(*options)
    check(lib.kiln_prepare_backward(call.struct))


class BackwardCall:
    """A call for tensors of one layout, in which only addresses and options are left to fill in."""

    def __init__(
        self,
        variant: Variant,
        inputs: dict[str, Tensor | None],
        tables: Sequence[Tensor],
        learned: Sequence[int],
        deterministic: bool,
        serving: Serving,
        options: Options,
    ) -> None:
        call, gradients, of_tables = backward_call(
            variant, inputs, tables, learned, deterministic, serving
        )
        given = [name for name, x in inputs.items() if x is not None] + [*named_tensors(serving)]
        self._call = call
        self._inputs = [*(call.tensors[name] for name in given), *call.tables]
        outputs = *(call.tensors[name] for name in gradients), *call.table_gradients
        self._outputs = [
            (described, tuple(x.shape), x.stride(), x.dtype)
            for described, x in zip(outputs, (gradients | of_tables).values(), strict=True)
        ]
        self._options: tuple[object, ...] = ()

        size = ctypes.c_size_t()
        call.set_options(*options)
        check(lib.kiln_workspace_bytes(call.struct, size))
        call.struct.workspace_bytes = size.value
        self._room = size.value + _WORKSPACE_ALIGNMENT

    def __call__(self, q: Tensor, addresses: list[int], options: Options) -> list[Tensor]:
        """`addresses` are those of the tensors that were given, then of `serving`'s, then of the
        tables. Microseconds count here."""
        device, struct = q.device, self._call.struct
        for described, address in zip(self._inputs, addresses):  # noqa: B905
            described.data = address
        results = []
        for described, shape, strides, dtype in self._outputs:
            result = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            described.data = result.data_ptr()
            results.append(result)
        workspace = torch.empty(self._room, dtype=torch.uint8, device=device)
        start = workspace.data_ptr()
        struct.workspace = start + -start % _WORKSPACE_ALIGNMENT
        struct.stream = stream_of(q.get_device())
        if options[2] is not None or options != self._options:
            self._call.set_options(*options)
            self._options = options if options[2] is None else ()
        check(lib.kiln_backward(struct))
        return results


def backward(
    variant: Variant,
    dout: Tensor,
    dlse: Tensor | None,
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    tables: Sequence[Tensor],
    options: Options,
    serving: Serving,
    learned: Sequence[int],
    deterministic: bool,
) -> list[Tensor]:
    """The gradients of q, k, v, any sinks, and the tables whose places are `learned`. Those of
    sinks and tables are float32."""
    rows = q, k, v, out, dout
    dlse = None if dlse is None else dlse.contiguous()
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    given = *rows, lse, dlse, sinks, *serving[:TENSOR_COUNT], *tables
    layout = (
        *[x if x is None else (x.shape, x.stride(), x.dtype, x.device) for x in given],
        *serving[TENSOR_COUNT:], tuple(learned), deterministic, options[1] > 0,
        q.dtype is torch.float32 and allows_tf32(),
    )  # fmt: skip

    # As in the forward, a call is out of the dictionary while it is in use.
    calls = variant.backward_calls
    call = calls.pop(layout, None)
    addresses = [x.data_ptr() for x in given if x is not None]
    if call is None or math.gcd(*addresses[: len(rows)]) % ALIGNMENT:
        if not all(map(is_readable, rows)):
            options = default_scale(q, options[0]), *options[1:]
            padded = backward(
                variant, readable(dout), dlse, readable(out), lse, readable(q), readable(k),
                readable(v), sinks, tables, options, serving, learned, deterministic,
            )  # fmt: skip
            return [unpadded(padded[i], x, x.shape[3]) for i, x in enumerate(rows[:3])] + padded[3:]
        if len(calls) >= MOST_CALLS:
            calls.clear()
        names = "q", "k", "v", "out", "dout", "lse", "dlse", "sinks"
        inputs = dict(zip(names, given, strict=False))
        call = BackwardCall(variant, inputs, tables, learned, deterministic, serving, options)
    results: list[Tensor] = call(q, addresses, options)
    calls[layout] = call
    return results
