"""Faults that only a device can see."""

from . import _library


def check() -> None:
    """Waits for the devices, and raises the first fault that a kernel has recorded.

    A fault is an index, page, offset or length out of range, an append past the end of a cache, or
    a rotary position past its table. No launch waits to learn of one, so otherwise a later call
    raises it. Either way it is an `ArgumentError`, and is raised once.
    """
    _library.check(_library.lib.kiln_check())
