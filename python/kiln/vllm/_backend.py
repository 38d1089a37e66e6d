"""What vLLM asks of a back end before it builds a model."""

from typing import Any

import torch
from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend
from vllm.v1.attention.backend import AttentionBackend, MultipleOf

from ._latent import KilnLatentBuilder, KilnLatentImpl
from ._layers import FP8_CACHES, KilnImpl
from ._steps import KilnBuilder

_LARGEST_HEAD = 512
_16_BIT_CACHES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
# For each of vLLM 0.26's layouts, the order in memory of [layers, blocks, heads, tokens, columns].
_ORDERS = {"NHD": (1, 0, 3, 2, 4), "HND": (1, 2, 0, 3, 4)}


def _yes(*_: object) -> bool:
    return True


class _Backend(AttentionBackend):
    supported_kv_cache_dtypes = ("auto", *_16_BIT_CACHES, *FP8_CACHES)
    supports_batch_invariance = staticmethod(_yes)

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[MultipleOf]:
        return [MultipleOf(16)]  # Other sizes work, but slowly, and vLLM would choose the least.

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str, *_: object
    ) -> str | None:
        if kv_cache_dtype in FP8_CACHES and head_size % 16:
            return "an FP8 cache needs a head size of a multiple of 16"
        if _16_BIT_CACHES.get(kv_cache_dtype, dtype) != dtype:
            return f"a cache in {kv_cache_dtype} needs a model in that dtype"
        return None


class KilnLatentBackend(_Backend, MLACommonBackend):
    @staticmethod
    def get_impl_cls() -> type[KilnLatentImpl]:
        return KilnLatentImpl

    @staticmethod
    def get_builder_cls() -> type[KilnLatentBuilder]:
        return KilnLatentBuilder


class KilnBackend(_Backend):
    forward_includes_kv_cache_update = False

    supports_alibi_sqrt = supports_attn_type = supports_non_causal = staticmethod(_yes)
    supports_per_head_quant_scales = supports_sink = supports_sliding_window = staticmethod(_yes)

    @staticmethod
    def get_impl_cls() -> type[KilnImpl]:
        return KilnImpl

    @staticmethod
    def get_builder_cls() -> type[KilnBuilder]:
        return KilnBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size % 8 == 0 and head_size <= _LARGEST_HEAD

    # Only vLLM 0.26 asks these two. It gets FLASH_ATTN's answers, which its connectors expect.

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "",
    ) -> tuple[int, ...]:
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @staticmethod
    def get_kv_cache_stride_order(include_num_layers_dimension: bool = False) -> tuple[int, ...]:
        from vllm.v1.attention.backends.utils import get_kv_cache_layout

        order = _ORDERS[get_kv_cache_layout()]
        return order if include_num_layers_dimension else tuple(dim - 1 for dim in order if dim)
