"""What is measured: the cells, their inputs, and each variant's definition in PyTorch."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import torch
from torch import Tensor

BackwardGroup = Literal["dense-bwd", "off-grid-bwd", "mask-bwd", "deterministic", "table-gradient"]
ServingGroup = Literal["decode", "paged", "cache", "packed", "fp8", "outliers", "step"]
PythonGroup = Literal["python-launch", "disk"]
ForwardGroup = Literal["compile", "dense", "off-grid", "mask", "plan", "long", "launch", "graph"]
Group = Literal[ForwardGroup, PythonGroup, BackwardGroup, ServingGroup]

DOCUMENT_LENGTHS = (3000, 517, 1200, 64, 4100, 900, 2048, 333, 1500, 2722)
NATTEN_RADIUS = 6


@dataclass(frozen=True)
class Cell:
    name: str
    group: Group
    variant: str
    size: int = 0  # The variant's one number: a window, a prefix, an image's side, a cap, a reach.
    batch: int = 2
    heads: int = 16
    length: int = 16384
    dim: int = 128
    document_lengths: tuple[int, ...] = DOCUMENT_LENGTHS  # Repeated to fill the length.
    heads_per_key_head: int = 1
    dtype: torch.dtype = torch.bfloat16

    @property
    def is_backward(self) -> bool:
        return self.group in get_args(BackwardGroup)

    @property
    def outruns_host(self) -> bool:
        """Whether a call may take the GPU less time than it takes PyTorch to launch."""
        return self.batch * self.length <= 2048

    def shrunk(self) -> "Cell":
        """The same kind of work, small enough for the emulator."""
        sizes = {"window": 100, "prefix": 150, "natten": 16}
        return replace(
            self,
            size=sizes.get(self.variant, self.size),
            batch=1,
            heads=2,
            length=256,
            document_lengths=(130, 7, 119),
            heads_per_key_head=min(self.heads_per_key_head, 2),
        )


def dense_cell(dim: int, variant: str, length: int) -> Cell:
    name = f"d{dim}-{variant}-{length}"
    return Cell(name, "dense", variant, 0, 32768 // length, 2048 // dim, length, dim)


CELLS = [
    # First, while their kernels are still new to the process.
    Cell("compile-window", "compile", "window", 1024, length=2048),
    Cell("compile-documents", "compile", "documents", length=4096),
    Cell("compile-relbias", "compile", "relbias", 128, length=2048),
    *(
        dense_cell(dim, variant, length)
        for dim in (64, 128, 256)
        for variant in ("full", "causal")
        for length in (1024, 4096, 16384)
    ),
    Cell("ragged-d64-1500", "off-grid", "full", batch=22, heads=32, length=1500, dim=64),
    Cell("ragged-causal-3001", "off-grid", "causal", batch=11, length=3001),
    Cell("dim96-causal", "off-grid", "causal", batch=8, length=4096, dim=96),
    Cell("dim192-causal", "off-grid", "causal", batch=8, heads=8, length=4096, dim=192),
    Cell("grouped-causal", "off-grid", "causal", 0, 4, 32, 4096, heads_per_key_head=4),
    Cell("f16-causal", "off-grid", "causal", batch=8, length=4096, dtype=torch.float16),
    Cell("batch1-causal", "off-grid", "causal", batch=1, length=2048),
    Cell("batch1-d64", "off-grid", "full", batch=1, heads=12, length=2048, dim=64),
    Cell("causal", "mask", "causal"),
    Cell("window1024", "mask", "window", 1024),
    Cell("prefix2048", "mask", "prefix", 2048),
    Cell("documents", "mask", "documents"),
    Cell("natten13", "mask", "natten", 128),
    Cell("alibi", "mask", "alibi"),
    Cell("softcap", "mask", "softcap", 50),
    Cell("relbias", "mask", "relbias", 128),
    Cell("plan-16384", "plan", "documents"),
    Cell("plan-1048576", "plan", "documents", length=1 << 20),
    Cell("causal-131072", "long", "causal", batch=1, length=1 << 17),
    Cell("warm-launch", "launch", "causal", batch=1, heads=1, length=128),
    Cell("warm-python", "python-launch", "causal", batch=1, heads=1, length=128),
    Cell("disk-window", "disk", "window", 1024, length=2048),
    Cell("documents-graph", "graph", "documents"),
]


def backward_cells(prefix: str, group: BackwardGroup, forward_group: Group) -> list[Cell]:
    forward = [cell for cell in CELLS if cell.group == forward_group]
    return [replace(cell, name=f"{prefix}-{cell.name}", group=group) for cell in forward]


CELLS += [
    *backward_cells("bwd", "dense-bwd", "dense"),
    *backward_cells("bwd", "off-grid-bwd", "off-grid"),
    *backward_cells("bwd", "mask-bwd", "mask"),
    *backward_cells("det", "deterministic", "dense"),
    Cell("table-relbias", "table-gradient", "relbias", 128),
]


class Problem:
    """A cell's tensors, stored as [batch, length, heads, dim] and viewed with heads first."""

    is_fp8 = False  # Whether the accuracy rule is that of FP8.

    def __init__(self, cell: Cell, device: str) -> None:
        self.cell = cell
        torch.manual_seed(0)
        key_heads = cell.heads // cell.heads_per_key_head
        self.q, self.k, self.v, self.out = (
            torch.randn(
                (cell.batch, cell.length, heads, cell.dim), dtype=cell.dtype, device=device
            ).transpose(1, 2)
            for heads in (cell.heads, key_heads, key_heads, cell.heads)
        )
        self.lse = torch.empty(self.q.shape[:3], dtype=torch.float32, device=device)
        self.table = make_table(cell, device)

    # These two have FlexAttention's signatures, and broadcast.

    def mask(self, b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        size = self.cell.size
        match self.cell.variant:
            case "full":
                return (q >= 0) & (k >= 0)
            case "window":
                return (k <= q) & (q - k < size)
            case "prefix":
                return (k <= q) | (k < size)
            case "documents":
                assert self.table is not None
                return (k <= q) & (self.table[q] == self.table[k])
            case "natten":
                return near(q // size, k // size, size) & near(q % size, k % size, size)
            case _:
                return k <= q

    def score(self, s: Tensor, b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        size = self.cell.size
        match self.cell.variant:
            case "alibi":
                assert self.table is not None
                return s + self.table[h].to(s.dtype) * (k - q)
            case "softcap":
                return size * torch.tanh(s / size)
            case "relbias":
                assert self.table is not None
                return s + self.table[h, (k - q).clamp(-size, size) + size]
            case _:
                return s

    def flops(self) -> float:
        cell = self.cell
        if cell.variant in ("full", "causal"):
            pairs = cell.length**2 / (2 if cell.variant == "causal" else 1)
        else:
            index = torch.arange(cell.length, device=self.q.device)
            first = index[0]
            pairs = sum(
                int(self.mask(first, first, rows[:, None], index).sum())
                for rows in index.split(2048)
            )
        return 4 * cell.batch * cell.heads * cell.dim * pairs


def near(query: Tensor, key: Tensor, side: int) -> Tensor:
    centre = query.clamp(NATTEN_RADIUS, side - 1 - NATTEN_RADIUS)
    return (centre - key).abs() <= NATTEN_RADIUS


def make_table(cell: Cell, device: str) -> Tensor | None:
    match cell.variant:
        case "documents":
            repeats = -(-cell.length // sum(cell.document_lengths))
            lengths = torch.tensor(cell.document_lengths * repeats)
            ids = torch.arange(len(lengths), dtype=torch.int32).repeat_interleave(lengths)
            return ids[: cell.length].to(device)
        case "alibi":
            return torch.exp2(torch.arange(1, cell.heads + 1, device=device) * (-8 / cell.heads))
        case "relbias":
            return torch.randn(cell.heads, 2 * cell.size + 1, device=device)
        case _:
            return None
