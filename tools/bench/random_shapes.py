"""Cells whose shapes are drawn at random, beside cuDNN, to find cliffs that a grid passes over."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import masks
import peers
from cell import Cell, Cells, Setup, Side
from reference import exact, sample_rows

COUNT = 200


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    dim: int
    causal: bool  # From the top left, as cuDNN has it.

    def name(self) -> str:
        return "b{}-h{}-kv{}-q{}-k{}-d{}-".format(*self) + ("causal" if self.causal else "full")

    def flops(self) -> float:
        diagonal = min(self.q_len, self.kv_len)
        causal_pairs = diagonal * diagonal / 2 + (self.q_len - diagonal) * self.kv_len
        pairs = causal_pairs if self.causal else self.q_len * self.kv_len
        return 4 * self.batch * self.heads * pairs * self.dim

    def is_fair(self) -> bool:
        """The work outweighs the launches, and the cell and its reference are quick and fit."""
        tokens = self.batch * self.heads * max(self.q_len, self.kv_len)
        return self.heads <= 128 and tokens <= 1 << 20 and 4e9 <= self.flops() <= 2e12


def draw_shapes() -> Iterator[Shape]:
    uniform = random.Random(0).random  # No other method is the same in every version of Python.

    def among(*values: int) -> int:
        return values[int(uniform() * len(values))]

    def between(least: int, most: int) -> int:
        return round(float(least * (most / least) ** uniform()))

    while True:
        kv_heads, group = between(1, 40), among(1, 1, 1, 2, 4, 7, 8, 16)
        q_len = between(32, 32768)
        kv_len = among(q_len, between(32, 32768))
        dim, causal = among(32, 64, 64, 80, 96, 128, 128, 128, 192, 256), uniform() < 0.5
        yield Shape(between(1, 256), kv_heads * group, kv_heads, q_len, kv_len, dim, causal)


def beside_cudnn(shape: Shape, setup: Setup) -> Cell:
    batch, heads, kv_heads, q_len, kv_len, dim, causal = shape
    sizes = (heads, q_len), (kv_heads, kv_len), (kv_heads, kv_len)
    q, k, v = qkv = [setup.heads(batch, *size, dim).requires_grad_() for size in sizes]
    sides: dict[str, Side] = {
        "kiln": partial(setup.attention(masks.causal if causal else None), *qkv),
        "cudnn": partial(peers.cudnn, *qkv, is_causal=causal, enable_gqa=heads != kv_heads),
    }
    shift = k.shape[2] - q.shape[2]  # The reference puts the last query at the last key.
    reference = partial(exact, q, k, v, (lambda b, h, i, j: j <= i - shift) if causal else None)
    return Cell(sides, reference, sample_rows(q), qkv, "queued", work={"flops": shape.flops()})


CELLS: Cells = {
    f"random/{shape.name()}": partial(beside_cudnn, shape)
    for shape in islice(filter(Shape.is_fair, draw_shapes()), COUNT)
}
