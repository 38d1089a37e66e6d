"""Merges runs into docs/performance.json, and writes the docs' tables and chart from that file."""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean

import chart
from results import DIRECTIONS, Direction, Result, best_peer, mean, ratio, section_of, times

ROOT = Path(__file__).resolve().parents[2]
FIGURES = ROOT / "docs/performance.json"
GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADLINES = {
    "dense": "Dense and causal",
    "models": "Models' shapes",
    "masks": "Masks and score functions",
    "serving": "Serving steps",
    "decode": "Decoding",
    "fp8": "FP8",
    "steps": "Whole steps in transformers",
    "vllm": "Whole jobs in vLLM",
}

Cells = dict[str, Result]


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    """A column with nothing in it is left out."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True)]
    return "".join([*lines[:1], "|---" * len(columns) + "|\n", *lines[1:]])


def tally(ratios: dict[str, float], extreme: Callable[..., str], word: str) -> str:
    """Counts the cells, and names the one that is furthest from a tie."""
    if not ratios:
        return "0"
    name = extreme(ratios, key=ratios.get)
    return f"{len(ratios)}, at {word} {ratios[name]:.2f}x (`{name}`)"


def summary(cells: Cells) -> str:
    rows, origins = [], set[str]()
    for section, title in HEADLINES.items():
        own = section_of(cells, section)
        origins |= {cell["origin"] for cell in own.values()}
        has_backward = any(ratio(cell, "backward") for cell in own.values())
        for direction in DIRECTIONS:
            ratios = {name: r for name, cell in own.items() if (r := ratio(cell, direction))}
            if not ratios:
                continue
            peers = {best[1] for name in ratios if (best := best_peer(own[name], direction))}
            rows.append(
                [
                    f"{title}, {direction}" if has_backward else title,
                    f"{geometric_mean(ratios.values()):.2f}x",
                    tally({name: r for name, r in ratios.items() if r >= 1}, max, "best"),
                    tally({name: r for name, r in ratios.items() if r < 1}, min, "worst"),
                    ", ".join(sorted(peers)),
                ]
            )
    head = ["Work", "Geometric mean", "Cells won", "Cells lost", "Fastest other libraries"]
    return table(head, rows) + f"\nMeasured with {'; and with '.join(sorted(origins))}.\n"


def columns(cell: Result, direction: Direction) -> list[str]:
    ours, peer = times(cell, direction).get("kiln"), best_peer(cell, direction)
    work, speed = cell["work"], ratio(cell, direction)
    if not ours:
        return ["no result", "", f"{peer[0]:,.0f} {peer[1]}", ""] if peer else [""] * 4
    rate = ""
    if "flops" in work:
        rate = f"{work['flops'] * (2.5 if direction == 'backward' else 1) / ours / 1e6:.0f} TFLOP/s"
    elif "bytes" in work:
        rate = f"{work['bytes'] / ours / 1e3:,.0f} GB/s"
    against = [f"{peer[0]:,.0f} {peer[1]}", f"{speed:.2f}"] if peer and speed else ["", ""]
    return [f"{ours:,.0f}", rate, *against]


def details(cells: Cells) -> str:
    def row(name: str, cell: Result) -> list[str]:
        peaks = [f"{t['peak_mib']:,} {s}" for s, t in cell["sides"].items() if "peak_mib" in t]
        return [
            f"`{name}`",
            *columns(cell, "forward"),
            *columns(cell, "backward"),
            ", ".join(peaks),
        ]

    has_backward = any(times(cell, "backward") for cell in cells.values())
    beside = ["Rate", "Fastest peer", "Ratio"]
    head = ["Cell", "Forward" if has_backward else "Kiln", *beside, "Backward", *beside, "Peak MiB"]
    origins = {name: cell["origin"] for name, cell in cells.items()}
    return table(head, map(row, cells, cells.values())) + measured_with(origins, "`{}`")


def slowest(cells: Cells) -> str:
    """For a section with too many cells to list: its means, and Kiln's worst cells."""
    ranked = sorted(cells, key=lambda name: min(ratio(cells[name], d) or 0 for d in DIRECTIONS))
    forward, backward = (mean(cells, direction) for direction in DIRECTIONS)
    text = f"In geometric mean, the forward is {forward}, and the backward {backward}.\n"
    return f"{text}These are the slowest cells.\n\n" + details({n: cells[n] for n in ranked[:10]})


def measured_with(origins: dict[str, str], quoted: str) -> str:
    """Names the commonest origin, and then the rows that have another."""
    values = list(origins.values())
    usual, *others = sorted(dict.fromkeys(values), key=values.count, reverse=True)
    lines = [f"\nMeasured with {usual}.\n"]
    for origin in others:
        names = "; ".join(quoted.format(name) for name in origins if origins[name] == origin)
        lines.append(f"{names}: measured with {origin}.\n")
    return "".join(lines)


def other_figures(others: list[dict[str, str]]) -> str:
    rows = table(["What", "Figure"], ([each["what"], each["figure"]] for each in others))
    text = rows + measured_with({each["what"]: each["origin"] for each in others}, "{}")
    # The links in performance.json name pages of the reference.
    return text.replace("](", "](reference/")


def merge(cells: Cells, path: Path) -> None:
    """A cell is replaced whole, since only times from one run can be compared."""
    run = json.loads(path.read_text())
    if not run["is_default"]:
        sys.exit(f"{path} is from the emulator, a named schedule or KILN_TARGET; time the defaults")
    for name, cell in run["cells"].items():
        if "failure" in cell:
            print(f"{name} keeps its earlier figures: {cell['failure']}")
            continue
        sides = cell["sides"].items()
        cells[name] = cell | {"sides": {s: t for s, t in sides if s == "kiln" or "forward" in t}}


def generate(cells: Cells, others: list[dict[str, str]]) -> dict[Path, str]:
    names = dict.fromkeys(name.partition("/")[0] for name in cells)
    blocks = defaultdict[str, str](lambda: "No run of this section has been published.\n")
    blocks |= {section: details(section_of(cells, section)) for section in names}
    if "random" in names:
        blocks["random"] = slowest(section_of(cells, "random"))
    blocks |= {"summary": summary(cells), "other": other_figures(others)}
    files = {
        page: GENERATED.sub(lambda m: f"{m[1]}\n{blocks[m[2]]}\n{m[3]}", page.read_text())
        for page in (ROOT / "README.md", ROOT / "docs/performance.md")
    }
    drawn = chart.draw({title: section_of(cells, name) for name, title in HEADLINES.items()})
    files[ROOT / "docs/performance.svg"] = "\n".join(drawn) + "\n"
    # With a cell on each line, a change's diff shows which were renewed.
    cell_lines = ",\n".join(f"{json.dumps(n)}: {json.dumps(cell)}" for n, cell in cells.items())
    other_lines = ",\n".join(map(json.dumps, others))
    files[FIGURES] = f'{{"cells": {{\n{cell_lines}\n}}, "other": [\n{other_lines}\n]}}\n'
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="files from `tools/bench --json`")
    parser.add_argument("--check", action="store_true", help="only fail if a file would change")
    arguments = parser.parse_args()
    figures = json.loads(FIGURES.read_text())
    for path in arguments.runs:
        merge(figures["cells"], path)
    for path, text in generate(figures["cells"], figures["other"]).items():
        if not arguments.check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date; run python3 tools/bench/publish.py")


if __name__ == "__main__":
    main()
