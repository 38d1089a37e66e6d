"""What the layers that share a page table are told of each step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention import PrefillPrefixLMAttention
from vllm.utils.math_utils import cdiv, round_up
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)

from .._library import check, lib
from ._calls import StepCalls

_MANY_TOKENS = 4096  # No longer prompt runs other kernels.
_TABLE_MULTIPLE = 128  # vLLM's page tables have room for a multiple of this many tokens.


@dataclass
class Batch:
    """The fields have FLASH_ATTN's names, since vLLM's drafters and models read some of them."""

    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    calls: StepCalls = field(default_factory=StepCalls, init=False)


@dataclass
class Step(Batch):
    slot_mapping: Tensor
    num_actual_tokens: int
    causal: bool


def begin_step(builder: Any, common: CommonAttentionMetadata, has_cache: bool = True) -> None:
    check(lib.kiln_poll())  # A replayed graph makes no call that would raise its faults.
    longest = builder.vllm_config.model_config.max_model_len
    if has_cache and max(common.max_seq_len, common.max_query_len) >= longest:
        # vLLM's made-up batches, and drafts past the model's length, can outrun the table.
        pages = common.block_table_tensor.shape[1]
        common.seq_lens.clamp_(max=pages * builder.kv_cache_spec.block_size)


def empty_steps(builder: Any, causal: bool = True) -> Iterator[Step]:
    """A step of empty sequences for each class of shapes, on which to compile the kernels."""
    config = builder.vllm_config
    limits, longest = config.scheduler_config, config.model_config.max_model_len
    pages = cdiv(round_up(longest, _TABLE_MULTIPLE), builder.kv_cache_spec.block_size)
    many = min(limits.max_num_batched_tokens, _MANY_TOKENS)
    for tokens, count in (many, 1), (limits.max_num_seqs, limits.max_num_seqs):
        offsets = torch.zeros(count + 1, dtype=torch.int32, device=builder.device)
        slots = offsets.new_full((tokens,), -1, dtype=torch.int64)
        yield Step(offsets, offsets[1:], offsets.new_zeros(count, pages), slots, tokens, causal)


class KilnBuilder(AttentionMetadataBuilder):
    # Launches depend on shapes alone, and read vLLM's own tensors, so a graph serves any lengths.
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: Any,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = [vllm_config.compilation_config.static_forward_context[n] for n in layer_names]
        self._has_cache = all(layer.impl.has_cache for layer in layers)
        kinds = {
            layer.impl.attentions.of(layer, causal): (layer, causal)
            for layer in layers
            for causal in self._directions(layer)
        }
        for layer, causal in kinds.values():
            self._compile(layer, causal)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Step:
        common = common_attn_metadata
        begin_step(self, common, self._has_cache)
        return Step(
            common.query_start_loc,
            common.seq_lens,
            common.block_table_tensor,
            common.slot_mapping,
            common.num_actual_tokens,
            common.causal,
        )

    def update_draft_decode_metadata(self, metadata: Step) -> None:
        metadata.calls.clear()

    def _directions(self, layer: Any) -> tuple[bool, ...]:
        """The values of `causal` that the layer's steps can have."""
        if layer.attn_type != AttentionType.DECODER or isinstance(layer, PrefillPrefixLMAttention):
            return (False,)
        return (True, False) if layer.impl.may_look_ahead else (True,)

    @torch.inference_mode()
    def _compile(self, layer: Any, causal: bool) -> None:
        spec, heads, kv_heads = self.kv_cache_spec, layer.num_heads, layer.num_kv_heads
        dim, v_dim = layer.head_size, layer.head_size_v

        def zeros(*shape: int, dtype: torch.dtype = layer.dtype) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        cache = zeros(2, kv_heads, spec.block_size, dim + v_dim, dtype=spec.dtype)
        for step in empty_steps(self, causal):
            query, output = (zeros(step.num_actual_tokens, heads, d) for d in (dim, v_dim))
            key, value = (zeros(step.num_actual_tokens, kv_heads, d) for d in (dim, v_dim))
            layer.impl.do_kv_cache_update(layer, key, value, cache, step.slot_mapping)
            layer.impl.forward(layer, query, key, value, cache, step, output)
