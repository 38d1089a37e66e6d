"""What a family's own code says about its attention layers. These answers hold for a class of
layer, so torch.compile may take them as constants."""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from transformers.modeling_utils import PreTrainedModel


@torch.compiler.assume_constant_result
def is_passing_by(layer: Any, name: str) -> bool:
    """Whether a keyword is meant for another part of a model, and means nothing to attention."""
    if (layer, name) not in _passing_by:
        file = vars(sys.modules[layer.__module__]).values()
        eager = [x for x in file if inspect.isfunction(x) and "eager_attention" in x.__name__]
        for_attention = _strings(layer.forward).union(*map(_parameters, eager))
        methods = [method for each in _neighbours(layer) for method in vars(each).values()]
        # A model that contains this one, as one for images may, passes down its inputs too.
        models = [model.forward for model in _descendants(PreTrainedModel)]
        for_others = set().union(*map(_parameters, methods + models), *map(_strings, methods))
        if name in for_others - for_attention:
            _passing_by.add((layer, name))
    return (layer, name) in _passing_by


_passing_by: set[tuple[type, str]] = set()


@torch.compiler.assume_constant_result
def has_reliable_flags(layer: Any) -> bool:
    """Eager ignores a layer's `is_causal`, so a family that has only eager may set it wrongly."""
    models = [x for x in _neighbours(layer) if issubclass(x, PreTrainedModel)]
    return not models or any(x._supports_sdpa or x._supports_flash_attn for x in models)


@functools.cache
def _neighbours(layer: Any) -> list[Any]:
    """The classes that are defined in the layer's file."""
    file = vars(sys.modules[layer.__module__]).values()
    return [x for x in file if isinstance(x, type) and x.__module__ == layer.__module__]


def _code(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None


def _parameters(function: Any) -> set[str]:
    code = _code(function)
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) if code else set()


def _strings(function: Any) -> set[str]:
    """These include the keywords that a function passes, and the keys that it looks up."""
    code = _code(function)
    groups = [x if isinstance(x, tuple) else (x,) for x in (code.co_consts if code else ())]
    return {x for group in groups for x in group if isinstance(x, str)}


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
