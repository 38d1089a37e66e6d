"""Continuous batching, for the versions of transformers that ask for "paged|kiln".

A step packs every request's new tokens into one row, and brings offsets in place of a mask.
"""

from typing import Any

from torch import Tensor

from .._errors import ArgumentError
from .._sequences import Sequences
from ..compat._flash.attend import prepared
from .arguments import check_ignorable

_FOR_THE_SAMPLER = ("logits_indices", "logits_processor_args")


def paged_attention_forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    cache: Any = None,
    read_index: Any = None,
    write_index: Any = None,
    cu_seq_lens_q: Any = None,
    cu_seq_lens_k: Any = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if cache is None:
        raise ArgumentError('"paged|kiln" is for generate_batch; use attn_implementation="kiln"')
    if attention_mask is not None or others.get("position_bias") is not None:
        raise ArgumentError(
            f"{type(module).__name__} makes a mask or a bias of its own, which Kiln cannot apply "
            'in continuous batching; use attn_implementation="paged|eager"'
        )
    check_ignorable(module, {name: x for name, x in others.items() if name not in _FOR_THE_SAMPLER})

    window = cache.sliding_windows[module.layer_idx]  # It is 1 where there is none.
    if isinstance(cu_seq_lens_k, dict):
        cu_seq_lens_k = cu_seq_lens_k["full_attention" if window == 1 else "sliding_attention"]
    gathered = cache.update(key, value, module.layer_idx, read_index, write_index)
    key, value = (x.transpose(0, 1)[None] for x in gathered)
    sequences = Sequences(q_offsets=cu_seq_lens_q.int(), k_offsets=cu_seq_lens_k.int())
    left = -1 if window == 1 else window - 1
    attend = prepared((left, 0, 0), softcap or 0.0, deterministic=False, splits=0)
    out = attend(
        query, key, value, scale=scaling, sinks=s_aux, dropout_p=dropout, sequences=sequences
    )
    return out.transpose(1, 2).contiguous(), None
