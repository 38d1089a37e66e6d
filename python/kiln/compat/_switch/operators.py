"""What runs in place of PyTorch's kernels. Each first decides, with no effect, whether Kiln takes
the call. An error after that is the program's own, and is not caught."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.functional import linear

from ..._dispatch import autocast
from ..._operators import is_in_forward_mode, is_transforming, needs_gradient
from ..._sequences import Sequences
from .. import _sdpa
from .._tables import unexpanded
from . import compiling, state

DEVICE_TYPES = {"cuda"}  # Tests add "cpu", so that the emulator stands in for a GPU.
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LARGEST_DIMS, _LARGEST_DIMS_WITH_GRADIENT = (576, 512), (512, 512)

Work = Callable[[], Any]


@functools.cache
def _has_target(device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)


def _is_ordinary(x: Tensor, device: torch.device) -> bool:
    """A subclass such as DTensor has rules for PyTorch's operators, but none for Kiln's."""
    return x.device == device and (
        type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
        or isinstance(x, (FakeTensor, FunctionalTensor))
    )


def _can_run(inputs: tuple[Tensor, ...], mask: Tensor | None) -> bool:
    device, dtype = inputs[0].device, inputs[0].dtype
    return (
        device.type in DEVICE_TYPES
        and dtype in _DTYPES
        and all(x.dtype == dtype and _is_ordinary(x, device) for x in inputs)
        and (mask is None or (_is_ordinary(mask, device) and not mask.is_nested))
        and not is_transforming()
        and not is_in_forward_mode()
        and _has_target(device)
    )


def _fits(call: _sdpa.Folded) -> bool:
    q, k, v = call[:3]
    is_learned = needs_gradient(q, k, v, call.table)
    most, most_of_v = _LARGEST_DIMS_WITH_GRADIENT if is_learned else _LARGEST_DIMS
    return (
        0 < q.shape[3] == k.shape[3] <= most
        and 0 < v.shape[3] <= most_of_v
        and k.shape[2] == v.shape[2]
        and k.shape[1] > 0
        and q.shape[1] % k.shape[1] == 0
        and 0 <= call.dropout_p <= 1
        and (call.scale is None or math.isfinite(call.scale))
    )


def _folded(*arguments: Any, **keywords: Any) -> Work | None:
    try:
        call = _sdpa.fold(*arguments, **keywords)
    except RuntimeError:  # Kiln's refusal, or shapes that do not broadcast.
        return None
    return functools.partial(_sdpa.attend, call) if _fits(call) else None


def sdpa(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *rest: Any, **keywords: Any
) -> Work | None:
    if not _can_run((query, key, value), attn_mask):
        return None
    return _folded(query, key, value, attn_mask, *rest, **keywords)


def causal_bias(
    query: Tensor, key: Tensor, value: Tensor, *rest: Any, **keywords: Any
) -> Work | None:
    """SDPA with a CausalBias, which calls PyTorch's kernels by their own names."""
    inputs = autocast(query), autocast(key), autocast(value)
    return _folded(*inputs, *rest, **keywords) if _can_run(inputs, None) else None


def _visible(hidden: Tensor, mask_type: int | None) -> Tensor:
    """The fast path's mask as SDPA's. Its type 1 is [batch, keys]."""
    visible = unexpanded(hidden) == 0
    return visible[:, None, None] if mask_type == 1 and visible.dim() == 2 else visible


def fused_multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Work | None:
    """The fast path of nn.MultiheadAttention and nn.TransformerEncoderLayer. Both take it only for
    self-attention, and nn.TransformerEncoder turns a padded batch into a nested tensor for it."""
    if (
        need_weights
        or not (query is key is value)
        or not _can_run((query, qkv_weight, qkv_bias, proj_weight, proj_bias), mask)
        or query.dim() != 3
        or embed_dim // num_head > min(_LARGEST_DIMS)
        or (query.is_nested and mask is not None)
    ):
        return None

    def heads_of(x: Tensor) -> Any:
        return (
            linear(x, qkv_weight, qkv_bias).unflatten(2, (3, num_head, -1)).permute(2, 0, 3, 1, 4)
        )

    def projected(out: Tensor) -> Tensor:
        return linear(out.transpose(1, 2).flatten(2), proj_weight, proj_bias)

    def dense() -> Any:
        q, k, v = heads_of(query)
        visible = None if mask is None else _visible(mask, mask_type)
        return projected(_sdpa.scaled_dot_product_attention(q, k, v, visible)), None

    def nested() -> Any:
        parts = query.unbind()
        tokens, lengths = torch.cat(parts)[None], [len(part) for part in parts]
        offsets = tokens.new_tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
        out = projected(_sdpa.FULL(*heads_of(tokens), sequences=Sequences(offsets, offsets)))
        return torch.nested.as_nested_tensor(list(out[0].split(lengths))), None

    return nested if query.is_nested else dense


def switched(
    decide: Callable[..., Work | None],
    original: Callable[..., Any],
    *arguments: Any,
    **keywords: Any,
) -> Any:
    """Runs the call on Kiln if the switch is on and `decide` gives the work, and counts it."""
    thread = state.thread
    if thread.is_in_original or not state.is_on() or compiling.is_unguarded():
        return original(*arguments, **keywords)
    work = decide(*arguments, **keywords)
    state.count(on_kiln=work is not None)
    if work is not None:
        # A subclass may have turned __torch_function__ off, and masks are traced through it.
        with torch._C._EnableTorchFunction():
            return work()
    thread.is_in_original = True
    try:
        return original(*arguments, **keywords)
    finally:
        thread.is_in_original = False
