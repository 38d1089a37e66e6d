"""Joins the results of attention over two sets of keys."""

from typing import Any

import torch
from torch import Tensor

from ._c_api import kiln_merge_call
from ._call import launch
from ._errors import ArgumentError
from ._layout import check_rows, empty_rows_like, readable, unpadded
from ._library import lib
from ._operators import define, refuse_lost_history, refuse_second_derivative, refuse_tangents


def merge(
    a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor], *, sinks: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attention over the keys of both parts, differentiable. The parts and the result are each an
    (out, lse). Give `sinks` to the last merge only, and not to the parts' attention."""
    for part in (a, b):
        if not isinstance(part, (tuple, list)) or len(part) != 2 or not isinstance(part[1], Tensor):
            raise ArgumentError("each part must be (out, lse), as return_lse=True gives")
    check_rows(out_a=a[0], out_b=b[0])
    if a[0].shape != b[0].shape:
        raise ArgumentError(
            f"the parts must have one shape, not {list(a[0].shape)} and {list(b[0].shape)}"
        )
    refuse_tangents(*a, *b, sinks)
    out, lse = torch.ops.kiln.merge(*a, *b, None if sinks is None else sinks.float())
    return out, lse


def _empty_part(out: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_rows_like(out, out.shape[3]), out.new_empty(out.shape[:3], dtype=torch.float32)


def _inputs(a: Tensor, lse_a: Tensor, b: Tensor, lse_b: Tensor, sinks: Any) -> dict[str, Any]:
    outs = {"out_a": readable(a), "out_b": readable(b)}
    return outs | {"lse_a": lse_a, "lse_b": lse_b, "sinks": sinks}


def _forward(a: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    tensors = _inputs(a, *rest)
    out, lse = _empty_part(tensors["out_a"])
    launch(lib.kiln_merge, kiln_merge_call(), tensors | {"out": out, "lse": lse})
    return unpadded(out, a, a.shape[3]), lse


def _empty_gradients(dout: Any, dlse: Any, *inputs: Any) -> list[Tensor]:
    a, _, b, _, sinks = inputs
    of_sinks = [] if sinks is None else [sinks.new_empty(sinks.shape)]
    return [*_empty_part(a), *_empty_part(b), *of_sinks]


def _backward(dout: Tensor, dlse: Tensor, *inputs: Any) -> list[Tensor]:
    refuse_lost_history()
    tensors = _inputs(*inputs)
    dout = readable(dout)
    gradients = _empty_gradients(
        dout, dlse, tensors["out_a"], None, tensors["out_b"], None, tensors["sinks"]
    )
    # Only the shape of `out` is read.
    tensors |= {"out": dout, "dout": dout, "dlse": dlse.contiguous()}
    tensors |= zip(("dout_a", "dlse_a", "dout_b", "dlse_b", "dsinks"), gradients)  # noqa: B905
    launch(lib.kiln_merge_backward, kiln_merge_call(), tensors)
    for place in (0, 2):
        gradients[place] = unpadded(gradients[place], inputs[place], inputs[place].shape[3])
    return gradients


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
    return (*torch.ops.kiln.merge_backward(dout, dlse, *ctx.saved_tensors), None)[:5]


_PARTS = "Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b, Tensor? sinks"
define("merge", f"({_PARTS}) -> (Tensor, Tensor)", _forward, _empty_part, _differentiate, _save)
define(
    "merge_backward",
    f"(Tensor dout, Tensor dlse, {_PARTS}) -> Tensor[]",
    _backward,
    _empty_gradients,
    refuse_second_derivative,
)
