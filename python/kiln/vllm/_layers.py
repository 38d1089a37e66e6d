"""One attention layer of a model. Outside a full CUDA graph, this runs for each in every step."""

from dataclasses import replace
from typing import Any

from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.v1.attention.backend import AttentionImpl, AttentionType

from .._attention import Attention
from .._errors import ArgumentError
from .._layout import readable
from ._calls import write_slots
from ._own import OwnFunctions
from ._steps import Step
from ._tensors import keys_and_values, named_scales, packed
from ._variants import Kind, attention_of, slopes_of

FP8_CACHES = "fp8", "fp8_e4m3"


def _refuse_unserved(config: Any) -> None:
    """Not every vLLM asks a back end about these."""
    unserved = {
        "decode context parallelism": config.parallel_config.decode_context_parallel_size > 1,
        "reference sliding windows": config.model_config.rswa_window is not None,
        "diffusion language models": config.model_config.is_diffusion,
    }
    for feature, is_used in unserved.items():
        if is_used:
            raise ArgumentError(f"Kiln does not serve {feature}; choose another attention back end")


class Attentions:
    """A layer's kind, with what the engine's settings add to it."""

    def __init__(self, kind: Kind) -> None:
        config = get_current_vllm_config()
        _refuse_unserved(config)
        self._own = OwnFunctions.of(config)
        may_hold_tensors = kind.slopes is not None or self._own.mask or self._own.score
        if may_hold_tensors and config.model_config.enable_sleep_mode:
            raise ArgumentError(
                "vLLM's sleep mode may discard ALiBi's slopes and the tensors of your functions, "
                "and would not restore them; turn enable_sleep_mode off"
            )
        self._kind = replace(kind, batch_invariant=envs.VLLM_BATCH_INVARIANT)
        self._found: dict[bool, Attention] = {}

    def of(self, layer: Any, causal: bool = True) -> Attention:
        """Layers of one kind get the same object."""
        if causal not in self._found:
            own = self._own.for_layer(layer)
            self._found[causal] = attention_of(replace(self._kind, causal=causal, **own))
        return self._found[causal]

    def need_whole_requests(self, layer: Any) -> bool:
        """Whether results would change if a request's keys came in several calls."""
        return self._kind.batch_invariant or bool(self._own.for_layer(layer))


class KilnImpl(AttentionImpl):
    supports_dcp = False

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        use_alibi_sqrt: bool = False,
    ) -> None:
        config = get_current_vllm_config()
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype, self.sinks = float(scale), kv_cache_dtype, sinks
        self.has_cache = attn_type not in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        self.may_look_ahead = config.attention_config.use_non_causal
        self._layers = config.compilation_config.static_forward_context
        kind = Kind(
            call=(num_heads, num_kv_heads, head_size, self.scale, kv_cache_dtype, sinks is None),
            window=sliding_window,
            soft_cap=float(logits_soft_cap or 0),
            slopes=slopes_of(alibi_slopes),
            takes_root=use_alibi_sqrt,
        )
        self.attentions = Attentions(kind)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.has_cache:
            write_slots(key, value, kv_cache, slot_mapping, self._scales(layer))

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Step | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        """The rows that pad a batch belong to no sequence, and so get zeros."""
        if output_scale is not None or output_block_scale is not None:
            raise ArgumentError("Kiln does not quantize its output; turn fuse_attn_quant off")
        step = attn_metadata
        if step is None:  # vLLM is measuring the model's memory.
            return output.zero_()
        if self.has_cache:
            k, v = keys_and_values(kv_cache, self.head_size)
            others = {"k_lengths": step.seq_lens, "page_table": step.block_table}
            others |= named_scales(*self._scales(layer))
        else:
            k, v = readable(packed(key)), readable(packed(value))
            others = {"k_offsets": step.query_start_loc}
        if self.sinks is not None:
            others["sinks"] = self.sinks.float()
        step.calls.attend(
            layer.layer_name, self.attentions.of(layer, step.causal), self.scale,
            q=readable(packed(query)), k=k, v=v, out=packed(output), q_offsets=step.query_start_loc,
            **others,
        )  # fmt: skip
        return output

    def _scales(self, layer: Any) -> tuple[Tensor, ...]:
        """Those of an FP8 cache's keys and values, from the layer that writes it."""
        if self.kv_cache_dtype not in FP8_CACHES:
            return ()
        writer = self._layers.get(layer.kv_sharing_target_layer_name, layer)
        return writer._k_scale, writer._v_scale
