"""vLLM's tensors as Kiln takes them. Microseconds count here."""

from typing import Any

import torch
from torch import Tensor

from .._c_api import kiln_append_call, kiln_tensor
from .._call import fill, stream_of
from .._layout import E4M3
from .._library import check, lib

_MOST_CALLS = 64  # Steps bring any number of tokens.
_calls: dict[object, tuple[kiln_append_call, list[kiln_tensor]]] = {}


def packed(x: Tensor) -> Tensor:
    """[tokens, heads, dim] as [1, heads, tokens, dim]."""
    (tokens, heads, dim), (token_stride, head_stride, stride) = x.shape, x.stride()
    return x.as_strided((1, heads, tokens, dim), (0, head_stride, token_stride, stride))


def keys_and_values(cache: Tensor, dim: int) -> Any:
    """A cache's rows hold a key of `dim` and then a value. An FP8 cache comes as bytes."""
    return (cache.view(E4M3) if cache.dtype == torch.uint8 else cache).tensor_split((dim,), 3)


def per_head(scale: Tensor) -> Tensor:
    return scale.view(1, -1, 1)


def write_slots(
    key: Tensor, value: Tensor, cache: Tensor, slots: Tensor, scales: tuple[Tensor, ...]
) -> None:
    """`kiln.append`, but a call is described once for all the layers whose tensors are alike."""
    sources = key, value, slots, *scales, cache
    layout = key.device, *[(x.shape, x.stride(), x.dtype) for x in sources]
    # A call is out of the dictionary while it is in use, so no other thread can change it.
    kept = _calls.pop(layout, None)
    call, tensors = kept or _describe(key, value, cache, slots, scales)
    for tensor, x in zip(tensors, sources):  # noqa: B905
        tensor.data = x.data_ptr()
    tensors[-1].data = cache.data_ptr() + key.shape[2] * cache.element_size()
    call.stream = stream_of(key.get_device())
    check(lib.kiln_append(call))
    _calls[layout] = call, tensors


def _describe(
    key: Tensor, value: Tensor, cache: Tensor, slots: Tensor, scales: tuple[Tensor, ...]
) -> tuple[kiln_append_call, list[kiln_tensor]]:
    if len(_calls) >= _MOST_CALLS:
        _calls.clear()
    count, call = min(len(key), len(slots)), kiln_append_call()  # vLLM may pad either.
    tensors = {"new_k": packed(key[:count]), "new_v": packed(value[:count]), "slots": slots[:count]}
    tensors |= zip(("k_scales", "v_scales"), map(per_head, scales), strict=False)
    tensors |= zip(("k", "v"), keys_and_values(cache, key.shape[2]), strict=True)
    return call, list(fill(call, tensors).values())
