"""Cells with a mask or a score function, beside FlexAttention."""

import fcntl
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

import peers
from cell import Cell, Cells, Function, Setup, Side, skewed
from reference import exact, sample_rows

HEADS, LENGTH = 16, 16384

torch._dynamo.config.recompile_limit = 1000  # Each variant compiles flex_attention again.
torch._functorch.config.donated_buffer = False  # One forward's backward runs many times.


class Variant(NamedTuple):
    mask: Function
    score: Function | None = None
    fa4: dict[str, object] | None = None  # FlashAttention-4's own options for it, if it has any.


def causal(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def window(keys: int) -> Function:
    return lambda b, h, i, j: (j <= i) & (i - j < keys)


def from_end(mask: Function) -> Function:
    """The mask with its last query at the last key, as a cache needs."""
    return lambda b, h, i, j, q_pos: mask(b, h, q_pos, j)


def documents(setup: Setup, lengths: list[int]) -> Function:
    ids = setup.ints(torch.repeat_interleave(torch.tensor(lengths)))
    return lambda b, h, i, j: (j <= i) & (ids[i] == ids[j])


def near(query: Tensor, key: Tensor, extent: int, radius: int) -> Tensor:
    return (query.clamp(radius, extent - 1 - radius) - key).abs() <= radius


def image(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return near(i // 128, j // 128, 128, 6) & near(i % 128, j % 128, 128, 6)


def video(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    frames, rows = near(i // 1024, j // 1024, 16, 3), near(i // 32 % 32, j // 32 % 32, 32, 3)
    return frames & rows & near(i % 32, j % 32, 32, 3)


def dilated(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return ((i - j).abs() <= 2048) & ((i - j) % 4 == 0)


def block_diffusion(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """The noisy half sees its own block and the clean half's earlier blocks."""
    half = LENGTH // 2
    q_block, k_block, q_noisy, k_noisy = i % half // 16, j % half // 16, i < half, j < half
    return (
        (q_noisy & k_noisy & (q_block == k_block))
        | (q_noisy & ~k_noisy & (k_block < q_block))
        | (~q_noisy & ~k_noisy & (k_block <= q_block))
    )


def block_map(setup: Setup) -> Variant:
    count = LENGTH // 64
    kept = (torch.rand(count, count, device=setup.device) < 0.1).fill_diagonal_(True)
    return Variant(lambda b, h, i, j: kept[i // 64, j // 64])


def alibi(setup: Setup) -> Variant:
    slopes = torch.exp2(-8 * torch.arange(1, HEADS + 1, device=setup.device) / HEADS)
    return Variant(causal, lambda s, b, h, i, j: s + slopes[h] * (j - i))


def relative_bias(setup: Setup) -> Variant:
    table = torch.randn(HEADS, 257, device=setup.device)
    return Variant(causal, lambda s, b, h, i, j: s + table[h, (j - i).clamp(-128, 128) + 128])


def soft_cap(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return 50 * torch.tanh(s / 50)


def beside_flex(make: Callable[[Setup], Variant], setup: Setup) -> Cell:
    mask, score, fa4_options = make(setup)
    q, k, v = qkv = [setup.heads(2, HEADS, LENGTH, 128).requires_grad_() for _ in "qkv"]
    attend = setup.attention(mask, score)

    @functools.cache
    def block_mask() -> BlockMask:
        with open(__file__) as lock:  # Building one takes gigabytes, so the workers take turns.
            fcntl.flock(lock, fcntl.LOCK_EX)
            built = create_block_mask(mask, None, None, LENGTH, LENGTH)
            torch.cuda.empty_cache()
        return built

    @functools.cache
    def compiled() -> Function:
        flex = torch.compile(flex_attention, dynamic=False)
        return functools.partial(flex, score_mod=score, block_mask=block_mask())

    sides: dict[str, Side] = {
        "kiln": lambda: attend(q, k, v),
        "flex": lambda: compiled()(*qkv),
        "flex-fa4": lambda: compiled()(*qkv, kernel_options={"BACKEND": "FLASH"}),
    }
    if fa4_options is not None:
        sides["fa4"] = lambda: peers.fa4(*qkv, causal=True, **fa4_options)
    return Cell(sides, lambda: exact(q, k, v, mask, score), sample_rows(q), qkv)


DOCUMENTS = [3000, 517, 1200, 64, 4100, 900, 2048, 333, 1500, 2722]
VARIANTS: dict[str, Callable[[Setup], Variant]] = {
    "causal": lambda _: Variant(causal, fa4={}),
    "window1024": lambda _: Variant(window(1024), fa4={"window_size": (1023, 0)}),
    "prefix2048": lambda _: Variant(lambda b, h, i, j: (j <= i) | (j < 2048)),
    "documents": lambda setup: Variant(documents(setup, DOCUMENTS)),
    "short-documents": lambda setup: Variant(documents(setup, skewed(200, 120, 2048, 3))),
    "natten13": lambda _: Variant(image),
    "video-7x7x7": lambda _: Variant(video),
    "dilated": lambda _: Variant(dilated),
    "block-map-64": block_map,
    "block-diffusion": lambda _: Variant(block_diffusion),
    "alibi": alibi,
    "softcap": lambda _: Variant(causal, soft_cap, fa4={"softcap": 50.0}),
    "relbias": relative_bias,
}
CELLS: Cells = {
    f"masks/{name}": functools.partial(beside_flex, make) for name, make in VARIANTS.items()
}
