"""Which of the keywords that reach the attention function may be ignored.

transformers hands every keyword of a model's call down to each layer's attention. Dropping one
that changes the result would be silently wrong, so only those known not to are let through.
"""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from transformers.modeling_utils import PreTrainedModel

from .._errors import ArgumentError

_NEED_WEIGHTS = ("output_attentions", "head_mask")
_IGNORED = {
    # The mask or the queries hold these already.
    *("sliding_window", "position_ids", "cache_position", "seq_idx"),
    # These only size FlashAttention's launches.
    *("max_length_q", "max_length_k", "max_seqlen_q", "max_seqlen_k"),
    # These are for the loss, or say what the model returns.
    *("num_items_in_batch", "labels", "shift_labels", "ignore_index", "logits_to_keep"),
    *("use_cache", "return_dict", "output_hidden_states", "output_router_logits"),
    # Tokenizers and processors return these for any model.
    *("token_type_ids", "mm_token_type_ids", "special_tokens_mask", "offset_mapping", "length"),
}


def check_ignorable(layer: torch.nn.Module, arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name in _IGNORED or value is None:
            continue
        if name in _NEED_WEIGHTS:
            if value is not False:
                raise ArgumentError(f'{name} needs the weights; use attn_implementation="eager"')
        elif not _is_passing_by(type(layer), name):
            raise ArgumentError(
                f"{type(layer).__name__} was given '{name}', which Kiln does not know and which "
                'may change the result; leave it out, or use attn_implementation="eager"'
            )


@torch.compiler.assume_constant_result
def _is_passing_by(layer: Any, name: str) -> bool:
    """Whether a keyword is meant for another part of a model, and means nothing to attention."""
    if (layer, name) not in _passing_by:
        file = vars(sys.modules[layer.__module__]).values()
        classes = [x for x in file if isinstance(x, type) and x.__module__ == layer.__module__]
        eager = [x for x in file if inspect.isfunction(x) and "eager_attention" in x.__name__]
        for_attention = _strings(layer.forward).union(*map(_parameters, eager))
        methods = [method for each in classes for method in vars(each).values()]
        # A model that contains this one, as one for images may, passes down its inputs too.
        models = [model.forward for model in _descendants(PreTrainedModel)]
        for_others = set().union(*map(_parameters, methods + models), *map(_strings, methods))
        if name in for_others - for_attention:
            _passing_by.add((layer, name))
    return (layer, name) in _passing_by


_passing_by: set[tuple[type, str]] = set()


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
