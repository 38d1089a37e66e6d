"""Prints docs/performance.svg: the dense tables of docs/performance.md, as speeds over cuDNN's."""

from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
COLORS = {"Kiln": "#d9480f", "FA3*": "#1971c2", "FA2": "#868e96"}
LEAST, MOST, TICKS = 0.4, 1.4, (0.5, 0.75, 1.0, 1.25)
LABELS, PANEL, GAP, TOP, ROW = 130, 300, 30, 56, 18

Ratios = dict[str, dict[str, float]]


def read_table(title: str) -> Ratios:
    """Of the first table with that heading and a column for cuDNN."""
    for paragraph in PAGE.read_text().split("\n\n"):
        rows = [[cell.strip(" `") for cell in line.split("|")] for line in paragraph.splitlines()]
        if rows[0][1:2] == [title] and "cuDNN" in rows[0]:
            named = [dict(zip(rows[0], row, strict=True)) for row in rows[2:]]
            return {
                row[title].strip("*").removeprefix("bwd-"): {
                    name: float(row[name]) / float(row["cuDNN"]) for name in COLORS
                }
                for row in named
            }
    raise SystemExit(f"{PAGE} has no table of {title} beside cuDNN")


def text(x: float, y: float, words: str, anchor: str = "middle", fill: str = "black") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{words}</text>'


def draw_panel(title: str, ratios: Ratios, left: int) -> Iterator[str]:
    def x_of(ratio: float) -> float:
        return left + PANEL * (ratio - LEAST) / (MOST - LEAST)

    bottom = TOP + ROW * len(ratios)
    yield text(left + PANEL / 2, TOP - 10, f"{title}, over cuDNN")
    for tick in TICKS:
        color = "black" if tick == 1 else "#dee2e6"
        yield f'<path d="M{x_of(tick):.0f} {TOP}V{bottom}" stroke="{color}"/>'
        yield text(x_of(tick), bottom + 16, f"{tick:g}x")
    for index, row in enumerate(ratios.values()):
        y = TOP + ROW * (index + 0.5)
        yield f'<path d="M{left} {y:.0f}h{PANEL}" stroke="#f1f3f5"/>'
        for name, color in reversed(COLORS.items()):
            yield f'<circle cx="{x_of(row[name]):.0f}" cy="{y:.0f}" r="4" fill="{color}"/>'


def draw() -> Iterator[str]:
    tables = {title: read_table(title) for title in ("Forward", "Backward")}
    cells = list(tables["Forward"])
    width, height = LABELS + 2 * PANEL + GAP + 10, TOP + ROW * len(cells) + 28
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    yield ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    for index, (name, color) in enumerate(COLORS.items()):
        yield text(LABELS + 70 * index, 18, f"&#9679; {name}", "start", color)
    for index, cell in enumerate(cells):
        yield text(LABELS - 8, TOP + ROW * (index + 0.5) + 4, cell, "end")
    for index, (title, ratios) in enumerate(tables.items()):
        in_order = {cell: ratios[cell] for cell in cells}
        yield from draw_panel(title, in_order, LABELS + index * (PANEL + GAP))
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(), sep="\n")
