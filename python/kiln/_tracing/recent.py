"""Keeps the traces of plain calls, whose functions are often made anew for each.

A *signature* tells a function's code and all that it captures. Functions with one signature do the
same, so one's trace serves the others for as long as its guards hold.

Nobody owns these traces, so none is kept that would keep a tensor or a model alive.
"""

import functools
import types
from typing import Any

import torch

from . import Function, Trace, record
from .guards import Guard, hold, record_guarded

_MOST_SIGNATURES = 128

_BY_VALUE = {bool, int, str, types.NoneType}
# The guards of a kept trace hold each of these, so no other object can get its id.
_BY_IDENTITY = {types.FunctionType, types.BuiltinFunctionType, types.ModuleType, torch.dtype}

# A proof costs more than a trace, so a signature gets one only when it comes again.
_SEEN, _UNPROVABLE = "seen", "unprovable"
_known: dict[object, tuple[Trace, list[Guard]] | str] = {}


class _NoSignature(Exception):
    pass


def _captured(value: Any) -> object:
    kind = type(value)
    if kind in _BY_VALUE:
        return kind, value
    if kind in _BY_IDENTITY:
        return id(value)
    if kind is float:
        return kind, value.hex()  # This tells -0.0 from 0.0.
    if kind is tuple:
        return kind, *map(_captured, value)
    raise _NoSignature


def _signature(function: Any) -> object:
    kind = type(function)
    if (kind is not types.FunctionType and kind is not functools.partial) or function.__dict__:
        raise _NoSignature
    if kind is functools.partial:
        return _captured((function.func, function.args, *function.keywords.items()))
    cells, defaults, keywords = function.__closure__, function.__defaults__, function.__kwdefaults__
    return (
        id(function.__code__),
        id(function.__globals__),
        id(function.__builtins__),
        cells and tuple([_captured(cell.cell_contents) for cell in cells]),
        defaults and _captured(defaults),
        _captured(tuple(keywords.items())) if keywords else None,
    )


def _key(mask: Function | None, score: Function | None, device: torch.device) -> object:
    try:
        return (
            None if mask is None else _signature(mask),
            None if score is None else _signature(score),
            device,
        )
    except (_NoSignature, ValueError):  # A cell may be empty.
        return None


def recall_or_record(mask: Function | None, score: Function | None, device: torch.device) -> Trace:
    """What `record` gives, but the same object for as long as that is provably right."""
    key = _key(mask, score, device)
    known = _UNPROVABLE if key is None else _known.get(key)
    if isinstance(known, tuple) and hold(known[1]):
        return known[0]
    if known is _SEEN:
        trace, guards = record_guarded(mask, score, device, may_hold_objects=False)
        if key == _key(mask, score, device):  # Another thread may have changed a variable.
            _known[key] = _UNPROVABLE if guards is None else (trace, guards)
        return trace
    if known is not _UNPROVABLE:
        if len(_known) >= _MOST_SIGNATURES:
            _known.clear()
        _known[key] = _SEEN
    return record(mask, score, device)
