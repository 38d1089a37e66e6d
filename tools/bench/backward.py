"""Runs backward cells: Kiln under each schedule, checked and timed, and then its peers."""

import functools
import traceback
from collections.abc import Callable

import backward_peers
import peers
from cells import Cell, Problem
from gradients import GradientReference, Gradients
from kernel_times import print_kernel_times
from measure import Bench
from report import Result
from shim import BackwardCall, Call, KilnError
from timing import Work

FLOPS_OVER_FORWARD = 2.5


class BackwardBench(Bench):
    """A Bench that runs backward cells too."""

    def load(self, problem: Problem, schedule: str) -> Call:
        if not problem.cell.is_backward:
            return super().load(problem, schedule)
        # Only a launch loads the backward's kernels.
        call = BackwardCall(self.library, Gradients(problem), schedule)
        call.forward()
        call.backward()
        return call

    def run(self, cell: Cell, schedules: list[str]) -> None:
        try:
            (self.run_backward if cell.is_backward else super().run)(cell, schedules)
        except Exception:  # Whatever stops a cell must not cost the rest of the run.
            traceback.print_exc()
            self.report.add(Result(cell.name, cell.group, ""))

    def run_backward(self, cell: Cell, schedules: list[str]) -> None:
        gradients = Gradients(Problem(cell, self.device))
        reference = GradientReference(gradients)
        flops = FLOPS_OVER_FORWARD * gradients.problem.flops()
        for schedule in schedules:
            result = self.measure_backward(gradients, reference, schedule)
            if "ms" in result.figures:
                result.figures["tflops"] = flops / result.figures["ms"] / 1e9
            self.report.add(result)

        if cell.group in ("dense-bwd", "off-grid-bwd"):
            self.measure_backward_peers(gradients, self.dense_peers)
        elif cell.group != "mask-bwd":
            ordinary = self.measure_backward(gradients.ordinary(), reference, "")
            if ordinary.passed:
                self.report.add_peers(cell.name, {"ordinary_ms": ordinary.figures["ms"]})
            else:
                ordinary.schedule = "(the ordinary backward)"
                self.report.add(ordinary)
        elif mode := self.flex:
            forward = functools.partial(backward_peers.flex, mode=mode)
            ms = self.backward_milliseconds("flex", forward, gradients)
            self.report.add_peers(cell.name, {"flex_bwd_ms": ms} if ms else {})

    def measure_backward(
        self, gradients: Gradients, reference: GradientReference, schedule: str
    ) -> Result:
        cell = gradients.problem.cell
        result = Result(cell.name, cell.group, schedule)
        try:
            call = BackwardCall(self.library, gradients, schedule)
            call.forward()
            result.error = reference.error_of(gradients, call.backward)
            result.figures["ms"] = self.clock.milliseconds(
                call.backward, slow_host=cell.outruns_host
            )
            if self.profile:
                print_kernel_times(cell.name, call.backward)
        except KilnError as error:
            result.refusal = str(error)
        return result

    def backward_milliseconds(
        self, name: str, forward: Callable[[Problem], Work], gradients: Gradients
    ) -> float | None:
        return self.peer_milliseconds(
            name,
            lambda: backward_peers.backward_of(forward, gradients),
            gradients.problem.cell.outruns_host,
        )

    def measure_backward_peers(
        self, gradients: Gradients, forwards: dict[str, Callable[[Problem], Work]]
    ) -> None:
        figures = {}
        for name, forward in forwards.items():
            if ms := self.backward_milliseconds(name, forward, gradients):
                figures[f"{name}_bwd"] = FLOPS_OVER_FORWARD * gradients.problem.flops() / ms / 1e9
        self.report.add_peers(gradients.problem.cell.name, figures)

    def calibrate_backward(self, cells: list[Cell]) -> None:
        """Times cuDNN on those of `cells` that are needed to scale the recorded figures."""
        for cell in cells:
            if cell.name in backward_peers.CALIBRATION_CELLS:
                gradients = Gradients(Problem(cell, self.device))
                self.measure_backward_peers(gradients, {"cudnn": peers.cudnn})
