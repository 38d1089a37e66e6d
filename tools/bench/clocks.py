"""The ways to time a call. Each gives microseconds."""

import statistics
import time
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor

from cell import Side

Work = Callable[[], object]

REST_SECONDS = 0.15  # The card is limited by power, so every side starts equally cool.
FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 12_000_000  # About 6 ms.
HOST_CALLS = 200  # They are few enough that the driver's queue never fills.


def once(work: Work) -> float:
    began = time.perf_counter()
    work()
    return 1e6 * (time.perf_counter() - began)


def rest() -> None:
    torch.cuda.synchronize()
    time.sleep(REST_SECONDS)


def on_device(work: Work) -> float:
    """The median of 60 ms of calls, with L2 flushed before each."""
    do_bench = import_module("triton.testing").do_bench
    rest()
    return 1e3 * float(do_bench(work, warmup=10, rep=60, return_mode="median"))


def queued(work: Work) -> float:
    """The median of five calls that the host has queued before the first starts, with L2 flushed
    before each. It leaves out the host's time, which may exceed that of a small call."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.int8, device="cuda")
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(5)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    for start, end in pairs:
        flush.zero_()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in pairs)


def on_wall(work: Work) -> float:
    """The median of three calls that are too long for L2 to matter, each to its end."""
    rest()
    return statistics.median(once(lambda: (work(), torch.cuda.synchronize())) for _ in range(3))


def on_host(work: Work) -> float:
    """How long the host takes to queue the work."""

    def batch() -> float:
        torch.cuda.synchronize()
        return statistics.fmean(once(work) for _ in range(HOST_CALLS))

    return statistics.median(batch() for _ in range(15))


def in_graph(side: Side) -> tuple[Work, Tensor]:
    """A replay of the call, as an engine runs it, and the result of one such replay."""
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = side()
    out.fill_(torch.nan)
    graph.replay()
    return graph.replay, out


CLOCKS = {
    "device": on_device,
    "graph": on_device,
    "queued": queued,
    "wall": on_wall,
    "host": on_host,
}
