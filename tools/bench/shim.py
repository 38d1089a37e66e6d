"""Kiln, reached through shim.cpp."""

import ctypes
import weakref
from pathlib import Path

import torch

from cells import Problem
from gradients import Gradients

Dims = ctypes.c_int64 * 5


class KilnError(Exception):
    pass


class BenchTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int64),
        ("shape", Dims),
        ("strides", Dims),
    )


def describe(tensor: torch.Tensor | None) -> BenchTensor:
    if tensor is None:
        return BenchTensor()
    return BenchTensor(tensor.data_ptr(), tensor.dim(), Dims(*tensor.shape), Dims(*tensor.stride()))


def check(message: bytes | None) -> None:
    if message is not None:
        raise KilnError(message.decode())


class Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        forward = ("create", "forward", "plan", "forward_planned", "host_time")
        for name in (*forward, "set_backward", "backward", "example", "example_launch"):
            getattr(self.c, f"kiln_bench_{name}").restype = ctypes.c_char_p
        self.c.kiln_bench_compiles.restype = ctypes.c_uint64

    def compiles(self) -> int:
        return int(self.c.kiln_bench_compiles())


class Call:
    """Kiln's attention for one problem and schedule, on the current stream."""

    def __init__(self, library: Library, problem: Problem, schedule: str) -> None:
        self._c = library.c
        self._problem = problem  # Keeps the tensors alive.
        self._handle = ctypes.c_void_p()
        self._stream = ctypes.c_void_p(
            torch.cuda.current_stream().cuda_stream if problem.q.is_cuda else None
        )
        table = problem.table
        tensors = (problem.q, problem.k, problem.v, problem.out, problem.lse, table)
        check(
            self._c.kiln_bench_create(
                problem.cell.variant.encode(),
                ctypes.c_int64(problem.cell.size),
                schedule.encode(),
                (BenchTensor * len(tensors))(*map(describe, tensors)),
                ctypes.c_bool(problem.cell.dtype == torch.float16),
                ctypes.c_bool(table is not None and not table.is_floating_point()),
                ctypes.byref(self._handle),
            )
        )
        weakref.finalize(self, self._c.kiln_bench_destroy, self._handle)

    def forward(self) -> None:
        check(self._c.kiln_bench_forward(self._handle, self._stream))

    def plan(self) -> int:
        """Makes a plan for `forward_planned`, and returns its size in bytes."""
        size = ctypes.c_uint64()
        check(self._c.kiln_bench_plan(self._handle, self._stream, ctypes.byref(size)))
        return size.value

    def forward_planned(self) -> None:
        check(self._c.kiln_bench_forward_planned(self._handle, self._stream))

    def host_seconds(self, count: int) -> float:
        seconds = ctypes.c_double()
        check(
            self._c.kiln_bench_host_time(
                self._handle, self._stream, ctypes.c_int64(count), ctypes.byref(seconds)
            )
        )
        return seconds.value


class BackwardCall(Call):
    """The forward has its default schedule, and `schedule` is the backward's."""

    def __init__(self, library: Library, gradients: Gradients, schedule: str) -> None:
        super().__init__(library, gradients.problem, "")
        self._gradients = gradients  # Keeps the tensors alive.
        tensors = (gradients.dout, gradients.dq, gradients.dk, gradients.dv, gradients.dtable)
        check(
            self._c.kiln_bench_set_backward(
                self._handle,
                schedule.encode(),
                ctypes.c_bool(gradients.deterministic),
                (BenchTensor * len(tensors))(*map(describe, tensors)),
            )
        )

    def backward(self) -> None:
        check(self._c.kiln_bench_backward(self._handle, self._stream))
