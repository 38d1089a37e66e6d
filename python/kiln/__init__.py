"""Attention for PyTorch, with masks and score functions compiled from plain Python."""

from . import _flops as _flops  # It registers Kiln's formulas with FlopCounterMode.
from . import _huggingface, compat, distributed, linear
from . import _interrupts as _interrupts  # It lets Ctrl-C end a compile.
from ._attention import Attention, attention
from ._cache import append, quantize, rotate_queries
from ._errors import ArgumentError, Error, TraceError
from ._explain import Explanation, explain
from ._faults import check
from ._kernel import Kernel
from ._library import lib as _lib
from ._memory import release_memory
from ._merge import merge
from ._offline import check_sequences
from ._plan import Plan, reserve_multiprocessors
from ._sequences import Prefix, Rotary, Scales, Sequences
from ._stats import stats

__all__ = [
    "ArgumentError",
    "Attention",
    "Error",
    "Explanation",
    "Kernel",
    "Plan",
    "Prefix",
    "Rotary",
    "Scales",
    "Sequences",
    "TraceError",
    "append",
    "attention",
    "check",
    "check_sequences",
    "compat",
    "distributed",
    "explain",
    "linear",
    "merge",
    "quantize",
    "release_memory",
    "reserve_multiprocessors",
    "rotate_queries",
    "stats",
]
__version__: str = _lib.kiln_version().decode()

_huggingface.register_on_import()
