"""Runs mask and score functions on symbols, and records what they do."""

import functools
import inspect
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._enums import FIELDS
from .dispatch import CatchConstructors
from .recorder import BOOL, FLOAT, INT, KIND_NAMES, Trace, Value, refuse
from .symbols import Symbol, to_operand

Function = Callable[..., Any]
# Given the kernel's FIELDS by name, it returns any that the functions are to see in their place.
Remap = Callable[[Trace, dict[str, Value]], dict[str, Value]]

_KEYWORDS = {"q_pos": 4, "q_len": 5, "kv_len": 6}  # Their places in FIELDS.
_USAGE = {"mask": "mask(b, h, q_idx, kv_idx)", "score": "score(s, b, h, q_idx, kv_idx)"}

__all__ = ["Function", "Remap", "Trace", "begin", "call", "finish", "record"]


def _wanted_keywords(function: Any, positional: int) -> list[str]:
    """Dynamo runs this too, and cannot follow inspect.signature."""
    if isinstance(function, functools.partial):
        wanted = _wanted_keywords(function.func, positional + len(function.args))
        return [name for name in wanted if name not in function.keywords]
    if isinstance(function, types.MethodType):
        return _wanted_keywords(function.__func__, positional + 1)
    if isinstance(function, torch.nn.Module):
        return _wanted_keywords(function.forward, positional)
    if not isinstance(function, types.FunctionType):
        method = type(function).__call__
        is_python = isinstance(method, types.FunctionType)
        return _wanted_keywords(method, positional + 1) if is_python else []
    if hasattr(function, "__wrapped__"):
        return _wanted_keywords(function.__wrapped__, positional)

    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    takes_any = code.co_flags & inspect.CO_VARKEYWORDS
    offered = names[min(positional, code.co_argcount) :]
    if not offered and not takes_any:
        return []
    # Such a default is the user's own value, as in `lambda b, h, q, k, q_len=q_len: ...`.
    defaults = {}
    for place, default in enumerate((function.__defaults__ or ())[::-1]):
        defaults[names[code.co_argcount - 1 - place]] = default
    return [
        name
        for name in _KEYWORDS
        if (name in offered and defaults.get(name) is None) or (takes_any and name not in names)
    ]


def begin(device: torch.device, remap: Remap | None = None) -> tuple[list[Symbol], ...]:
    """Starts a trace. The mask and the score function each get their own symbols for FIELDS, which
    they may change in place."""
    trace = Trace(device)
    values = [trace.step(f"field {name}", FLOAT if name == "score" else INT) for name in FIELDS]
    if remap is not None:
        fields = dict(zip(FIELDS, values, strict=True))
        values = list((fields | remap(trace, fields)).values())
    return tuple([Symbol(trace, value) for value in values] for _ in _USAGE)


def call(role: str, function: Function, begun: Sequence[Sequence[Any]]) -> Any:
    fields = begun[0] if role == "mask" else begun[1]
    arguments = [*fields[:4]] if role == "mask" else [fields[7], *fields[:4]]
    names = _wanted_keywords(function, len(arguments))
    return function(*arguments, **{name: fields[_KEYWORDS[name]] for name in names})


def finish(trace: Trace, results: dict[str, Any], functions: dict[str, Any]) -> Trace:
    """Takes what the functions returned, and for errors the functions themselves, by role."""
    for role, returned in results.items():
        result = to_operand(trace, returned)
        kind = trace.kind_of(result)
        if kind is None or (kind == BOOL) != (role == "mask"):
            wanted = "one boolean, such as a comparison" if role == "mask" else "one number"
            got = f"a {type(returned).__name__}" if kind is None else KIND_NAMES[kind]
            _refuse(functions.get(role), f"{_USAGE[role]} must return {wanted}, not {got}")
        trace.step(role, BOOL, trace.cast(result, BOOL if role == "mask" else FLOAT))
    trace.finished = True
    return trace


def _refuse(function: object, message: str) -> None:
    code = getattr(function, "__code__", None)
    refuse(message, (code.co_filename, code.co_firstlineno) if code else None)


def record(
    mask: Function | None, score: Function | None, device: torch.device, remap: Remap | None = None
) -> Trace:
    functions = {role: f for role, f in (("mask", mask), ("score", score)) if f is not None}
    if not functions:
        return Trace(device)
    begun, results = begin(device, remap), {}
    for role, function in functions.items():
        if not callable(function):
            refuse(f"'{role}' must be a function {_USAGE[role]}, not a {type(function).__name__}")
        try:
            with CatchConstructors():
                results[role] = call(role, function, begun)
        except TypeError as error:
            if len(list(traceback.walk_tb(error.__traceback__))) == 2:  # It never began.
                _refuse(function, f"cannot call it as {_USAGE[role]}: {error}")
            raise
    return finish(begun[0][0].trace, results, functions)
