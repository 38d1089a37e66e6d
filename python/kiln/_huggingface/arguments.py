"""Which of the keywords that reach the attention function may be ignored.

transformers hands every keyword of a model's call down to each layer's attention. Dropping one
that changes the result would be silently wrong, so only those known not to are let through.
"""

import inspect
from collections.abc import Iterator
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


def check_ignorable(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name in _IGNORED or value is None:
            continue
        if name in _NEED_WEIGHTS:
            if value is not False:
                raise ArgumentError(f'{name} needs the weights; use attn_implementation="eager"')
        elif not _is_model_input(name):
            raise ArgumentError(
                f"the attention function was given '{name}', which Kiln does not know and which "
                'may change the result; leave it out, or use attn_implementation="eager"'
            )


@torch.compiler.assume_constant_result
def _is_model_input(name: str) -> bool:
    """A keyword that some model takes by name is meant for that model, and is only passing by."""
    if name not in _model_inputs:
        for model in _descendants(PreTrainedModel):
            _model_inputs.update(inspect.signature(model.forward).parameters)
    return name in _model_inputs


_model_inputs: set[str] = set()


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
