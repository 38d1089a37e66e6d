"""Cells of inference: an engine's steps, decoding, FP8, and the host's time for a call."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import torch
from torch import Tensor

import kiln
import masks
import peers
from cell import E4M3, E4M3_LIMIT, Cell, Cells, Function, Setup, Side, skewed, swap
from reference import exact, sample_rows


def shuffled_pages(setup: Setup, keys: list[int], page: int, longest: int) -> tuple[Tensor, int]:
    """A page table sized for the model's longest sequence, and the number of pages in use."""
    counts = [math.ceil(n / page) for n in keys]
    table = torch.zeros(len(keys), setup.size(longest, 128) // page, dtype=torch.int32)
    for row, pages in zip(table, torch.randperm(sum(counts)).split(counts), strict=True):
        row[: len(pages)] = pages
    return table.to(setup.device), sum(counts)


def unpaged(pool: Tensor, table: Tensor, keys: list[int]) -> Iterator[Tensor]:
    """Each sequence's part of a pool of [pages, page size, heads, dim], as a batch of one."""
    pool = pool.float()
    for pages, length in zip(table, keys, strict=True):
        tokens = pool[pages[: math.ceil(length / pool.shape[1])]].flatten(0, 1)
        yield swap(tokens[None, :length])


def planned(
    attend: kiln.Attention, *qkv: Tensor, sequences: kiln.Sequences, **options: object
) -> Side:
    """An engine plans once a step, for all its layers. So no side's plan is timed."""
    plan = cache(partial(attend.plan, *qkv, sequences=sequences))
    call: Function = partial(attend, *qkv, sequences=sequences, **options)
    return lambda: call(plan=plan())


def step(
    queries: list[int],
    keys: list[int],
    setup: Setup,
    *,
    page: int = 16,
    longest: int = 131072,
    window: int = 0,
    dtype: torch.dtype = torch.bfloat16,
    variation: Callable[..., Cell] | None = None,
) -> Cell:
    """One layer's attention in one step of an engine that batches continuously."""
    queries, keys = setup.lengths(queries, 8), setup.lengths(keys, 40)
    heads, kv_heads, dim = setup.size(32, 2), setup.size(8, 1), setup.size(128, 64)
    table, pages = shuffled_pages(setup, keys, page, longest)
    k, v = (setup.randn(pages, page, kv_heads, dim).to(dtype) for _ in "kv")
    # FlashAttention-3 takes e4m3 queries with an e4m3 cache, so both sides get rounded ones.
    rounded_q = setup.randn(sum(queries), heads, dim).to(dtype)
    q, offsets, lengths = swap(rounded_q.bfloat16()[None]), setup.offsets(queries), setup.ints(keys)
    ones = torch.ones(len(keys), kv_heads, device=setup.device)
    is_e4m3 = dtype == E4M3

    mask = masks.window(window) if window else masks.causal
    sequences = kiln.Sequences(q_offsets=offsets, k_lengths=lengths, page_table=table)
    one = torch.ones(1, 1, 1, device=setup.device)
    scales = kiln.Scales(k=one, v=one) if is_e4m3 else None
    attend = setup.attention(masks.from_end(mask))
    qkv = q, swap(k), swap(v)
    ours = planned(attend, *qkv, sequences=sequences, scales=scales)

    reach = (window - 1, 0) if window else (-1, -1)
    descales = {f"{name}_descale": ones for name in "qkv" if is_e4m3}

    @cache
    def fa3_plan() -> Tensor:
        return peers.fa3_in_vllm().get_scheduler_metadata(
            len(keys), max(queries), max(keys), heads, kv_heads, dim, lengths, dtype,
            cu_seqlens_q=offsets, page_size=page, causal=True, window_size=reach,
        )  # fmt: skip

    def fa3() -> Tensor:
        out = peers.fa3_in_vllm().flash_attn_varlen_func(
            rounded_q, k, v, max_seqlen_q=max(queries), cu_seqlens_q=offsets,
            max_seqlen_k=max(keys), seqused_k=lengths, block_table=table, causal=True,
            window_size=list(reach), fa_version=3, scheduler_metadata=fa3_plan(), **descales,
        )  # fmt: skip
        return swap(out[None])

    parts = q.split(queries, 2)

    def reference() -> Tensor:
        caches = unpaged(k, table, keys), unpaged(v, table, keys)
        return torch.cat(list(map(partial(exact, mask=mask), parts, *caches)), 2)

    rows = torch.cat([offsets[index] + sample_rows(part) for index, part in enumerate(parts)])
    read = sum(min(n, (window or n) + m) for m, n in zip(queries, keys, strict=True))
    work = {"bytes": 2.0 * read * kv_heads * dim * k.element_size()}
    limit = E4M3_LIMIT if is_e4m3 else Cell.limit
    cell = Cell({"kiln": ours, "fa3-vllm": fa3}, reference, rows, (), "graph", limit, work)
    return variation(cell, qkv, sequences, masks.from_end(mask)) if variation else cell


def invariant(
    cell: Cell, qkv: tuple[Tensor, ...], sequences: kiln.Sequences, mask: Function
) -> Cell:
    """The same step with `batch_invariant`, beside Kiln without it."""
    ours = planned(kiln.Attention(mask, batch_invariant=True), *qkv, sequences=sequences)
    return replace(cell, sides={"kiln": ours, "default": cell.sides["kiln"]})


def plan_only(
    cell: Cell, qkv: tuple[Tensor, ...], sequences: kiln.Sequences, mask: Function
) -> Cell:
    """Renews the step's plan. It starts out stale, so a layer is right only if that has worked."""
    attend: Any = kiln.Attention(mask)
    assert sequences.k_lengths is not None
    stale = sequences._replace(k_lengths=sequences.k_lengths // 2)
    plan = attend.plan(*qkv, sequences=stale)

    def renew() -> Tensor:
        attend.plan(*qkv, sequences=sequences, out=plan)
        return torch.empty(0)

    layer = partial(attend, *qkv, sequences=sequences, plan=plan)
    return replace(cell, sides={"kiln": renew}, work={}, result=layer)


def in_pages(page: int, setup: Setup) -> Cell:
    """A causal prefill from shuffled pages, beside Kiln on the same tokens in one piece."""
    q = setup.heads(1, 32, 8192, 128)
    _, _, length, dim = q.shape
    table, pages = shuffled_pages(setup, [length], page, 2 * 8192)
    pools = [setup.randn(pages, page, setup.size(8, 1), dim) for _ in "kv"]
    k, v = (next(unpaged(pool, table, [length])).bfloat16() for pool in pools)
    sequences = kiln.Sequences(k_lengths=setup.ints([length]), page_table=table)
    attend: Function = setup.attention(masks.causal)
    sides: dict[str, Side] = {
        "kiln": partial(attend, q, *map(swap, pools), sequences=sequences),
        "unpaged": partial(attend, q, k, v),
    }
    work = {"flops": 2.0 * q.numel() * length}
    return Cell(sides, partial(exact, q, k, v, masks.causal), sample_rows(q), work=work)


def latent(heads: int, setup: Setup) -> Cell:
    """Decoding as DeepSeek does it: the values are the first 512 of the keys' 576 columns."""
    keys = setup.lengths(skewed(128, 3000, 32768, 8), 40)
    table, pages = shuffled_pages(setup, keys, 64, 32768)
    pool, lengths = setup.randn(pages, 64, 1, 576), setup.ints(keys)
    q, k = swap(setup.randn(len(keys), 1, setup.size(heads, 2), 576)), swap(pool)
    attend = setup.attention(masks.from_end(masks.causal))
    sequences = kiln.Sequences(k_lengths=lengths, page_table=table)
    plan = cache(lambda: peers.flashmla().get_mla_metadata()[0])

    def flashmla() -> Tensor:
        decode = peers.flashmla().flash_mla_with_kvcache
        return swap(decode(swap(q), pool, table, lengths, 512, plan(), None, causal=True)[0])

    def reference() -> Tensor:
        pairs = zip(q.split(1), unpaged(pool, table, keys), strict=True)
        return torch.cat([exact(query, own, own[..., :512]) for query, own in pairs])

    ours = planned(attend, q, k, k[..., :512], sequences=sequences)
    sides: dict[str, Side] = {"kiln": ours, "flashmla": flashmla}
    return Cell(sides, reference, sample_rows(q), clock="graph", work={"bytes": sum(keys) * 1152})


def decode(batch: int, length: int, setup: Setup) -> Cell:
    q = setup.heads(batch, 32, 1, 128)
    k, v = (setup.heads(batch, 8, length, 128) for _ in "kv")
    sides: dict[str, Side] = {
        "kiln": partial(setup.attention(None), q, k, v),
        "cudnn": partial(peers.cudnn, q, k, v, enable_gqa=True),
        "fa3": lambda: swap(peers.fa3_module().flash_attn_with_kvcache(*map(swap, (q, k, v)))),
    }
    work = {"bytes": 2.0 * k.nbytes}
    return Cell(sides, partial(exact, q, k, v), sample_rows(q), clock="graph", work=work)


def fp8(dim: int, causal: bool, setup: Setup) -> Cell:
    q, k, v = qkv = [setup.heads(2, 2048 // dim, 16384, dim).to(E4M3) for _ in "qkv"]
    batch, heads, length, _ = q.shape
    mask, offsets = masks.causal if causal else None, setup.offsets([length] * batch)
    descales = {f"{name}_descale": torch.ones(batch, heads, device=q.device) for name in "qkv"}

    def fa3_in_vllm() -> Tensor:
        out = peers.fa3_in_vllm().flash_attn_varlen_func(
            *(swap(x).flatten(0, 1) for x in qkv), max_seqlen_q=length, cu_seqlens_q=offsets,
            max_seqlen_k=length, cu_seqlens_k=offsets, causal=causal, fa_version=3, **descales,
        )  # fmt: skip
        return swap(out.unflatten(0, (batch, -1)))

    sides: dict[str, Side] = {
        "kiln": partial(setup.attention(mask), *qkv),
        "fa3": partial(peers.fa3, *qkv, causal=causal),
        "fa3-vllm": fa3_in_vllm,
    }
    work = {"flops": 4 * q.numel() * length / (2 if causal else 1)}
    return Cell(sides, partial(exact, q, k, v, mask), sample_rows(q), limit=E4M3_LIMIT, work=work)


def host_time(prepared: bool, setup: Setup, trains: bool = False) -> Cell:
    q, k, v = qkv = [setup.heads(1, 1, 128, 128).requires_grad_(trains) for _ in "qkv"]
    plain = partial(kiln.attention, mask=masks.causal)
    attend: Function = setup.attention(masks.causal) if prepared else plain
    sides: dict[str, Side] = {
        "kiln": partial(attend, *qkv),
        "sdpa": partial(torch.nn.functional.scaled_dot_product_attention, *qkv, is_causal=True),
    }
    reference = partial(exact, q, k, v, masks.causal)
    return Cell(sides, reference, sample_rows(q), qkv if trains else (), "host")


CELLS: Cells = {
    "serving/even": partial(step, [1] * 64, [4096] * 64),
    "serving/ragged": partial(step, [1] * 64, skewed(64, 1500, 65536, 4)),
    "serving/one-long": partial(step, [1] * 32, [100000] + [500] * 31),
    "serving/one-short": partial(step, [1], [1000]),
    "serving/mixed": partial(step, [2048] + [1] * 127, [6144, *skewed(127, 1500, 32768, 5)]),
    "serving/mixed-small": partial(step, [256] + [1] * 63, [2304, *skewed(63, 1500, 32768, 6)]),
    "serving/speculative": partial(step, [4] * 32, skewed(32, 3000, 65536, 7)),
    "serving/chunked-prefill": partial(step, [2048], [32768]),
    "serving/window": partial(step, [1] * 8, [60000] * 8, window=4096),
    "serving/pages-of-1": partial(step, [1] * 16, [8192] * 16, page=1, longest=16384),
    "serving/fp8-cache": partial(step, [1] * 64, [4096] * 64, dtype=E4M3),
    "serving/latent-128": partial(latent, 128),
    "serving/latent-16": partial(latent, 16),
    "decode/b1-kv32768": partial(decode, 1, 32768),
    "decode/b1-kv131072": partial(decode, 1, 131072),
    "decode/b16-kv8192": partial(decode, 16, 8192),
    "decode/b128-kv2048": partial(decode, 128, 2048),
    "fp8/d128-causal": partial(fp8, 128, True),
    "fp8/d128-full": partial(fp8, 128, False),
    "fp8/d256-causal": partial(fp8, 256, True),
    "fp8/d256-full": partial(fp8, 256, False),
    "host/prepared": partial(host_time, True),
    "host/plain": partial(host_time, False),
    "host/training": partial(host_time, True, trains=True),
}
CELLS |= {f"pages/{page}": partial(in_pages, page) for page in (1, 4, 16, 48, 256)}
CELLS |= {
    f"invariant/{name}": partial(cast(Any, CELLS[f"serving/{name}"]), variation=invariant)
    for name in ("ragged", "one-long", "mixed", "chunked-prefill")
}
CELLS |= {
    f"planning/{name}": partial(
        step,
        [512] + [1] * 255,
        [6144, *skewed(255, 1500, 32768, 9)],
        window=window,
        variation=plan_only,
    )
    for name, window in (("causal", 0), ("window", 1024))
}
