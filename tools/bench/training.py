"""Cells of one forward and backward with no custom mask: a grid, and the shapes of real models."""

from functools import partial

import torch
from torch import Tensor

import kiln.compat
import masks
import peers
from cell import Cell, Cells, Function, Setup, Side, skewed, swap
from reference import exact, sample_rows


def dense(
    batch: int,
    heads: int,
    length: int,
    dim: int,
    setup: Setup,
    *,
    causal: bool = False,
    kv_heads: int = 0,
    kv_len: int = 0,
    v_dim: int = 0,
    window: int = 0,
    deterministic: bool = False,
) -> Cell:
    keys = batch, kv_heads or heads, kv_len or length
    shapes = (batch, heads, length, dim), (*keys, dim), (*keys, v_dim or dim)
    q, k, v = qkv = [setup.heads(*shape).requires_grad_() for shape in shapes]
    mask = masks.window(window) if window else masks.causal if causal else None
    attend = setup.attention(mask)
    reach = {"window_size": (window - 1, 0)} if window else {}

    sides: dict[str, Side] = {"kiln": lambda: attend(q, k, v)}
    if not window:
        sides["cudnn"] = partial(peers.cudnn, *qkv, is_causal=causal, enable_gqa=bool(kv_heads))
        sides["fa2"] = partial(peers.fa2, *qkv, is_causal=causal, enable_gqa=bool(kv_heads))
    if not v_dim:
        sides["fa3"] = partial(peers.fa3, *qkv, causal=causal, pack_gqa=False, **reach)
    sides["fa4"] = partial(peers.fa4, *qkv, causal=causal, **reach)
    if deterministic:
        sides = {"kiln": partial(setup.attention(mask, None, True), *qkv), "default": sides["kiln"]}
    pairs = length * (window or (kv_len or length) / (2 if causal else 1))
    flops = 2 * batch * heads * pairs * (dim + (v_dim or dim))
    return Cell(sides, lambda: exact(q, k, v, mask), sample_rows(q), qkv, work={"flops": flops})


def packed(setup: Setup) -> Cell:
    """Short causal documents, through the drop-in for FlashAttention."""
    lengths, dim = setup.lengths(skewed(160, 200, 4096, 1), 24), setup.size(128, 64)
    heads = [setup.size(n, 2) for n in (32, 8, 8)]
    qkv = [setup.randn(sum(lengths), n, dim).requires_grad_() for n in heads]
    offsets, longest = setup.offsets(lengths), max(lengths)
    packing = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    packing |= {"max_seqlen_q": longest, "max_seqlen_k": longest}

    def call(function: Function, **options: object) -> Tensor:
        return swap(peers.without_lse(function(*qkv, **packing, causal=True, **options))[None])

    q, k, v = (swap(x[None]) for x in qkv)
    sides: dict[str, Side] = {
        "kiln": lambda: call(kiln.compat.flash_attn_varlen_func),
        "fa3": lambda: call(peers.fa3_module().flash_attn_varlen_func, pack_gqa=False),
        "fa4": lambda: call(peers.fa4_module().flash_attn_varlen_func),
    }
    mask, flops = masks.documents(setup, lengths), 2 * heads[0] * dim * sum(n * n for n in lengths)
    return Cell(sides, lambda: exact(q, k, v, mask), sample_rows(q), qkv, work={"flops": flops})


def sdpa_sides(qkv: list[Tensor], **options: Tensor) -> dict[str, Side]:
    ours = kiln.compat.scaled_dot_product_attention
    functions: dict[str, Function] = {"kiln": ours, "cudnn": peers.cudnn}
    functions["efficient"] = peers.efficient
    return {name: partial(function, *qkv, **options) for name, function in functions.items()}


def learned_bias(batch: int, heads: int, length: int, dim: int, setup: Setup) -> Cell:
    q, k, v = qkv = [setup.heads(batch, heads, length, dim).requires_grad_() for _ in "qkv"]
    bias, rows = setup.randn(1, *q.shape[1:3], k.shape[2]).requires_grad_(), sample_rows(q)
    reference = partial(exact, q, k, v, score=lambda s, *_: s + bias.float()[:, :, rows])
    return Cell(sdpa_sides(qkv, attn_mask=bias), reference, rows, [*qkv, bias])


