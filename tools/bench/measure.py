"""Warms up, checks and times one cell, in the process that calls it."""

import math
from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor

import clocks
import linear
import masks
import random_shapes
import serving
import steps
import training
from cell import Cell, Cells, Setup, Side
from reference import distance
from results import Result, Timing

# Cells start in this order, so those that compile longest come first.
CELLS: Cells = (
    masks.CELLS | linear.CELLS | training.CELLS | serving.CELLS | steps.CELLS | random_shapes.CELLS
)
CPU_SIDES = ("kiln", "sdpa")


def describe(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def is_lasting(failure: str) -> bool:
    """Other workers may hold the GPU's memory during the warm-up, but not once cells are timed."""
    return "out of memory" not in failure.lower()


def make(name: str, setup: Setup, peers: Collection[str] | None) -> Cell:
    torch.manual_seed(0)
    cell = CELLS[name](setup)
    chosen = {"kiln", *(cell.sides if peers is None else peers)}
    if setup.is_tiny:
        chosen.intersection_update(CPU_SIDES)
    cell.sides = {side: call for side, call in cell.sides.items() if side in chosen}
    return cell


def gradients(cell: Cell, out: Tensor, dout: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.autograd.grad(out, cell.leaves, dout.to(out.dtype), retain_graph=True))


def warm_up(name: str, setup: Setup, peers: Collection[str] | None) -> Result:
    """Compiles every side. The result has the peers that refused, which may take them long."""
    cell, refused = make(name, setup, peers), dict[str, Timing]()
    for side, call in cell.sides.items():
        out = None
        try:
            out = call()
            if cell.result:
                cell.result()
            if cell.leaves:
                gradients(cell, out, torch.randn_like(out))
        except Exception as error:
            if out is None and side != "kiln" and is_lasting(describe(error)):
                refused[side] = {"failure": describe(error)}
    return {"sides": refused}


class Judge:
    """Holds each side of a cell against its reference.

    The reference has only some rows. Under a `dout` that is zero in all the others, it still gives
    the whole of every gradient.
    """

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        out = cell.reference()
        self.out, self.dout = out.detach(), torch.randn_like(out).bfloat16()
        self.gradients = gradients(cell, out, self.dout) if cell.leaves else ()

    def check_forward(self, out: Tensor, timing: Timing) -> None:
        error = distance(out.detach()[..., self.cell.rows, :], self.out)
        self.record(error if out.isfinite().all() else math.nan, timing)

    def check_backward(self, out: Tensor, timing: Timing) -> None:
        dout = torch.zeros_like(out)
        dout[..., self.cell.rows, :] = self.dout.to(out.dtype)
        for got, want in zip(gradients(self.cell, out, dout), self.gradients, strict=True):
            self.record(distance(got, want), timing)

    def record(self, error: float, timing: Timing) -> None:
        if not error <= self.cell.limit:
            timing["wrong"] = True
        if math.isfinite(error):
            timing["error"] = max(round(error, 5), timing.get("error", 0))


def time_side(cell: Cell, call: Side, judge: Judge, setup: Setup) -> Timing:
    timing: Timing = {}
    clock = clocks.once if setup.is_tiny else clocks.CLOCKS[cell.clock]
    work: clocks.Work = call
    try:
        out = call()
        if cell.clock == "graph" and not setup.is_tiny:
            work, out = clocks.in_graph(call)
        judge.check_forward(cell.result() if cell.result else out, timing)
        if not setup.is_tiny:
            torch.cuda.reset_peak_memory_stats()
        timing["forward"] = round(clock(work), 1)
        if cell.clock == "wall" and not setup.is_tiny:
            timing["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
        # A peer may have no backward.
        if cell.leaves and (out.requires_grad or call is cell.sides["kiln"]):
            judge.check_backward(out, timing)
            backward = partial(gradients, cell, out, torch.randn_like(out))
            timing["backward"] = round(clock(backward), 1)
    except Exception as error:  # Whatever stops one side must not cost the others their turn.
        timing["failure"] = describe(error)
    return timing


def time_cell(name: str, setup: Setup, peers: Collection[str] | None, warm: Result) -> Result:
    if "failure" in warm and is_lasting(warm["failure"]):
        return warm
    cell, refused = make(name, setup, peers), warm.get("sides", {})
    judge = Judge(cell)
    sides = {
        side: refused.get(side) or time_side(cell, call, judge, setup)
        for side, call in cell.sides.items()
    }
    return {"work": cell.work, "sides": sides}
