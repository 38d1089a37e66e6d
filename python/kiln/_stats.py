"""What this process has done so far."""

import ctypes

from ._c_api import kiln_counters
from ._library import check, lib

sdpa_calls = {"sdpa_on_kiln": 0, "sdpa_on_pytorch": 0}


def stats() -> dict[str, int]:
    """Where this process has got its kernels from: `compiles`, `disk_hits` and `memory_hits`. How
    many `emulated_launches` it has made. And where the calls that the SDPA switch saw have run:
    `sdpa_on_kiln` and `sdpa_on_pytorch`."""
    counters = kiln_counters(ctypes.sizeof(kiln_counters))
    check(lib.kiln_stats(counters))
    names = "compiles", "disk_hits", "memory_hits", "emulated_launches"
    return {name: getattr(counters, name) for name in names} | sdpa_calls
