"""Runs cells: Kiln under each schedule, checked and timed, and then its peers."""

import contextlib
import functools
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch

import from_python
import peers
from accuracy import Reference
from cells import Cell, Problem
from kernel_times import print_kernel_times
from report import Report, Result
from shim import Call, KilnError, Library
from timing import Clock, Work

HOST_TIME_LAUNCHES = 200  # Few enough that the driver's queue never fills.
HOST_TIME_BATCHES = 15


@dataclass
class Bench:
    library: Library
    clock: Clock
    report: Report
    device: str
    dense_peers: dict[str, Callable[[Problem], Work]]
    flex: peers.FlexMode | None
    profile: bool

    def load(self, problem: Problem, schedule: str) -> Call:
        """Planning compiles and loads a kernel, and runs no more."""
        call = Call(self.library, problem, schedule)
        call.plan()
        return call

    def compile_all(self, work: dict[Cell, list[str]]) -> None:
        """Compiles and loads on all cores, with small problems."""
        jobs = []
        for cell, schedules in work.items():
            if cell.group in from_python.MEASURES:
                continue
            small = Problem(
                replace(cell, batch=1, heads=2 * cell.heads_per_key_head, length=256), self.device
            )
            jobs += [(small, schedule) for schedule in schedules]

        def load(job: tuple[Problem, str]) -> Call | None:
            with contextlib.suppress(KilnError):  # Reported when its cell runs.
                return self.load(*job)
            return None

        began, compiles = time.perf_counter(), self.library.compiles()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            calls = list(pool.map(load, jobs))
        self.clock.wait()
        del calls
        count = self.library.compiles() - compiles
        print(f"compiled {count} kernels in {time.perf_counter() - began:.1f} s", flush=True)

    def run(self, cell: Cell, schedules: list[str]) -> None:
        problem = Problem(cell, self.device)
        if measure := from_python.MEASURES.get(cell.group):
            result = Result(cell.name, cell.group, "")
            measure(result, problem)
            self.report.add(result)
            return
        reference = Reference(problem)
        for schedule in schedules:
            result = Result(cell.name, cell.group, schedule)
            try:
                self.measure_kiln(result, problem, reference)
            except KilnError as error:
                result.refusal = str(error)
            self.report.add(result)
        if cell.group in ("dense", "off-grid"):
            self.measure_dense_peers(problem, self.dense_peers)
        elif cell.group == "mask" and (mode := self.flex):
            ms = self.peer_milliseconds("flex", lambda: peers.flex(problem, mode))
            self.report.add_peers(cell.name, {"flex_ms": ms} if ms else {})

    def measure_kiln(self, result: Result, problem: Problem, reference: Reference) -> None:
        figures, group = result.figures, result.group
        self.clock.wait()
        began, compiles = time.perf_counter(), self.library.compiles()
        call = Call(self.library, problem, result.schedule)
        if group == "compile":
            call.forward()
            self.clock.wait()
            figures["first_forward_s"] = time.perf_counter() - began
            figures["compiles"] = self.library.compiles() - compiles

        result.error = reference.error_of(call.forward)
        if group in ("mask", "plan"):
            figures["plan_bytes"] = call.plan()
            result.error = max(result.error, reference.error_of(call.forward_planned))

        if group in ("dense", "off-grid", "long"):
            slow_host = problem.cell.outruns_host
            figures["ms"] = self.clock.milliseconds(call.forward, slow_host=slow_host)
        elif group == "mask":
            figures["planning_included_ms"] = self.clock.milliseconds(call.forward)
            figures["ms"] = self.clock.milliseconds(call.forward_planned)
        elif group == "plan":
            figures["plan_us"] = 1e3 * self.clock.milliseconds(call.plan, slow_host=True)
        elif group == "launch":
            figures["host_us"] = 1e6 * self.host_seconds(call, problem.q.is_cuda)
        elif group == "graph" and problem.q.is_cuda:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                Call(self.library, problem, result.schedule).forward()
            result.error = max(result.error, reference.error_of(graph.replay))
            figures["ms"] = self.clock.milliseconds(graph.replay)
        if "ms" in figures:
            figures["tflops"] = problem.flops() / figures["ms"] / 1e9
        if self.profile:
            print_kernel_times(result.cell, call.forward)
        self.clock.wait()

    def host_seconds(self, call: Call, on_gpu: bool) -> float:
        """The median over batches of launches, each into an empty queue."""

        def batch() -> float:
            self.clock.wait()
            return call.host_seconds(HOST_TIME_LAUNCHES if on_gpu else 1)

        return statistics.median(batch() for _ in range(HOST_TIME_BATCHES))

    def measure_dense_peers(
        self, problem: Problem, makers: dict[str, Callable[[Problem], Work]]
    ) -> None:
        figures = {}
        for name, make in makers.items():
            if ms := self.peer_milliseconds(
                name, functools.partial(make, problem), problem.cell.outruns_host
            ):
                figures[name] = problem.flops() / ms / 1e9
        self.report.add_peers(problem.cell.name, figures)

    def peer_milliseconds(
        self, name: str, make: Callable[[], Work], slow_host: bool = False
    ) -> float | None:
        try:
            return self.clock.milliseconds(make(), slow_host=slow_host)
        except Exception as error:  # Whatever stops a peer must not cost the rest of the run.
            print(f"{name} did not run: {str(error)[:200]!r}", flush=True)
            return None

    def calibrate(self, cells: list[Cell]) -> None:
        """Times cuDNN on those of `cells` that are needed to scale the recorded figures."""
        for cell in cells:
            if cell.name in peers.CALIBRATION_CELLS:
                self.measure_dense_peers(Problem(cell, self.device), {"cudnn": peers.cudnn})
