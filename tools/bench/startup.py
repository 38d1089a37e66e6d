"""A variant's first calls, each in a new process whose caches are all empty.

The processes import, start CUDA and compute their references side by side. Then each is timed while
the others wait.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from unittest.mock import patch

import torch
from torch import Tensor

import clocks
from cell import Cell, Setup
from measure import Judge, gradients, make
from results import Result, Timing
from worker import Worker

# Each has the cell whose call it makes, and whether the backward follows.
JOBS = {
    f"startup/{variant}-{calls}": (f"masks/{variant}", calls == "both")
    for variant in ("window1024", "documents", "relbias")
    for calls in ("both", "forward")
}


@cache
def problem(name: str, setup: Setup) -> tuple[Cell, Judge, Tensor]:
    """The cell, its judge, and a gradient for its result. None of this calls Kiln."""
    cell = make(JOBS[name][0], setup, peers=())
    return cell, Judge(cell), torch.randn_like(cell.leaves[0])


def get_ready(name: str, setup: Setup) -> Result:
    problem(name, setup)
    return {}


def time_first_calls(name: str, setup: Setup) -> Result:
    (cell, judge, dout), has_backward = problem(name, setup), JOBS[name][1]
    outs = []

    def first_calls() -> None:
        with torch.set_grad_enabled(has_backward):
            outs.append(cell.sides["kiln"]())
        if has_backward:
            gradients(cell, outs[0], dout)
        if not setup.is_tiny:
            torch.cuda.synchronize()

    timing: Timing = {"forward": round(clocks.once(first_calls), 1)}
    judge.check_forward(outs[0], timing)
    if has_backward:
        judge.check_backward(outs[0], timing)
    return {"work": {}, "sides": {"kiln": timing}}


def time_jobs(names: list[str], setup: Setup, timeout: float) -> Iterator[tuple[str, Result]]:
    with ExitStack() as stack:
        workers = {}
        for name in names:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            with patch.dict(os.environ, KILN_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1"):
                workers[name] = Worker(timeout)
            stack.callback(workers[name].stop)
        with ThreadPoolExecutor(len(JOBS)) as pool:
            ready = list(pool.map(lambda n: workers[n].run(partial(get_ready, n, setup)), names))
        for name, failure in zip(names, ready, strict=True):
            yield name, failure or workers[name].run(partial(time_first_calls, name, setup))
