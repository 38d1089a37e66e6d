"""Results: a line for each as it comes, JSON, and the final tables."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from peers import RECORDED_FLEX_MS, RECORDED_TFLOPS


def describe(figures: dict[str, float]) -> str:
    return " ".join(
        f"{name}={value}" if isinstance(value, int) else f"{name}={value:.4g}"
        for name, value in figures.items()
    )


@dataclass
class Result:
    cell: str
    group: str
    schedule: str
    refusal: str | None = None
    error: float = math.inf  # The worst, as a fraction of what the accuracy rule allows.
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.refusal is None and self.error <= 1

    def line(self) -> str:
        if self.refusal is not None:
            outcome = "REFUSED: " + self.refusal.partition("\n")[0][:200]
        else:
            outcome = f"{describe(self.figures)} error={self.error:.2f}"
            outcome += "" if self.passed else " WRONG"
        return f"{self.cell:22} {outcome}  {self.schedule}".rstrip()


@dataclass
class Column:
    title: str
    value: Callable[[Result], float | None]
    digits: int = 0


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def quotient(title: str, above: Column, below: Column) -> Column:
    def value(result: Result) -> float | None:
        return ratio(above.value(result), below.value(result))

    return Column(title, value, 3)


def table(title: str, results: list[Result], columns: list[Column]) -> str:
    def row(name: str, values: Iterable[float | None], note: str = "") -> str:
        texts = [
            "-" if value is None else f"{value:.{column.digits}f}"
            for column, value in zip(columns, values, strict=True)
        ]
        return f"{name:22}{''.join(f'{text:>10}' for text in texts)}  {note}".rstrip()

    def mean(column: Column) -> float | None:
        values = [column.value(result) for result in results]
        known = [value for value in values if value]
        return geometric_mean(known) if len(known) == len(values) else None

    lines = [f"{title:22}" + "".join(f"{column.title:>10}" for column in columns)]
    lines += [row(r.cell, (column.value(r) for column in columns), r.schedule) for r in results]
    return "\n".join([*lines, row(f"geomean of {len(results)}", map(mean, columns))])


class Report:
    tabulated: tuple[str, ...] = ("dense", "off-grid", "mask")  # The others get a line a result.

    def __init__(self, setup: dict[str, object], json_path: Path | None) -> None:
        self.setup = setup
        self.json_path = json_path
        self.results: list[Result] = []
        self.peers: dict[str, dict[str, float]] = {}  # By cell: TFLOP/s, but ms for Flex.

    def add(self, result: Result) -> None:
        self.results.append(result)
        print(result.line(), flush=True)
        self.save()

    def add_peers(self, cell: str, figures: dict[str, float]) -> None:
        self.peers[cell] = figures
        print(f"{cell:22} {describe(figures)}", flush=True)
        self.save()

    def save(self) -> None:
        if self.json_path:
            results = [
                asdict(r) | {"passed": r.passed, "error": r.error if r.error < math.inf else None}
                for r in self.results
            ]
            document = {
                "setup": self.setup,
                "results": results,
                "peers": self.peers,
                "cudnn_over_recorded": self.cudnn_scale(),
            }
            self.json_path.write_text(json.dumps(document, indent=1) + "\n")

    def cudnn_scale(self) -> float | None:
        ratios = [
            figures["cudnn"] / RECORDED_TFLOPS[cell][0]
            for cell, figures in self.peers.items()
            if "cudnn" in figures and cell in RECORDED_TFLOPS
        ]
        return geometric_mean(ratios) if ratios else None

    def best(self, group: str) -> list[Result]:
        """For each cell of the group, the fastest schedule that gave right answers."""
        by_cell: dict[str, list[Result]] = {}
        for result in self.results:
            if result.group == group and result.passed:
                by_cell.setdefault(result.cell, []).append(result)
        return [min(results, key=lambda r: r.figures["ms"]) for results in by_cell.values()]

    def peer(self, name: str) -> Callable[[Result], float | None]:
        return lambda result: self.peers.get(result.cell, {}).get(name)

    def ran(self, name: str) -> bool:
        return any(name in figures for figures in self.peers.values())

    def dense_table(self, results: list[Result]) -> str:
        scale = self.cudnn_scale()
        mark = "" if self.ran("fa3") else "*"

        def fa3(result: Result) -> float | None:
            if mark:
                return scale and RECORDED_TFLOPS[result.cell][1] * scale
            return self.peer("fa3")(result)

        fa2, cudnn = self.peer("fa2"), self.peer("cudnn")
        columns = [
            Column("Kiln", lambda r: r.figures["tflops"]),
            Column("FA2", fa2),
            Column("cuDNN", cudnn),
            Column("FA3" + mark, fa3),
            Column("/FA2", lambda r: ratio(r.figures["tflops"], fa2(r)), 3),
            Column("/cuDNN", lambda r: ratio(r.figures["tflops"], cudnn(r)), 3),
            Column("/FA3" + mark, lambda r: ratio(r.figures["tflops"], fa3(r)), 3),
        ]
        return table("TFLOP/s", results, columns)

    def off_grid_columns(self, suffix: str = "") -> list[Column]:
        kiln = Column("Kiln", lambda r: r.figures["tflops"])
        fa2 = Column("FA2", self.peer("fa2" + suffix))
        cudnn = Column("cuDNN", self.peer("cudnn" + suffix))
        return [kiln, fa2, cudnn, quotient("/cuDNN", kiln, cudnn)]

    def mask_table(self, results: list[Result]) -> str:
        mark = "" if self.ran("flex_ms") else "*"

        def flex(result: Result) -> float | None:
            if mark:
                return ratio(RECORDED_FLEX_MS[result.cell], self.cudnn_scale())
            return self.peer("flex_ms")(result)

        columns = [
            Column("plan kept", lambda r: r.figures["ms"], 3),
            Column("planning", lambda r: r.figures["planning_included_ms"], 3),
            Column("Flex" + mark, flex, 3),
            Column("x kept", lambda r: ratio(flex(r), r.figures["ms"]), 2),
            Column("x plan.", lambda r: ratio(flex(r), r.figures["planning_included_ms"]), 2),
            Column("TFLOP/s", lambda r: r.figures["tflops"]),
        ]
        return table("ms", results, columns)

    def tables(self) -> list[str]:
        parts = []
        if dense := self.best("dense"):
            parts.append(self.dense_table(dense))
        if off_grid := self.best("off-grid"):
            parts.append(table("off the grid, TFLOP/s", off_grid, self.off_grid_columns()))
        if masks := self.best("mask"):
            parts.append(self.mask_table(masks))
        if scale := self.cudnn_scale():
            parts.append(
                f"* Not run: a recorded figure, scaled by {scale:.3f}, which is cuDNN's speed in "
                "this run over its recorded speed."
            )
        return parts

    def summary(self) -> str:
        parts = [", ".join(f"{name}: {value}" for name, value in self.setup.items())]
        parts += self.tables()
        parts.append(
            "\n".join(r.line() for r in self.results if r.group not in self.tabulated and r.passed)
        )
        wrong = [r for r in self.results if r.refusal is None and not r.passed]
        refused = sum(r.refusal is not None for r in self.results)
        parts.append(
            "\n".join(
                [f"{len(self.results)} measured: {len(wrong)} wrong, {refused} refused"]
                + [r.line() for r in wrong]
            )
        )
        return "\n\n".join(part for part in parts if part)
