"""What a run writes, and docs/performance.json keeps. It needs no PyTorch."""

from statistics import geometric_mean
from typing import Literal, TypedDict

Direction = Literal["forward", "backward"]
DIRECTIONS: tuple[Direction, ...] = ("forward", "backward")


class Timing(TypedDict, total=False):
    """One side of one cell. Times are in microseconds."""

    forward: float
    backward: float
    error: float  # The largest relative distance of the result or a gradient from the reference.
    wrong: bool  # The error is past the cell's limit, so the times do not count.
    peak_mib: int
    failure: str  # The exception that stopped it.


class Result(TypedDict, total=False):
    """One cell. Its sides are always from one run, which `origin` describes."""

    origin: str
    work: dict[str, float]
    sides: dict[str, Timing]
    failure: str  # Why no side ran.


def times(result: Result, direction: Direction) -> dict[str, float]:
    """The times that count, by side."""
    sides = result.get("sides", {}).items()
    return {name: t[direction] for name, t in sides if direction in t and not t.get("wrong")}


def best_peer(result: Result, direction: Direction) -> tuple[float, str] | None:
    peers = ((time, name) for name, time in times(result, direction).items() if name != "kiln")
    return min(peers, default=None)


def ratio(result: Result, direction: Direction) -> float | None:
    """Kiln's speed over its best peer's."""
    ours, peer = times(result, direction).get("kiln"), best_peer(result, direction)
    return peer[0] / ours if ours and peer else None


def section_of(cells: dict[str, Result], section: str) -> dict[str, Result]:
    prefix = f"{section}/"
    return {n.removeprefix(prefix): cell for n, cell in cells.items() if n.startswith(prefix)}


def mean(cells: dict[str, Result], direction: Direction) -> str:
    ratios = list(filter(None, (ratio(cell, direction) for cell in cells.values())))
    return f"{geometric_mean(ratios):.2f}x, at worst {min(ratios):.2f}x" if ratios else ""
