"""Mask and score functions under torch.compile.

Dynamo runs the functions on stand-in tensors, so it guards on all that they capture and puts their
operations into its graph, between `_begin` and `_end`. Whatever then runs that graph, which for
most back ends happens once, gets symbols from `_begin`. So those operations are recorded in a trace
as in a plain call, and only the operator kiln::attention is left of them.
"""

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo.utils import (
    _disable_side_effect_safety_checks_for_current_subtracer as allowing_side_effects,
)
from torch._dynamo.utils import get_current_node
from torch.overrides import TorchFunctionMode

from . import _tracing
from ._dispatch import run
from ._operators import refuse_tangents

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


def _in_graph(function: Callable[..., Any]) -> Any:
    """Dynamo puts the function's calls into its graph whole. What they then become depends only on
    their arguments and this package's code, so PyTorch may cache it under a digest of that code."""
    name = f"{function.__module__}.{function.__name__}"
    torch._inductor.config.unsafe_marked_cacheable_functions[name] = _DIGEST
    return torch.compiler.allow_in_graph(function)


def _is_finding_shapes() -> bool:
    """Dynamo tries out each call alone as it adds it to the graph, and needs tensors back."""
    return get_current_node() is not None


def _is_one_index(index: object) -> bool:
    return isinstance(index, Tensor) and index.dim() == 0


@_in_graph
def _begin(q: Tensor, default_dtype: torch.dtype) -> Any:
    """A trace depends on the default dtype, which as an argument joins the cache's key."""
    if not _is_finding_shapes():
        return _tracing.begin(q.device)
    # That the score needs a gradient keeps Dynamo from dropping a custom backward unnoticed.
    score = q.new_zeros((), dtype=torch.float32, requires_grad=True).clone()
    return tuple([*(q.new_zeros((), dtype=torch.int64) for _ in range(7)), score] for _ in range(2))


@_in_graph
def _subscript(tensor: Any, *indices: Any) -> Any:
    if _is_finding_shapes():
        indices = tuple(0 if _is_one_index(index) else index for index in indices)
    return tensor[indices]


def _make_conversions_methods(end: Any) -> None:
    """torch.as_tensor would not ask a symbol what to do, and Dynamo hides it from modes."""
    node = end.prev
    while node.target is not _begin and node.op != "root":
        if node.target is torch.as_tensor and node.args:
            source = getattr(node.args[0], "meta", {})
            if isinstance(source.get("example_value"), Tensor):
                node.op, node.target = "call_method", "to"
        node = node.prev


@_in_graph
def _end(field: Any, results: dict[str, Any], *arguments: Any) -> Any:
    if _is_finding_shapes():
        _make_conversions_methods(get_current_node())
        return run(_tracing.Trace(field.device), *arguments)
    return run(_tracing.finish(field.trace, results, {}), *arguments)


class _KeepIndicesSymbolic(TorchFunctionMode):
    """PyTorch would ask an index tensor of one element for its value."""

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__ or func is operator.getitem:
            return _subscript(args[0], *(args[1] if isinstance(args[1], tuple) else args[1:]))
        return func(*args, **(kwargs or {}))


def _call_functions(mask: Any, score: Any, begun: Any) -> dict[str, Any]:
    results = {}
    with _KeepIndicesSymbolic():
        if mask is not None:
            results["mask"] = _tracing.call("mask", mask, begun)
        if score is not None:
            results["score"] = _tracing.call("score", score, begun)
    return results


def attend(mask: Any, score: Any, q: Tensor, *arguments: Any) -> Any:
    """The arguments from `q` on are those of `run`."""
    refuse_tangents()
    begun = _begin(q, torch.get_default_dtype())
    # In a checkpoint Dynamo takes entering a mode for a side effect, though it is left again.
    results = allowing_side_effects(_call_functions, mask, score, begun)
    return _end(begun[0][0], results, q, *arguments)
