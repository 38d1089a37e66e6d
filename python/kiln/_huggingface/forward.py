"""The function for transformers' AttentionInterface."""

from typing import Any

import torch
from torch import Tensor

from .arguments import check_ignorable
from .selection import selection_of_blocks, selection_of_keys
from .sources import has_reliable_flags
from .variants import Extras, variant_for


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    kiln_token_counts: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    deterministic: bool | None = False,
    **others: Any,
) -> tuple[Tensor, None]:
    """`s_aux` is a sink for each head, and `sinks` one for each query: [batch, heads, q_len, 1]."""
    check_ignorable(module, others)
    selection = None if indices is None else selection_of_keys(indices)
    if block_indices is not None:
        selection = selection_of_blocks(
            module, block_indices, attention_mask, kiln_token_counts, key.shape[2]
        )
    # As with SDPA, the flag counts only where there is no mask, and one query sees all the keys.
    if attention_mask is not None or kiln_token_counts is not None or query.shape[2] == 1:
        is_causal = False
    elif is_causal is None:
        is_causal = getattr(module, "is_causal", False) and has_reliable_flags(type(module))
    extras = Extras(
        bool(is_causal), softcap, position_bias, selection, cu_seq_lens_q, cu_seq_lens_k,
        bool(deterministic),
    )  # fmt: skip
    attend = variant_for(attention_mask, extras, query, key)

    options = {"scale": scaling, "sinks": s_aux, "dropout_p": dropout}
    if sinks is None:
        out = attend(query, key, value, **options)
    else:
        out, lse = attend(query, key, value, return_lse=True, **options)
        sinks = sinks.view(-1, 1, 1) if sinks.dim() == 1 else sinks
        out = (out * torch.sigmoid(lse[..., None] - sinks)).to(out.dtype)
    return out.transpose(1, 2).contiguous(), None
