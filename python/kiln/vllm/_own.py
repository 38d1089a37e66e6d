"""The user's own mask and score functions, which vLLM's `additional_config` names."""

import inspect
import pkgutil
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.attention import ChunkedLocalAttention, StaticSinkAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import AttentionType

from .._errors import ArgumentError
from .._tracing import Function

_PLACE = "additional_config['kiln']"
_PARAMETERS = {"mask": ("b", "h", "q_idx", "kv_idx"), "score": ("s", "b", "h", "q_idx", "kv_idx")}


@dataclass(frozen=True)
class OwnFunctions:
    mask: Function | None
    score: Function | None
    layers: list[int] | None
    rank: int  # Among those that divide the heads.

    @classmethod
    def of(cls, config: Any) -> "OwnFunctions":
        extra = config.additional_config
        given = extra.get("kiln", {}) if isinstance(extra, dict) else {}
        if not isinstance(given, dict) or given.keys() - {*_PARAMETERS, "layers"}:
            raise ArgumentError(
                f"{_PLACE} must be a dict with any of 'mask', 'score' and 'layers', not {given!r}"
            )
        layers, count = given.get("layers"), config.model_config.get_total_num_hidden_layers()
        if layers is not None and not (
            isinstance(layers, list | tuple) and all(index in range(count) for index in layers)
        ):
            raise ArgumentError(
                f"{_PLACE}['layers'] must list numbers from 0 to {count - 1}, not {layers!r}"
            )
        is_divided = config.parallel_config.tensor_parallel_size > 1
        return cls(
            _load("mask", given.get("mask")),
            _load("score", given.get("score")),
            None if layers is None else list(layers),
            get_tensor_model_parallel_rank() if is_divided else 0,
        )

    def for_layer(self, layer: Any) -> dict[str, Any]:
        """The fields of the layer's Kind that these functions decide."""
        is_cross = getattr(layer, "attn_type", None) == AttentionType.ENCODER_DECODER
        if not (self.mask or self.score) or is_cross:
            return {}
        if self.layers is not None:
            from vllm.model_executor.models.utils import extract_layer_index

            if extract_layer_index(layer.layer_name) not in self.layers:
                return {}
        if isinstance(layer, ChunkedLocalAttention | StaticSinkAttention):
            raise ArgumentError(
                f"vLLM renumbers the tokens of {layer.layer_name}, a {type(layer).__name__}, so it "
                f"cannot take your functions; list the other layers in {_PLACE}['layers']"
            )
        first_head = self.rank * layer.num_heads
        return {"own_mask": self.mask, "own_score": self.score, "first_head": first_head}


def _load(role: str, name: object) -> Function | None:
    if name is None:
        return None
    place, parameters = f"{_PLACE}['{role}']", _PARAMETERS[role]
    if not isinstance(name, str):
        raise ArgumentError(
            f"{place} must be a name that workers can import, such as 'module:{role}', not {name!r}"
        )
    try:
        # vLLM has made the model's dtype the default, which would round the module's tensors.
        with set_default_torch_dtype(torch.float32):
            function: Function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ArgumentError(f"{place} is {name!r}, which cannot be imported: {error}") from error
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        usage = f"{role}({', '.join(parameters)})"
        raise ArgumentError(f"{place} cannot be called as {usage}: {error}") from error
    return function
