"""Records what a rank of ring attention does."""

import ctypes
import functools
from typing import NamedTuple

import torch.distributed as dist

from kiln import _backward, _launch
from kiln._library import lib


class EmulatorCounters(ctypes.Structure):
    """As in <kiln/device.h>, which the C API does not cover."""

    _fields_ = (
        ("total", ctypes.c_uint64 * 2),
        ("tensors", ctypes.c_uint64 * 6),
        ("mma_flops", ctypes.c_uint64),
        ("instructions", ctypes.c_uint64),
        ("launches", ctypes.c_uint64),
    )


emulator_counters = ctypes.CFUNCTYPE(EmulatorCounters)(("_ZN4kiln17emulator_countersEv", lib))


class Pair(NamedTuple):
    """One pass over a chunk of queries and a chunk of keys."""

    q_start: int
    k_start: int
    flops: int
    kernels: int


class Transfers:
    def __init__(self, works, events):
        self.works, self.events = works, events
        events.append("<")

    def wait(self):
        self.events.append(">")
        for work in self.works:
            work.wait()


class Watch:
    """For one forward and its backward. In `events`, transfers start at < and are waited for at >,
    and x is a pair."""

    def __init__(self, monkeypatch):
        self.pairs, self.events = [], []
        for module, name in (_launch, "forward"), (_backward, "backward"):
            monkeypatch.setattr(module, name, functools.partial(self._run, getattr(module, name)))
        start = dist.batch_isend_irecv
        monkeypatch.setattr(dist, start.__name__, lambda ops: [Transfers(start(ops), self.events)])

    def _run(self, launch, variant, *arguments):
        before = emulator_counters()
        result = launch(variant, *arguments)
        after = emulator_counters()
        work = after.mma_flops - before.mma_flops, after.launches - before.launches
        self.pairs.append(Pair(*variant.numbers[:2], *work))
        self.events.append("x")
        return result

    def assert_transfers_surround_steps(self, ranks):
        forward = "<xxxx>" * (ranks - 1) + "xxxx"
        away = "xxxx" if ranks == 2 else "<xxxx>" * (ranks - 1)
        assert "".join(self.events) == f"{forward}<xx>{away}<xx>"

    def assert_mma_only_where(self, visible, ranks):
        rows, columns = (length // (2 * ranks) for length in visible.shape[2:])
        counts = [visible[..., q : q + rows, k : k + columns].sum() for q, k, *_ in self.pairs]
        assert len(counts) == 2 * 4 * ranks and 0 in counts
        # Every backward launch also sums delta by MMAs, whatever it sees.
        of_delta = min(pair.flops for pair in self.pairs[4 * ranks :])
        for place, (count, pair) in enumerate(zip(counts, self.pairs, strict=True)):
            flops = pair.flops - (of_delta if place >= 4 * ranks else 0)
            assert flops > count if count else flops == 0, pair
