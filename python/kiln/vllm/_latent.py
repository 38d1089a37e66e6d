"""Latent attention. A request with few new tokens reads the cache in place, as one head that all
its heads share. vLLM calls that a decode, and gives the other requests to its prefill back end."""

from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

from ._layers import FP8_CACHES, Attentions
from ._prefill import KilnPrefill
from ._steps import Batch, begin_step, empty_steps
from ._tensors import elements_of, named_scales, packed
from ._variants import Kind


class KilnLatentImpl(MLACommonImpl):
    supports_dcp = supports_pcp = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.supports_quant_query_input = False
        self.attentions = Attentions(
            Kind(call=(self.num_heads, self.head_size, self.scale, self.kv_cache_dtype))
        )
        chosen = get_current_vllm_config().attention_config
        if chosen.mla_prefill_backend is None:  # The layer reads this next.
            chosen.mla_prefill_backend = MLAPrefillBackendEnum.CUSTOM

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, None]:
        whole = torch.cat(q, 2) if isinstance(q, tuple) else q
        return self.attend(layer, whole, cache, attn_metadata.decode), None

    def attend(self, layer: Any, q: Tensor, cache: Tensor, batch: Batch) -> Tensor:
        """The cache is [blocks, tokens, dim], and its first columns are also the values."""
        out, k = q.new_empty(*q.shape[:2], self.kv_lora_rank), elements_of(cache).unsqueeze(1)
        scales = [layer._k_scale] * 2 if self.kv_cache_dtype in FP8_CACHES else []
        batch.calls.attend(
            layer.layer_name, self.attentions.of(layer), self.scale,
            q=packed(q), k=k, v=k[..., : self.kv_lora_rank], out=packed(out),
            q_offsets=batch.query_start_loc, k_lengths=batch.seq_lens, page_table=batch.block_table,
            **named_scales(*scales),
        )  # fmt: skip
        return out


class KilnLatentBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    # At DeepSeek's dims, expanding a key takes as many products as it then saves 170 queries.
    reorder_batch_threshold = 128

    def __init__(
        self,
        kv_cache_spec: Any,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = [vllm_config.compilation_config.static_forward_context[n] for n in layer_names]
        most_tokens = vllm_config.scheduler_config.max_num_batched_tokens
        if any(layer.impl.attentions.need_whole_requests(layer) for layer in layers):
            self.reorder_batch_threshold = most_tokens
        kinds = {layer.impl.attentions.of(layer): layer for layer in layers}
        self._compile(list(kinds.values()), has_prefills=self.reorder_batch_threshold < most_tokens)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Any:
        begin_step(self, common_attn_metadata)
        step = super().build(common_prefix_len, common_attn_metadata, fast_build)
        context = step.prefill and step.prefill.chunked_context
        if hasattr(context, "prefill_tokens_with_context"):
            # vLLM 0.26 merges only the first prompts with their contexts, as if those that have
            # one came first. Its second model runner sorts them by length.
            context.prefill_tokens_with_context = None
        return step

    def _build_decode(
        self,
        *,
        query_start_loc_device: Tensor,
        seq_lens_device: Tensor,
        block_table_tensor: Tensor,
        **_: object,
    ) -> Batch:
        return Batch(query_start_loc_device, seq_lens_device, block_table_tensor)

    @torch.inference_mode()
    def _compile(self, layers: list[Any], has_prefills: bool) -> None:
        spec, dtype = self.kv_cache_spec, self.model_config.dtype
        for step in empty_steps(self):
            tokens, offsets = step.num_actual_tokens, step.query_start_loc
            cache = offsets.new_zeros(2, spec.block_size, spec.head_size, dtype=spec.dtype)
            for layer in layers:
                q = offsets.new_zeros(tokens, layer.num_heads, spec.head_size, dtype=dtype)
                layer.impl.attend(layer, q, cache, step)
            if has_prefills and isinstance(self._prefill_backend, KilnPrefill):
                self._prefill_backend.compile(tokens, offsets)
