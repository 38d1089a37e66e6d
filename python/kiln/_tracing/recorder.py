"""A trace: a program as text, and beside it the numbers and tensors that may vary between calls.

The text is "kiln trace 2" and then the steps, with ";" between them all. A step's operands
are earlier steps' indices.

    field NAME               an argument of the function
    bool 0, bool 1           a truth value
    int N, float N           `integers[N]` or `reals[N]`
    double N                 `reals[N]`, as a float64
    index N                  `integers[N]`, from 0 to LARGEST_INDEX, and never compiled in
    read N DTYPE I...        an element of `tables[N]`, and then @LINE:FILE, quoted as in a URL
    contains R A             whether A is in the row of a table that ends at the read R
    OP A...                  an operation of the C API
    mask A, score A          a result

torch.export stores the text, so every version must stay readable. Raise TEXT_VERSION when it gains
anything. Version 1 has no header, no `double`, no `contains` and no lines.
"""

import functools
import linecache
import math
import numbers
import os
import re
import sys
import urllib.parse
from typing import Any, NoReturn

import torch
import torch.fx.traceback

from .._errors import TraceError

TEXT_TAG, TEXT_VERSION = "kiln trace", 2
BOOL, INT, FLOAT, DOUBLE = 0, 1, 2, 3  # In the order of promotion.
KIND_NAMES = ("a boolean", "an integer", "a float", "a float")
KIND_DTYPES = (torch.bool, torch.int64, torch.float32, torch.float64)
LARGEST_INDEX = 2**30  # Its sum with a position still fits in 32 bits.
_TABLE_DTYPES = {
    torch.bool: "bool",
    torch.int32: "int32",
    torch.int64: "int64",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
    torch.float64: "float64",
}
_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(torch.__file__) + os.sep,
)

Location = tuple[str, int]
UNKNOWN_LOCATION = "<torch.compile>", 0


def user_location() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _source_location(location: Location) -> Location:
    """Where a graph is being run, this is the line from which its current node came."""
    frames = re.findall(
        r'File "(.*)", line (\d+)', torch.fx.traceback.get_current_meta().get("stack_trace") or ""
    )
    for file, line in reversed(frames):
        if not file.startswith(_LIBRARIES):
            return file, int(line)
    return UNKNOWN_LOCATION if location[0].startswith("<eval_with_key>") else location


@functools.lru_cache(maxsize=1024)
def _spelled(location: Location) -> str:
    return f" @{location[1]}:{urllib.parse.quote(os.fsencode(location[0]))}"


def refuse(message: str, location: Location | None = None) -> NoReturn:
    file, line = location or user_location()
    source = linecache.getline(file, line).strip()
    raise TraceError(f"{file}:{line}: {message}" + (f"\n    {source}" if source else ""))


def kind_of_dtype(dtype: torch.dtype) -> int:
    if dtype.is_complex or dtype == torch.uint64:
        refuse(f"cannot trace values of {dtype}; use real ones that float64 or int64 holds")
    if dtype == torch.float64:
        return DOUBLE
    return FLOAT if dtype.is_floating_point else BOOL if dtype == torch.bool else INT


class Value:
    """The result of one step. Its dtype is PyTorch's, which may be narrower than its kind."""

    __slots__ = ("dtype", "index", "kind")

    def __init__(self, index: int, kind: int, dtype: torch.dtype | None = None) -> None:
        self.index = index
        self.kind = kind
        self.dtype = dtype or KIND_DTYPES[kind]


