"""A user's routine on real tensors, with no autograd."""

import ctypes
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _c_api as c
from ._call import _bind_number, _describe, stream_of
from ._errors import ArgumentError
from ._layout import ALIGNMENT, E4M3
from ._library import Handle, check, lib

DTYPES = {"bool": torch.bool, "i8": torch.int8, "i32": torch.int32, "i64": torch.int64}
DTYPES |= {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
DTYPES |= {"e4m3": E4M3}


class Parameter(NamedTuple):
    name: str
    dtype: torch.dtype
    rank: int
    is_table: bool
    shape: tuple[str, ...]  # Each size, in postfix order.


class Signature(NamedTuple):
    """Plain data, which Dynamo can trace through."""

    key: str  # All that is needed to load the routine again, and what it then must be.
    name: str
    inputs: tuple[Parameter, ...]
    integers: tuple[Parameter, ...]
    reals: tuple[Parameter, ...]
    in_place: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]


def _signature_of(key: str, description: c.kiln_routine_description) -> Signature:
    groups: dict[str, list[Parameter]] = {group: [] for group in Signature._fields[2:]}
    for given in description.parameters[: description.parameter_count]:
        shape = tuple(size.decode() for size in given.shape[: given.rank]) if given.shape else ()
        dtype = DTYPES[given.dtype.decode()]
        if given.rank == 0:
            group = "reals" if dtype.is_floating_point else "integers"
        else:
            roles = {c.KILN_ROLE_OUTPUT: "outputs", c.KILN_ROLE_IN_PLACE: "in_place"}
            group = roles.get(given.role, "inputs")
        name = given.name.decode()
        groups[group].append(Parameter(name, dtype, given.rank, bool(given.is_table), shape))
    return Signature(key, description.name.decode(), *map(tuple, groups.values()))


def _description_of(handle: Handle) -> Any:
    description = ctypes.POINTER(c.kiln_routine_description)()
    check(lib.kiln_routine_describe(handle.value, description))
    return description.contents


def _evaluate(size: str, arguments: Mapping[str, Any]) -> Any:
    """The extents and scalars may be symbolic."""
    stack: list[Any] = []
    for word in size.split():
        if word[0] == "@":
            name, _, dim = word[1:].partition(".")
            stack.append(arguments[name].shape[int(dim)] if dim else arguments[name])
        elif word[-1].isdigit():
            stack.append(int(word))
        else:
            b, a = stack.pop(), stack.pop()
            stack.append(_OPERATIONS[word](a, b))
    return stack[-1]


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "floor_divide": lambda a, b: a // b if b != 0 else 0,
    "min": lambda a, b: torch.sym_min(a, b),
    "max": lambda a, b: torch.sym_max(a, b),
}


def empty_output(output: Parameter, arguments: Mapping[str, Any], neighbour: Tensor) -> Tensor:
    shape = [_evaluate(size, arguments) for size in output.shape]
    if any(size < 0 for size in shape):
        raise ArgumentError(f"these arguments would give '{output.name}' the shape {shape}")
    return neighbour.new_empty(shape, dtype=output.dtype)


def _loadable(x: Tensor) -> Tensor:
    """`x`, or else a copy whose rows are dense and aligned, as those of tiles must be."""
    multiple, (*outer, last) = ALIGNMENT // x.element_size(), x.stride()
    if last == 1 and x.data_ptr() % ALIGNMENT == 0 and not any(s % multiple for s in outer):
        return x
    width = x.shape[-1]
    return x.new_empty((*x.shape[:-1], width + -width % multiple))[..., :width].copy_(x)


class Routine:
    def __init__(self, handle: Handle, key: str, is_backward: bool) -> None:
        self.handle, self.is_backward = handle, is_backward
        self.signature = _signature_of(key, _description_of(handle))
        self.backward: Routine | None = None
        self._tiled = {x.name for x in self.signature.inputs if not x.is_table}

    def launch(self, arguments: Mapping[str, Any]) -> None:
        """On the current stream of the tensors' device."""
        tensors = {
            name: _loadable(x) if name in self._tiled else x
            for name, x in arguments.items()
            if isinstance(x, Tensor)
        }
        leader, first = next(iter(tensors.items()))
        bindings = [_bind_number(name, x) for name, x in arguments.items() if name not in tensors]
        for name, x in tensors.items():
            tensor = ctypes.pointer(_describe(name, x, first.device, leader))
            bindings.append(c.kiln_binding(name.encode(), c.KILN_BIND_TENSOR, tensor=tensor))
        array, stream = (c.kiln_binding * len(bindings))(*bindings), stream_of(first.get_device())
        check(lib.kiln_routine_launch(self.handle.value, array, len(bindings), stream))

    def report(self) -> str:
        text = ctypes.c_char_p()
        check(lib.kiln_routine_report(self.handle.value, text))
        return (text.value or b"").decode(errors="replace")


# By key. A compiled graph may name one at any time, so they are never forgotten.
_routines: dict[str, Routine] = {}


def encoded(text: str) -> bytes:
    if "\0" in text:
        raise ArgumentError(f"{text!r} has a null character")
    return text.encode(errors="surrogateescape")


def load(
    path: str, name: str, constants: Sequence[str], schedule: str, flags: Sequence[str]
) -> Routine:
    def array(texts: Sequence[str]) -> tuple[Any, int]:
        return (ctypes.c_char_p * len(texts))(*map(encoded, texts)), len(texts)

    size = ctypes.sizeof(c.kiln_source_options)
    options = size, encoded(name), *array(constants), encoded(schedule), *array(flags)
    handles = [Handle("routine", encoded(path), c.kiln_source_options(*options), how="load")]
    if (backward := Handle("routine", handles[0].value, how="backward")).value:
        handles.append(backward)

    # PyTorch caches compiled graphs by the key, so it covers the backward too.
    fingerprints = [_description_of(handle).fingerprint.decode() for handle in handles]
    source = path, name, constants, schedule, flags
    routines = [
        Routine(handle, json.dumps([source, fingerprints, direction]), direction == 1)
        for direction, handle in enumerate(handles)
    ]
    routines[0].backward = routines[1] if backward.value else None
    _routines.update({routine.signature.key: routine for routine in routines})
    return routines[0]


def find(key: str) -> Routine:
    """A key from a pickle, or from a program that torch.export saved, is loaded on first use."""
    if key not in _routines:
        source = json.loads(key)[0]
        load(*source)
        if key not in _routines:
            raise ArgumentError(
                f"'{source[0]}' has changed since this kernel or program was saved; save it again, "
                "and for one that must last, load the kernel from an exported file"
            )
    return _routines[key]
