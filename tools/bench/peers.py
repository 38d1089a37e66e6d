"""The kernels that Kiln is compared with. Each is imported when called, so any may be absent."""

import functools
from importlib import import_module

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cell import swap

fa3_module = functools.partial(import_module, "flash_attn_interface")
fa4_module = functools.partial(import_module, "flash_attn.cute")
fa3_in_vllm = functools.partial(import_module, "vllm.vllm_flash_attn")
fla = functools.partial(import_module, "fla.ops.gated_delta_rule")
flashmla = functools.partial(import_module, "vllm.third_party.flashmla.flash_mla_interface")


def sdpa(backend: SDPBackend, *qkv: Tensor, **options: object) -> Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(*qkv, **options)


cudnn = functools.partial(sdpa, SDPBackend.CUDNN_ATTENTION)
efficient = functools.partial(sdpa, SDPBackend.EFFICIENT_ATTENTION)
fa2 = functools.partial(sdpa, SDPBackend.FLASH_ATTENTION)


def without_lse(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def fa3(*qkv: Tensor, **options: object) -> Tensor:
    return swap(fa3_module().flash_attn_func(*map(swap, qkv), **options))


def fa4(*qkv: Tensor, **options: object) -> Tensor:
    return swap(without_lse(fa4_module().flash_attn_func(*map(swap, qkv), **options)))
