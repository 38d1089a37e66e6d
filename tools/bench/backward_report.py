"""The final tables of the backward cells."""

from statistics import geometric_mean
from typing import get_args

from backward_peers import RECORDED_FLEX_MS, RECORDED_TFLOPS
from cells import BackwardGroup
from report import Column, Report, quotient, ratio, table

MS = Column("Kiln", lambda r: r.figures["ms"], 3)
TFLOPS = Column("TFLOP/s", lambda r: r.figures["tflops"])


class BackwardReport(Report):
    """A Report that has tables for backward cells too."""

    tabulated = (*Report.tabulated, *get_args(BackwardGroup))

    def backward_scale(self) -> float | None:
        ratios = [
            figures["cudnn_bwd"] / RECORDED_TFLOPS[cell][0]
            for cell, figures in self.peers.items()
            if "cudnn_bwd" in figures and cell in RECORDED_TFLOPS
        ]
        return geometric_mean(ratios) if ratios else None

    def dense_backward_columns(self) -> list[Column]:
        scale = self.backward_scale()
        cudnn = Column("cuDNN", self.peer("cudnn_bwd"))
        fa3 = Column("FA3", self.peer("fa3_bwd"))
        if not self.ran("fa3_bwd"):
            fa3 = Column("FA3*", lambda r: scale and RECORDED_TFLOPS[r.cell][1] * scale)
        kiln = Column("Kiln", TFLOPS.value)
        fa2 = Column("FA2", self.peer("fa2_bwd"))
        ratios = [quotient(f"/{peer.title}", kiln, peer) for peer in (fa2, cudnn, fa3)]
        return [kiln, fa2, cudnn, fa3, *ratios]

    def mask_backward_columns(self) -> list[Column]:
        flex = Column("Flex", self.peer("flex_bwd_ms"), 3)
        if not self.ran("flex_bwd_ms"):
            scale = self.backward_scale()
            flex = Column("Flex*", lambda r: ratio(RECORDED_FLEX_MS[r.cell], scale), 3)
        return [MS, flex, quotient("x Flex", flex, MS), TFLOPS]

    def tables(self) -> list[str]:
        ordinary = Column("ordinary", self.peer("ordinary_ms"), 3)
        layouts = [
            ("dense-bwd", "backward, TFLOP/s", self.dense_backward_columns()),
            ("off-grid-bwd", "backward off the grid", self.off_grid_columns("_bwd")),
            ("mask-bwd", "backward, ms", self.mask_backward_columns()),
            ("deterministic", "deterministic, ms", [MS, ordinary, quotient("speed", ordinary, MS)]),
            (
                "table-gradient",
                "table gradient, ms",
                [MS, ordinary, quotient("time", MS, ordinary)],
            ),
        ]
        parts = super().tables()
        for group, title, columns in layouts:
            if results := self.best(group):
                parts.append(table(title, results, columns))
        if scale := self.backward_scale():
            parts.append(
                f"* Not run: a recorded figure, scaled by {scale:.3f}, which is the speed of "
                "cuDNN's backward in this run over its recorded speed."
            )
        return parts
