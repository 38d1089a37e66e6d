"""Loads libkiln.so, and turns its statuses into exceptions and its handles into objects."""

import ctypes
import os
import threading
import weakref
from pathlib import Path

import torch

from . import _c_api as c
from ._errors import ArgumentError, Error, TraceError

_ERRORS = {
    c.KILN_ERROR_ARGUMENT: ArgumentError,
    c.KILN_ERROR_TRACE: TraceError,
    c.KILN_ERROR_MEMORY: torch.OutOfMemoryError,
}


def _find() -> Path:
    if chosen := os.environ.get("KILN_LIBRARY"):
        return Path(chosen)
    package = Path(__file__).resolve().parent
    installed, in_checkout = package / "libkiln.so", package.parents[1] / "build/lib/libkiln.so"
    return in_checkout if not installed.exists() and in_checkout.exists() else installed


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(_find()))
        for name, (result, *parameters) in c.SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load Kiln's library: {error}. Install the package with pip, run "
            "tools/dev build in a checkout, or set KILN_LIBRARY to the path of libkiln.so"
        ) from error
    return library


lib = _load()


# Within this thread's last call, the allocator raised its `error`, or a signal handler raised its
# `interruption`.
hook_failure = threading.local()


def check(status: int) -> None:
    if not status:
        return
    if "interruption" in vars(hook_failure):
        raise vars(hook_failure).pop("interruption")
    if status == c.KILN_ERROR_MEMORY and "error" in vars(hook_failure):
        raise vars(hook_failure).pop("error")
    raise _ERRORS.get(status, Error)(lib.kiln_last_error().decode(errors="replace"))


class Handle:
    """Owns the pointer, `value`, that `kiln_KIND_HOW(*arguments)` gives."""

    def __init__(self, kind: str, *arguments: object, how: str = "create") -> None:
        self.value = ctypes.POINTER(getattr(c, f"kiln_{kind}"))()
        check(getattr(lib, f"kiln_{kind}_{how}")(*arguments, self.value))
        # At exit the driver may be gone already.
        weakref.finalize(self, getattr(lib, f"kiln_{kind}_destroy"), self.value).atexit = False
