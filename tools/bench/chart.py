"""Draws docs/performance.svg: a row for each section, and a dot for each cell's ratio."""

import math
from collections.abc import Iterator, Mapping

from results import DIRECTIONS, Result, ratio

COLORS = {"forward": "#d9480f", "backward": "#1971c2"}
TICKS = (0.25, 0.5, 1, 2, 4, 8)
LEFT, RIGHT, TOP, ROW = 190, 790, 36, 28


def x_of(speed: float) -> int:
    """The scale is logarithmic, and a ratio past its ends is drawn at the end."""
    share = math.log(speed / TICKS[0], TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1))


def text(x: int, y: int, words: str, anchor: str = "middle", fill: str = "black") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{fill}">{words}</text>'


def draw(sections: Mapping[str, Mapping[str, Result]]) -> Iterator[str]:
    bottom = TOP + ROW * len(sections)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{RIGHT + 20}" height="{bottom + 28}"'
    yield ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 20, "Kiln's speed over the fastest other library's", "start")
    for index, (name, color) in enumerate(COLORS.items()):
        yield text(RIGHT - 160 + 80 * index, 20, f"&#9679; {name}", "start", color)
    for tick in TICKS:
        color = "black" if tick == 1 else "#dee2e6"
        yield f'<path d="M{x_of(tick)} {TOP}V{bottom}" stroke="{color}"/>'
        yield text(x_of(tick), bottom + 16, f"{tick:g}x")
    for index, (section, cells) in enumerate(sections.items()):
        middle = TOP + ROW * index + ROW // 2
        yield text(LEFT - 12, middle + 4, section, "end")
        for direction, y in zip(DIRECTIONS, (middle - 5, middle + 5), strict=True):
            style = f'r="4" fill="{COLORS[direction]}" opacity="0.6"'
            for speed in filter(None, (ratio(cell, direction) for cell in cells.values())):
                yield f'<circle cx="{x_of(speed)}" cy="{y}" {style}/>'
    yield "</svg>"
