"""Prepares a model as it is built, or refuses one that cannot be right with Kiln.

transformers asks a registered implementation nothing, so this wraps two of a model's methods.
"""

import functools
import sys
from typing import Any, NoReturn

import torch
from transformers.modeling_utils import PreTrainedModel

from .._errors import ArgumentError
from .selection import pass_token_counts, selects_blocks


def _refuse(model: str, reason: str, supports_sdpa: bool, *_: Any, **__: Any) -> NoReturn:
    instead = "sdpa" if supports_sdpa else "eager"
    raise ArgumentError(
        f'{model} cannot use attn_implementation="kiln", because {reason}; '
        f'use attn_implementation="{instead}"'
    )


def _refuse_in_class_tables(model: Any) -> None:
    """Some models look up a layer's class by the implementation's name. A file's other models may
    not, so the refusal takes the class's place."""
    reason = "it has a class of its own for each implementation"
    files = {sys.modules.get(kind.__module__) for kind in type(model).__mro__}
    for table in [x for file in files if file for x in vars(file).values() if type(x) is dict]:
        eager = table.get("eager")
        if isinstance(eager, type) and issubclass(eager, torch.nn.Module):
            refusal = functools.partial(_refuse, eager.__name__, reason, "sdpa" in table)
            table.setdefault("kiln", refusal)


def _prepare_layers(model: Any) -> None:
    for layer in filter(selects_blocks, model.modules()):
        if pass_token_counts not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(pass_token_counts, with_kwargs=True)


def check_models() -> None:
    choose, finish = PreTrainedModel.get_correct_attn_implementation, PreTrainedModel.post_init

    @functools.wraps(choose)
    def get_correct_attn_implementation(model: Any, *args: Any, **kwargs: Any) -> Any:
        name = choose(model, *args, **kwargs)
        if name == "kiln":
            _refuse_in_class_tables(model)
            _prepare_layers(model)  # It has layers by now if it is being switched to Kiln.
        return name

    @functools.wraps(finish)
    def post_init(model: Any) -> None:
        if model.config._attn_implementation == "kiln":
            _prepare_layers(model)
        finish(model)

    PreTrainedModel.get_correct_attn_implementation = get_correct_attn_implementation
    PreTrainedModel.post_init = post_init
