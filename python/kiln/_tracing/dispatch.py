"""Finds what PyTorch's functions, methods and operators do to traced values, and gives those values
their methods."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from .._errors import TraceError
from .decompositions import Unknown, decompose
from .dtypes import convert
from .lists import match_list
from .operations import ELEMENTWISE
from .recorder import FLOAT, Trace, kind_of_dtype, refuse
from .symbols import Row, Symbol, Traced, elementwise
from .vectors import STRUCTURAL

_BINARY_OPERATORS = {name: name for name in ("add", "sub", "mul", "div", "pow", "matmul")}
_BINARY_OPERATORS |= {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
_BINARY_OPERATORS |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_BINARY_OPERATORS |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_REFLECTED = {f"__r{operator}__": name for operator, name in _BINARY_OPERATORS.items()}
_OPERATORS = {f"__{operator}__": name for operator, name in _BINARY_OPERATORS.items()}
_OPERATORS |= {f"__{name}__": name for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")}
_OPERATORS |= {"__pos__": "positive", "__invert__": "bitwise_not", "__getitem__": "getitem"}
_IN_PLACE = {f"__i{operator}__": name for operator, name in _BINARY_OPERATORS.items()}
_IN_PLACE |= {f"{name}_": name for name in ELEMENTWISE}


def leaves(values: Iterable[Any]) -> Iterator[object]:
    for x in values:
        if isinstance(x, (tuple, list)):
            yield from leaves(x)
        elif isinstance(x, slice):
            yield from (x.start, x.stop, x.step)
        else:
            yield x


def _trace_of(values: Iterable[Any]) -> Trace | None:
    return next((x.trace for x in leaves(values) if isinstance(x, Traced)), None)


def _refuse_operation(name: str, cause: str = "") -> NoReturn:
    refuse(
        f"cannot trace '{name}'{cause}; use the operations that docs/reference/functions.md "
        "lists, or compute it into a tensor beforehand and index that"
    )


def _assign(trace: Trace, target: Symbol | Row, result: Traced) -> Traced:
    """What an operation in place does with its result."""
    if min(kind_of_dtype(result.dtype), FLOAT) > kind_of_dtype(target.dtype):
        refuse(f"a result of {result.dtype} cannot be written in place to {target.dtype}")
    dtype = target.dtype
    result = elementwise(trace, lambda t, x: convert(t, x, dtype), [result], {})
    if not isinstance(target, type(result)):
        return result
    vars(target).update(vars(result))
    return target


def _record(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Returns NotImplemented for an operation that Kiln lacks."""
    trace = _trace_of([*args, *kwargs.values()])
    if trace is None or trace.finished:
        refuse("a traced value has outlived its call; do not keep one")
    if kwargs.get("inplace") and name in ELEMENTWISE:
        name, kwargs = f"{name}_", {}
    if name in _IN_PLACE:
        result = _record(_IN_PLACE[name], args, kwargs)
        return _assign(trace, args[0], result) if isinstance(args[0], (Symbol, Row)) else result
    if name in ("__rtruediv__", "__rdiv__") and not isinstance(args[1], (Traced, torch.Tensor)):
        # This is how PyTorch divides a number by a tensor, with two roundings.
        return _record("mul", [_record("reciprocal", args[:1], {}), args[1]], {})
    if name in _REFLECTED:
        name, args = _REFLECTED[name], args[::-1]
    name = _OPERATORS.get(name, name)
    if name == "approx.tanh":  # attention-gym's operator, whose custom derivative is the true one.
        name = "tanh"
    elif trace.differentiable and not torch.is_grad_enabled():
        refuse(
            f"cannot trace '{name}' under no_grad or in an autograd.Function, because Kiln derives "
            "the gradient itself; use plain operations"
        )
    if name == "eq" and not kwargs and (matches := match_list(trace, *args)) is not None:
        return matches
    try:
        if name in ELEMENTWISE:
            return elementwise(trace, ELEMENTWISE[name], args, kwargs)
        if name in STRUCTURAL:
            return STRUCTURAL[name](trace, *args, **kwargs)
    except TypeError as error:
        refuse(f"cannot trace '{name}' with these arguments: {str(error).partition('() ')[2]}")
    return NotImplemented


def _dispatch(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = _record(name, args, kwargs)
    if result is not NotImplemented:
        return result
    trace = _trace_of([*args, *kwargs.values()])
    assert trace is not None
    try:
        return decompose(trace, _record, function, args, kwargs)
    except TraceError:
        raise
    except Unknown:
        _refuse_operation(name)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        _refuse_operation(name, f" ({str(error).splitlines()[0]})")


def _torch_function(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    name = function.__name__
    if isinstance(function, (torch._ops.OpOverloadPacket, torch._ops.OpOverload)):
        name = str(function).removeprefix("aten.").removesuffix(".default")
    return _dispatch(name, function, list(args), kwargs or {})


def _method(name: str) -> Callable[..., Any]:
    function = getattr(torch.Tensor, name, None)
    return lambda *args, **kwargs: _dispatch(name, function, list(args), kwargs)


def _other_attribute(self: Traced, name: str) -> Any:
    if name.startswith("_") or not hasattr(torch.Tensor, name):
        raise AttributeError(name)
    if not callable(getattr(torch.Tensor, name)) or name in _NEED_DATA:
        _refuse_operation(name)
    return _method(name).__get__(self)


class CatchConstructors(TorchFunctionMode):
    """torch.as_tensor and its kin do not ask their arguments whether to run."""

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CONSTRUCTORS and _trace_of(args[:1]):
            return _record(func.__name__, list(args), kwargs or {})
        return func(*args, **(kwargs or {}))


_CONSTRUCTORS = (torch.as_tensor, torch.asarray, torch.tensor)
_NEED_DATA = {"item", "tolist", "numpy", "data_ptr", "backward", "register_hook"}
_ATTRIBUTES: dict[str, Any] = {
    **{
        name: _method(name)
        for name in [*ELEMENTWISE, *STRUCTURAL, *_OPERATORS, *_REFLECTED, *_IN_PLACE]
    },
    "where": lambda self, condition, other: _record("where", [condition, self, other], {}),
    "__torch_function__": classmethod(_torch_function),
    "__getattr__": _other_attribute,
}
for _name, _attribute in _ATTRIBUTES.items():
    setattr(Traced, _name, _attribute)
