"""What a mask leaves of a call's work, found on the host with no kernel compiled."""

import ctypes
import dataclasses
import html
import linecache
import operator
import os
from typing import Any

import torch
from torch import Tensor

from ._c_api import kiln_explanation
from ._call import Call, Variant, _describe
from ._errors import ArgumentError
from ._library import check, lib
from ._offline import _shapes
from ._program import Kernels, Program
from ._sequences import Serving, serving_of
from ._tracing import Function, Trace, record
from ._tracing.recorder import LARGEST_INDEX

HOST = torch.device("cpu")


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What the forward kernel does for one head of one sequence. It prints as a report, and a
    notebook adds the picture.

    Attributes:
        order: How the kernel takes the tokens: "as stored", or in boxes of a grid.
        tile_q, tile_k: The queries and keys in one of the kernel's tiles.
        tiles, visited, partial: All tiles, those not skipped, and those masked pair by pair.
        longest_row: The most tiles that one tile of queries visits.
        is_exact: False if some tiles would have taken too long to tell, and count as partial.
        useful: The share of the visited tiles' pairs that are visible.
        costliest_line: "file:line" of the line whose operations run most often, or "".
        line_share: That line's share of the operations of both functions.
    """

    __module__ = "kiln"

    order: str
    tile_q: int
    tile_k: int
    tiles: int
    visited: int
    partial: int
    longest_row: int
    is_exact: bool
    useful: float
    costliest_line: str
    line_share: float
    text: str
    svg: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<div style='max-width: 34em'>{self.svg}</div><pre>{html.escape(self.text)}</pre>"


def check_counts(least: int, **counts: Any) -> None:
    for name, count in counts.items():
        if not (hasattr(count, "__index__") and least <= operator.index(count) <= LARGEST_INDEX):
            raise ArgumentError(f"{name} must be an integer from {least} to 2**30, not {count!r}")


def shape_only(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def _host_call(trace: Trace, q: Tensor, k: Tensor, v: Tensor, serving: Serving = ()) -> Call:
    """Its kernels are its own, so that its numbers turn none of a real call's into scalars."""
    numbers = (*trace.integers, *trace.reals)
    variant = Variant(Kernels(Program(trace.text()), numbers, {}, trace.locations), numbers)
    if any(table.is_meta for table in trace.tables):
        raise ArgumentError("a captured tensor is on meta, but the tiles depend on its contents")
    trace.tables = [table.detach().to(HOST) for table in trace.tables]  # This keeps them alive.
    return Call(variant, _shapes(q, k, v), trace.tables, serving=serving)


def count_tiles(trace: Trace, batch: int, heads: int, length: int, cells: int, tile: int) -> Tensor:
    """[cells, cells]: the visible tiles of each part of the pairs, over all sequences and heads."""
    rows = shape_only(batch, heads, length, 8)
    counts = torch.empty(cells, cells, dtype=torch.int64, device=HOST)
    call = _host_call(trace, rows, rows, rows)
    check(lib.kiln_count_tiles(call.struct, tile, _describe("counts", counts, HOST)))
    return counts


def explain(
    mask: Function | None,
    q_len: int,
    kv_len: int | None = None,
    *,
    score: Function | None = None,
    dim: int = 128,
    v_dim: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    sequence: int = 0,
    head: int = 0,
    schedule: str = "",
) -> Explanation:
    """Says what work a call of `kiln.attention` with these functions and shapes does. It needs no
    GPU. Captured tensors are copied to the host.

    Args:
        q_len, kv_len: Each at most 2**20. `kv_len` is `q_len` if None.
        dim, v_dim, heads, kv_heads: They decide the kernel's tiles. `v_dim` is `dim` if None.
        sequence, head: The `b` and `h` to explain.
        schedule: As for `kiln.Attention`.
    """
    kv_len = q_len if kv_len is None else kv_len
    check_counts(0, q_len=q_len, kv_len=kv_len, sequence=sequence, head=head)
    v_dim = dim if v_dim is None else v_dim
    heads = head + 1 if heads is None else heads
    kv_heads = heads if kv_heads is None else kv_heads
    check_counts(1, dim=dim, v_dim=v_dim, heads=heads, kv_heads=kv_heads)
    if not isinstance(schedule, str):
        raise ArgumentError('a schedule must be a string such as "tile_n=128,stages=2"')

    q = shape_only(sequence + 1, heads, q_len, dim)
    k, v = (shape_only(sequence + 1, kv_heads, kv_len, d) for d in (dim, v_dim))
    trace = record(mask, score, HOST)
    call = _host_call(trace, q, k, v, serving_of(None, None, 0, False, (schedule, "")))
    found = kiln_explanation(ctypes.sizeof(kiln_explanation))
    check(lib.kiln_explain(call.struct, sequence, head, found))

    fields = {field.name: getattr(found, field.name) for field in dataclasses.fields(Explanation)}
    fields |= {name: os.fsdecode(x) for name, x in fields.items() if isinstance(x, bytes)}
    file, _, line = fields["costliest_line"].rpartition(":")
    source = linecache.getline(file, int(line)).strip() if line else ""
    fields["text"] = f"{fields['text']}{'':10}{source}".rstrip()
    fields["is_exact"] = bool(found.is_exact)
    return Explanation(**fields)
