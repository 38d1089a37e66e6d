"""Drop-ins, with their originals' arguments, layouts and conventions.

An argument that changes the result is honoured, or raises `kiln.ArgumentError`. One that only tunes
the original's kernels is ignored.
"""

from torch.nn.attention.flex_attention import (
    AuxOutput,
    AuxRequest,
    BlockMask,
    FlexKernelOptions,
    and_masks,
    create_mask,
    noop_mask,
    or_masks,
)

from ._block_mask import create_block_mask
from ._flash.cache import flash_attn_with_kvcache, get_scheduler_metadata
from ._flash.dense import flash_attn_func, flash_attn_kvpacked_func, flash_attn_qkvpacked_func
from ._flash.varlen import (
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from ._flex import flex_attention
from ._sdpa import scaled_dot_product_attention
from ._switch import replace_sdpa

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "get_scheduler_metadata",
    "noop_mask",
    "or_masks",
    "replace_sdpa",
    "scaled_dot_product_attention",
]
