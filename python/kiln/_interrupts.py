"""Runs Python's signal handlers while the library compiles, so that Ctrl-C ends the call."""

import atexit
import ctypes
from collections.abc import Iterator

from ._library import hook_failure, lib


def _answers() -> Iterator[bool]:
    """Whether a handler has just raised.

    Python runs pending handlers as soon as it runs any code. A function would meet their exception
    before it had entered a `try`, but a generator resumes inside one.
    """
    has_raised = False
    while True:
        try:
            while True:
                yield has_raised
                has_raised = False
        except GeneratorExit:
            return
        except BaseException as error:  # It cannot pass through the library.
            hook_failure.interruption = error
            has_raised = True


_Check = ctypes.CFUNCTYPE(ctypes.c_int)
_answer = _answers().__next__
_answer()
_CHECK = _Check(_answer)

lib.kiln_set_interrupt_check(_CHECK)
atexit.register(lib.kiln_set_interrupt_check, _Check())  # That is a null pointer.
