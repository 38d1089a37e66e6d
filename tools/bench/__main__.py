"""Times Kiln beside whichever peers are installed, and checks every result.

Workers first compile the cells side by side. Then each cell has the GPU alone, in the worker that
compiled it.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from queue import SimpleQueue

import torch

import engines
import kiln
import startup
from cell import Setup
from measure import CELLS, time_cell, warm_up
from results import DIRECTIONS, Result, mean, ratio, section_of, times
from worker import Worker

WORKER_ENVIRONMENT = {
    # Each worker has one core.
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # The peers would otherwise use the network.
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 tools/bench", description=__doc__)
    add = parser.add_argument
    add("cells", nargs="*", default=["*"], help="sections, or globs such as 'dense/d128-*'")
    add("--json", type=Path, help="a file for the results, written again after each cell")
    add("--peers", nargs="*", help="time only these peers beside Kiln")
    add("--schedule", default="", help="OPTION=VALUE,... for Kiln's forward")
    add("--backward-schedule", default="", help="the same for the backward's main kernel")
    add("--workers", type=int, default=min(16, len(os.sched_getaffinity(0))), help="processes")
    add("--timeout", type=float, default=150, help="seconds after which a cell has failed")
    add("--emulator", action="store_true", help="tiny cells with no GPU, to test this program")
    return parser.parse_args()


def without_repeats(names: list[str]) -> list[str]:
    """Once they are tiny, these sections' cells hardly differ, and the first two stand for all."""
    sections = "deterministic/", "invariant/", "pages/", "random/", "short/"
    repeats = {n for start in sections for n in [n for n in names if n.startswith(start)][2:]}
    repeats.update(list(startup.JOBS)[1:])  # Each takes a process.
    return [name for name in names if name not in repeats]


def select(patterns: list[str], has_gpu: bool) -> list[str]:
    """The cells that match, in the order of the patterns."""
    names: list[str] = []
    known = [*CELLS, *startup.JOBS, *(engines.JOBS if has_gpu and find_spec("vllm") else ())]
    for pattern in patterns:
        matches = [n for n in known if fnmatch(n, pattern) or n.startswith(f"{pattern}/")]
        if not matches:
            sys.exit(f"no cell matches {pattern}; there are {', '.join(known)}")
        names += matches if has_gpu or pattern != "*" else without_repeats(matches)
    return list(dict.fromkeys(names))


def warm_all(
    names: list[str], workers: list[Worker], setup: Setup, peers: list[str] | None
) -> dict[str, tuple[Worker, Result]]:
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    began = time.monotonic()

    def warm(name: str) -> tuple[Worker, Result]:
        worker = idle.get()
        result = worker.run(partial(warm_up, name, setup, peers))
        idle.put(worker)
        print(
            f"{time.monotonic() - began:4.0f} s: warmed {name}",
            result.get("failure", ""),
            flush=True,
        )
        return worker, result

    ordered = [name for name in CELLS if name in names]
    with ThreadPoolExecutor(len(workers)) as pool:
        return dict(zip(ordered, pool.map(warm, ordered), strict=True))


def time_cells(
    names: list[str], setup: Setup, arguments: argparse.Namespace
) -> Iterator[tuple[str, Result]]:
    count = 1 if setup.is_tiny else max(1, min(arguments.workers, len(names)))
    workers = [Worker(arguments.timeout) for _ in range(count)]
    try:
        warmed = warm_all(names, workers, setup, arguments.peers)
        for name in names:
            worker, warm = warmed[name]
            yield name, worker.run(partial(time_cell, name, setup, arguments.peers, warm))
    finally:
        for worker in workers:
            worker.stop()


def show(name: str, result: Result) -> None:
    for direction in DIRECTIONS:
        if counted := times(result, direction):
            speed = ratio(result, direction)
            each = "  ".join(f"{side} {us:,.0f}" for side, us in counted.items())
            print(f"{name:25} {direction:9}{f'{speed:.2f}x' if speed else '':7}{each} us")
    if "failure" in result:
        print(f"{name:25} FAILED: {result['failure']}")
    for side, timing in result.get("sides", {}).items():
        if timing.get("wrong"):
            print(f"{name:25} {side} is WRONG, with the error {timing.get('error', 'NaN')}")
        if "failure" in timing and not timing["failure"].startswith("ModuleNotFoundError"):
            print(f"{name:25} {side} failed: {timing['failure']}")


def show_means(results: dict[str, Result]) -> None:
    for section in dict.fromkeys(name.partition("/")[0] for name in results):
        for direction in DIRECTIONS:
            if speeds := mean(section_of(results, section), direction):
                print(f"{section:26}{direction:9}{speeds}")


def has_passed(result: Result) -> bool:
    ours = result.get("sides", {}).get("kiln")
    return ours is not None and not ours.get("wrong") and "failure" not in ours


def main() -> int:
    arguments = parse_arguments()
    names = select(arguments.cells, not arguments.emulator)
    if not arguments.emulator and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; --emulator tests this program without one")
    device = "cpu" if arguments.emulator else "cuda"
    setup = Setup(device, arguments.schedule, arguments.backward_schedule)
    machine = "emulator" if setup.is_tiny else torch.cuda.get_device_name()
    origin = (
        f"Kiln {kiln.__version__}, {machine}, PyTorch {torch.__version__}, {time.strftime('%F')}"
    )
    is_default = setup == Setup("cuda") and "KILN_TARGET" not in os.environ
    print(origin, flush=True)

    os.environ.update(WORKER_ENVIRONMENT)
    results: dict[str, Result] = {}
    for name, result in chain(
        time_cells([name for name in names if name in CELLS], setup, arguments),
        startup.time_jobs([n for n in names if n in startup.JOBS], setup, arguments.timeout),
        engines.time_jobs([name for name in names if name in engines.JOBS], setup, arguments.peers),
    ):
        results[name] = result | {"origin": origin}
        show(name, result)
        sys.stdout.flush()
        if arguments.json:
            arguments.json.write_text(json.dumps({"is_default": is_default, "cells": results}))
    show_means(results)
    failed = [name for name, result in results.items() if not has_passed(result)]
    print(f"Failed: {', '.join(failed)}" if failed else "No cell failed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