def padded_mask(setup: Setup) -> Cell:
    """A causal mask over padded sequences, given as a tensor."""
    q, k, v = qkv = [setup.heads(4, 32, 4096, 128).requires_grad_() for _ in "qkv"]
    batch, _, length, _ = q.shape
    index, rows = torch.arange(length, device=setup.device), sample_rows(q)
    lengths = torch.linspace(length / 2, length, batch, device=setup.device)
    visible = (index <= index[:, None]) & (index < lengths[:, None, None, None])
    reference = partial(exact, q, k, v, lambda *_: visible[:, :, rows])
    return Cell(sdpa_sides(qkv, attn_mask=visible), reference, rows, qkv)


def unusual(shape: tuple[int, int, int, int], dtype: torch.dtype, setup: Setup) -> Cell:
    """Inputs that only the memory-efficient kernel takes in both directions."""
    q, k, v = qkv = [setup.heads(*shape).to(dtype).requires_grad_() for _ in "qkv"]
    sides: dict[str, Side] = {
        "kiln": partial(setup.attention(masks.causal), *qkv),
        "efficient": partial(peers.efficient, *qkv, is_causal=True),
    }
    work = {"flops": 2.0 * q.numel() * k.shape[2]}
    return Cell(sides, lambda: exact(q, k, v, masks.causal), sample_rows(q), qkv, work=work)


def top_keys(setup: Setup) -> Cell:
    """Latent attention in which each query has its own list of keys, as in DeepSeek-V3.2."""
    queries, keys, top = setup.size(4096, 2), setup.size(32768, 48), setup.size(2048, 16)
    q = swap(setup.randn(1, queries, setup.size(128, 2), 576)).requires_grad_()
    cache = swap(setup.randn(1, keys, 1, 576)).requires_grad_()
    lists = torch.rand(queries, keys, device=setup.device).topk(top).indices
    indices, rows, attend = setup.ints(lists), sample_rows(q), setup.attention(None)
    listed = lists.new_zeros(len(rows), keys, dtype=torch.bool).scatter_(1, lists[rows], True)

    def flashmla() -> Tensor:
        """It has no backward."""
        inputs = swap(q.detach())[0], swap(cache.detach())[0], indices[:, None]
        return swap(peers.flashmla().flash_mla_sparse_fwd(*inputs, 576**-0.5)[0][None])

    sides: dict[str, Side] = {
        "kiln": lambda: attend(q, cache, cache[..., :512], indices=indices[None, None]),
        "flashmla": flashmla,
    }

    def reference() -> Tensor:
        return exact(q, cache, cache[..., :512], lambda *_: listed)

    flops = 2.0 * q.shape[1] * queries * top * (576 + 512)
    return Cell(sides, reference, rows, [q, cache], work={"flops": flops})


CELLS: Cells = {
    f"dense/d{dim}-{mask}-{length}": partial(
        dense, 32768 // length, 2048 // dim, length, dim, causal=mask == "causal"
    )
    for dim in (64, 128, 256)
    for mask in ("causal", "full")
    for length in (1024, 4096, 16384)
}
CELLS |= {
    "models/vit-197": partial(dense, 256, 12, 197, 64),
    "models/siglip-729": partial(dense, 64, 16, 729, 72),
    "models/swin-49": partial(dense, 8192, 4, 49, 32),
    "models/cross-512": partial(dense, 1, 40, 32760, 128, kv_len=512),
    "models/one-kv-head": partial(dense, 1, 16, 8192, 128, causal=True, kv_heads=1),
    "models/window-128": partial(dense, 4, 64, 8192, 64, causal=True, kv_heads=8, window=128),
    "models/latent-prefill": partial(dense, 1, 64, 8192, 192, causal=True, v_dim=128),
    "models/gemma-256": partial(dense, 2, 16, 8192, 256, causal=True, kv_heads=2),
    "models/short-packed": packed,
    "models/pair-bias": partial(learned_bias, 384, 4, 384, 32),
    "models/padded-mask": padded_mask,
    "models/t5-bias": partial(learned_bias, 32, 16, 1024, 64),
}
# Each plain cell again, with a deterministic backward, beside Kiln's default one.
CELLS |= {
    f"deterministic/{name.partition('/')[2]}": partial(make, deterministic=True)
    for name, make in CELLS.items()
    if isinstance(make, partial) and make.func is dense
}
CELLS |= {
    f"short/d{dim}-{length}": partial(dense, 131072 // length, 1024 // dim, length, dim)
    for dim in (64, 128)
    for length in (49, 100, 200)
}
CELLS |= {
    "limits/dim-512": partial(unusual, (1, 32, 8192, 512), torch.bfloat16),
    "limits/top-keys": top_keys,
    "limits/float32": partial(unusual, (4, 16, 4096, 64), torch.float32),
}
