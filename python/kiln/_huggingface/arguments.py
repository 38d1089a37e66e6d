"""Which of the keywords that reach the attention function may be ignored.

transformers hands every keyword of a model's call down to each layer's attention. Dropping one
that changes the result would be silently wrong, so only those known not to are let through.
"""

from typing import Any

import torch

from .._errors import ArgumentError
from .sources import is_passing_by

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
        elif not is_passing_by(type(layer), name):
            raise ArgumentError(
                f"{type(layer).__name__} was given '{name}', which Kiln does not know and which "
                'may change the result; leave it out, or use attn_implementation="eager"'
            )