def _moved_number(number: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A CUDA graph cannot capture a copy from the host, so it keeps the value, as PyTorch's do."""
    is_plain = type(number) is torch.Tensor and number.is_cpu and not number.requires_grad
    if is_plain and device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return torch.full((), number.item(), dtype=number.dtype, device=device)
    return number.to(device)


class Trace:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.steps: list[str] = []
        self.locations: list[Location] = []
        self.integers: list[int] = []
        self.index_count = 0  # The first of `integers` are those of `index` steps.
        self.reals: list[float] = []
        self.tables: list[torch.Tensor] = []
        self.differentiable = torch.is_grad_enabled()
        self.finished = False
        self.variant: Any = None  # Its kernels and numbers, once a call has looked them up.
        self._captured: list[torch.Tensor] = []  # Each table, before any conversion.

    def text(self) -> str:
        return ";".join([f"{TEXT_TAG} {TEXT_VERSION}", *self.steps])

    def code(self) -> str:
        """The text without its source lines."""
        return ";".join([step.partition(" @")[0] for step in self.steps])

    def field_of(self, x: Value) -> str | None:
        """The name of the function's argument, if `x` is one."""
        step = self.steps[x.index]
        return step[len("field ") :] if step.startswith("field ") else None

    def step(self, head: str, kind: int, *operands: Value) -> Value:
        self.steps.append(head + "".join([f" {operand.index}" for operand in operands]))
        self.locations.append(user_location())
        return Value(len(self.steps) - 1, kind)

    def kind_of(self, x: object) -> int | None:
        if isinstance(x, Value):
            return x.kind
        if isinstance(x, (bool, torch.SymBool)):
            return BOOL
        if isinstance(x, (int, torch.SymInt)):
            return INT
        if isinstance(x, (float, torch.SymFloat)):
            return FLOAT
        if isinstance(x, numbers.Real):
            return INT if isinstance(x, numbers.Integral) else FLOAT
        return None

    def common_kind(self, *operands: object) -> int:
        common = BOOL
        for operand in operands:
            kind = self.kind_of(operand)
            if kind is None:
                refuse(f"cannot compute with a {type(operand).__name__}; use a number or a tensor")
            common = max(common, kind)
        return common

    def cast(self, x: Any, kind: int) -> Value:
        """`x` is a Value or a Python number."""
        if not isinstance(x, Value):
            return self._number(x, kind)
        if x.kind == kind:
            return x
        if kind == BOOL:
            return self.step("not_equal", BOOL, x, self._number(0, x.kind))
        return self.step({INT: "to_int", FLOAT: "to_float", DOUBLE: "to_double"}[kind], kind, x)

    def apply(self, op: str, kind: int, *operands: Any, gives: int | None = None) -> Value:
        """Converts the operands to `kind` first."""
        values = [self.cast(operand, kind) for operand in operands]
        return self.step(op, kind if gives is None else gives, *values)

    def index(self, x: int) -> Value:
        """Only before the functions run."""
        self.integers.append(x)
        self.index_count += 1
        return self.step(f"index {self.index_count - 1}", INT)

    def read(self, tensor: torch.Tensor, indices: list[Value]) -> Value:
        place = self._place_of(tensor)
        head = f"read {place} {_TABLE_DTYPES[self.tables[place].dtype]}"
        value = self.step(head, kind_of_dtype(tensor.dtype), *indices)
        self.steps[-1] += _spelled(_source_location(self.locations[-1]))
        return Value(value.index, value.kind, tensor.dtype)

    def _place_of(self, tensor: torch.Tensor) -> int:
        for place, known in enumerate(self._captured):
            if known is tensor:
                return place
        self._captured.append(tensor)
        if tensor.dtype not in _TABLE_DTYPES:
            tensor = tensor.to(KIND_DTYPES[kind_of_dtype(tensor.dtype)])
        if tensor.dim() == 0 and tensor.device != self.device:
            tensor = _moved_number(tensor, self.device)  # PyTorch lets these mix with any device.
        self.tables.append(tensor)
        return len(self.tables) - 1

    def _number(self, x: Any, kind: int) -> Value:
        self.common_kind(x)
        if kind == BOOL:
            return self.step("bool 1" if x else "bool 0", BOOL)
        if kind == INT:
            self.integers.append(x if isinstance(x, torch.SymInt) else int(x))
            return self.step(f"int {len(self.integers) - 1}", INT)
        if isinstance(x, (torch.SymInt, torch.SymFloat)):
            # A graph cannot pass a float that varies to an operator, except in a tensor.
            return self.read(torch.ones((), dtype=KIND_DTYPES[kind], device=self.device) * x, [])
        if x == 0 and math.copysign(1, x) < 0:  # As a number, it would pass for 0.0.
            return self.step("negate", kind, self._number(0.0, kind))
        self.reals.append(float(x))
        return self.step(f"{'float' if kind == FLOAT else 'double'} {len(self.reals) - 1}", kind)
