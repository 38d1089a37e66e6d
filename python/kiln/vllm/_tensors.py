"""vLLM's tensors as Kiln takes them. Microseconds count here."""

from typing import Any

import torch
from torch import Tensor

from .._layout import E4M3


def packed(x: Tensor) -> Tensor:
    """[tokens, heads, dim] as [1, heads, tokens, dim]."""
    (tokens, heads, dim), (token_stride, head_stride, stride) = x.shape, x.stride()
    return x.as_strided((1, heads, tokens, dim), (0, head_stride, token_stride, stride))


def elements_of(cache: Tensor) -> Tensor:
    """An FP8 cache comes as bytes."""
    return cache.view(E4M3) if cache.dtype == torch.uint8 else cache


def keys_and_values(cache: Tensor, dim: int) -> Any:
    """A cache's rows hold a key of `dim` and then a value."""
    return elements_of(cache).tensor_split((dim,), 3)


def named_scales(*scales: Tensor) -> dict[str, Tensor]:
    """Those of an FP8 cache's keys and values, if there are any."""
    names = "k_scales", "v_scales"
    return {name: x.view(1, -1, 1) for name, x in zip(names, scales, strict=False)}
