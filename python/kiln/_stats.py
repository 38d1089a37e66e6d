"""What this process has done so far."""

from . import _library

sdpa_calls = {"sdpa_on_kiln": 0, "sdpa_on_pytorch": 0}


def stats() -> dict[str, int]:
    """Where this process has got its kernels from: `compiles`, `disk_hits` and `memory_hits`. And
    where the calls that the SDPA switch saw have run: `sdpa_on_kiln` and `sdpa_on_pytorch`."""
    return _library.stats() | sdpa_calls
