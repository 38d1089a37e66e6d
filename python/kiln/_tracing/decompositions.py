"""Traces an operation that Kiln lacks through PyTorch's own decomposition of it.

PyTorch runs the operation on tensors that hold nothing and stand for traced values. Each operator
that reaches the dispatcher is recorded if Kiln has it, and is otherwise decomposed further.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .dtypes import convert
from .recorder import Trace
from .symbols import Row, Slice, Symbol, Traced, lift

# Records the operator of that name, or returns NotImplemented.
Record = Callable[[str, list[Any], dict[str, Any]], Any]

# These share a name with a function that Kiln has, and take other arguments.
_DIFFERENT = {"embedding", "norm", "min.dim", "max.dim", "prims.div"}


class Unknown(Exception):
    """Neither Kiln nor a decomposition computes the operator."""


class _StandIn(torch.Tensor):
    traced: Traced

    def __new__(cls, traced: Traced) -> "_StandIn":
        self: _StandIn = torch.Tensor._make_wrapper_subclass(cls, traced.shape, dtype=traced.dtype)
        self.traced = traced
        return self

    @classmethod
    def __torch_dispatch__(cls, operator: Any, *_: Any, **__: Any) -> Any:
        raise Unknown(operator)


class _Recording(TorchDispatchMode):
    def __init__(self, trace: Trace, record: Record) -> None:
        super().__init__()
        self._trace = trace
        self._record = record

    def traced_of(self, x: torch.Tensor) -> Traced:
        """A real tensor is a constant that a decomposition has made."""
        if isinstance(x, _StandIn):
            return x.traced
        if x.dim():
            return Row(self._trace, [convert(self._trace, each, x.dtype) for each in x.tolist()])
        return Symbol(self._trace, convert(self._trace, x.tolist(), x.dtype))

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch._decomp import decomposition_table  # Slow to import, and rarely needed.

        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in operator.tags or "empty" in name:
            raise Unknown(operator)
        if not any(isinstance(x, _StandIn) for x in tree_leaves((args, kwargs))):
            return operator(*args, **kwargs)
        is_in_place = operator._schema.is_mutable
        if is_in_place and not isinstance(args[0], _StandIn):
            raise Unknown(operator)
        spellings = {name, operator.__name__, f"{operator.namespace}.{name}"}
        if operator.namespace in ("aten", "prims") and not spellings & _DIFFERENT:
            operands, options = tree_map_only(torch.Tensor, self.traced_of, (list(args), kwargs))
            result = self._record(name, operands, options)
            if result is not NotImplemented:
                return args[0] if is_in_place else _StandIn(result)
        with self:
            if operator in decomposition_table:
                return decomposition_table[operator](*args, **kwargs)
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        raise Unknown(operator)


def decompose(
    trace: Trace, record: Record, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """The result of PyTorch's function. Raises Unknown, or whatever PyTorch raises."""

    def in_full(x: Any) -> Any:
        x = lift(trace, x)
        return Row(trace, x.elements()) if isinstance(x, Slice) else x

    args, kwargs = tree_map_only((torch.Tensor, Traced), in_full, (args, kwargs))
    recording = _Recording(trace, record)
    # Whatever is tracing the caller, as torch.compile does, must not see the stand-ins. Nor must
    # autocast, or a kept trace would depend on where it was made.
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        args, kwargs = tree_map_only(Traced, _StandIn, (args, kwargs))
        with recording:
            result = function(*args, **kwargs)
        return tree_map_only(torch.Tensor, recording.traced_of, result)
