"""The functions for batches of equal lengths."""

from typing import Any

from torch import Tensor

from ..._errors import ArgumentError
from .attend import attend, check_options, heads_first, returned
from .options import Options, with_keywords


def unpacked(name: str, x: Tensor, outer: tuple[str, ...]) -> tuple[Tensor, ...]:
    """The tensors in `x`, which has one for each letter of its name."""
    if x.dim() != len(outer) + 3 or x.shape[-3] != len(name):
        raise ArgumentError(
            f"{name} must be [{', '.join(outer)}, {len(name)}, heads, dim], but its shape is "
            f"{list(x.shape)}"
        )
    return x.unbind(-3)  # type: ignore[no-any-return]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """Tensors are [batch, length, heads, dim], and masks align to the bottom right.

    `return_attn_probs` gives (out, lse, an empty tensor), and LSE is [batch, heads, q_len]. The
    `keywords` are FlashAttention-3's, which docs/reference/compat.md lists.
    """
    pairs = softmax_scale, causal, window_size, softcap, alibi_slopes
    options = with_keywords(Options(*pairs, dropout_p, deterministic, return_attn_probs), keywords)
    q, k, v = heads_first("q", q), heads_first("k", k), heads_first("v", v)
    check_options(options, q, q.shape[0])
    return returned(*attend(q, k, v, None, options, is_packed=False), options)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_func, with `kv` as [batch, length, 2, heads, dim]."""
    k, v = unpacked("kv", kv, ("batch", "length"))
    return flash_attn_func(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes,
        deterministic, return_attn_probs, **keywords,
    )  # fmt: skip


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Any,
) -> Any:
    """flash_attn_func, with `qkv` as [batch, length, 3, heads, dim]."""
    q, k, v = unpacked("qkv", qkv, ("batch", "length"))
    return flash_attn_func(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes,
        deterministic, return_attn_probs, **keywords,
    )  # fmt: skip
