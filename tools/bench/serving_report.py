"""The final tables of the serving cells."""

from backward_report import MS, TFLOPS, BackwardReport
from report import Column, Result, quotient, table

# FlashAttention-3, recorded as the figures in peers.py were. These are not scaled.
RECORDED_FA3_MS = {"packed-documents": 0.632, "packed-documents-bwd": 1.90}
RECORDED_FA3_TFLOPS = {
    "fp8-d128-full": 961,
    "fp8-d128-causal": 974,
    "fp8-d256-full": 1207,
    "fp8-d256-causal": 1227,
}

GBPS = Column("Kiln", lambda r: r.figures["gbps"])
US = Column("us", lambda r: 1e3 * r.figures["ms"], 1)


class ServingReport(BackwardReport):
    """A Report that has tables for serving cells too."""

    tabulated = (*BackwardReport.tabulated, "decode", "paged", "cache", "packed", "fp8")

    def unpaged_gbps(self, result: Result) -> float | None:
        name = "decode-" + result.cell.partition("-")[2]
        return next((r.figures["gbps"] for r in self.best("decode") if r.cell == name), None)

    def tables(self) -> list[str]:
        fa2, cudnn = Column("FA2", self.peer("fa2_gbps")), Column("cuDNN", self.peer("cudnn_gbps"))
        unpaged = Column("unpaged", self.unpaged_gbps)
        fa3_ms = Column("FA3 rec.", lambda r: RECORDED_FA3_MS[r.cell], 3)
        fa3_tflops = Column("FA3 rec.", lambda r: RECORDED_FA3_TFLOPS[r.cell])
        layouts = [
            ("decode", "decode, GB/s", [GBPS, fa2, cudnn, quotient("/cuDNN", GBPS, cudnn), US]),
            ("paged", "paged, GB/s", [GBPS, unpaged, quotient("/unpaged", GBPS, unpaged), US]),
            ("cache", "other caches, GB/s", [GBPS, TFLOPS, US]),
            ("packed", "packed, ms", [MS, fa3_ms, quotient("x FA3", fa3_ms, MS)]),
            ("fp8", "FP8", [TFLOPS, fa3_tflops, quotient("/FA3", TFLOPS, fa3_tflops)]),
        ]
        return super().tables() + [
            table(title, results, columns)
            for group, title, columns in layouts
            if (results := self.best(group))
        ]
