"""Describes PyTorch's tensors to the C API."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _c_api as c
from ._errors import ArgumentError
from ._library import check
from ._program import Kernels, Number
from ._sequences import TENSOR_COUNT, Serving, named_tensors

_DL_TYPES = {
    dtype: c.kiln_tensor_dtype(code, 8 * dtype.itemsize, 1)
    for code, dtypes in {
        c.KILN_DL_BOOL: [torch.bool],
        c.KILN_DL_INT: [torch.int8, torch.int32, torch.int64],
        c.KILN_DL_FLOAT: [torch.float16, torch.float32, torch.float64],
        c.KILN_DL_BFLOAT: [torch.bfloat16],
        c.KILN_DL_FLOAT8_E4M3FN: [torch.float8_e4m3fn],
    }.items()
    for dtype in dtypes
}
# The public calls build a Stream object, which takes microseconds. CPU builds lack this one.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def allows_tf32() -> bool:
    """Each of PyTorch's ways to turn TF32 on for matrix products shows here."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def default_scale(q: Tensor, scale: float | None) -> float | None:
    """Padding must not change the default."""
    return q.shape[3] ** -0.5 if scale is None and q.shape[3] % 8 else scale


def stream_of(device_index: int) -> int | None:
    return None if device_index < 0 else _raw_stream(device_index)  # type: ignore[misc]


@functools.lru_cache(maxsize=256)
def _fields_after_data(
    device: torch.device, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[object, ...]:
    """Making a kiln_tensor's parts takes a microsecond, so tensors that are alike share them."""
    device_type = c.KILN_DL_CUDA if device.type == "cuda" else c.KILN_DL_CPU
    place, dims = c.kiln_tensor_device(device_type, device.index or 0), ctypes.c_int64 * len(shape)
    return place, len(shape), _DL_TYPES[dtype], dims(*shape), dims(*strides)


def _describe(name: str, tensor: Tensor, device: torch.device, leader: str = "q") -> c.kiln_tensor:
    place, dtype = tensor.device, tensor.dtype
    if place != device and device.type != "meta":
        raise ArgumentError(f"{name} is on {place}, but {leader} is on {device}; move it there")
    if dtype not in _DL_TYPES:
        raise ArgumentError(f"{name} is {dtype}; cast it to int32, float32 or the like")
    fields = _fields_after_data(place, dtype, tensor.shape or (1,), tensor.stride() or (1,))
    return c.kiln_tensor(tensor.data_ptr(), *fields)


def fill(struct: Any, tensors: Mapping[str, Tensor | None]) -> dict[str, c.kiln_tensor]:
    """Sets a struct's size and tensors, which must be on the device of the first."""
    present = {name: x for name, x in tensors.items() if x is not None}
    leader = next(iter(present))
    device = present[leader].device
    described = {name: _describe(name, x, device, leader) for name, x in present.items()}
    struct.size = ctypes.sizeof(struct)
    for name, description in described.items():
        setattr(struct, name, ctypes.pointer(description))
    return described


def launch(function: Callable[..., int], struct: Any, tensors: Mapping[str, Any]) -> None:
    """Makes one of the C API's small calls, on the current stream."""
    fill(struct, tensors)
    struct.stream = stream_of(next(iter(tensors.values())).get_device())
    check(function(struct))


# The scale, and dropout's probability and seed.
Options = tuple[float | None, float, Tensor | None]


MOST_CALLS = 64  # That a Variant keeps. Decoding brings a new shape at every step.


class Variant:
    """Kernels, and the numbers that one call gives them."""

    __slots__ = ("backward_calls", "calls", "kernels", "numbers", "source")

    def __init__(
        self, kernels: Kernels, numbers: Sequence[Number], source: tuple[Any, ...] = ()
    ) -> None:
        self.source = source  # The text, integers and reals, as an operator takes them.
        self.kernels = kernels
        self.numbers = numbers
        self.calls: dict[object, Any] = {}  # Forward calls to fill in again, by their layouts.
        self.backward_calls: dict[object, Any] = {}


class Call:
    """A kiln_call, and all the memory that it points to apart from the tensors' own."""

    def __init__(
        self,
        variant: Variant,
        tensors: dict[str, Tensor | None],
        tables: Sequence[Tensor],
        deterministic: bool = False,
        serving: Serving = (),
        kind: str = "attention",
    ) -> None:
        q: Any = tensors["q"]
        self._device = q.device
        self.handle = variant.kernels.handle(kind, deterministic, *serving[TENSOR_COUNT:])
        self.struct = c.kiln_call(attention=self.handle.value if kind == "attention" else None)
        self.struct.allow_tf32 = q.dtype is torch.float32 and allows_tf32()
        self.tensors = fill(self.struct, tensors | named_tensors(serving))
        self.tables = [_describe("a captured tensor", table, self._device) for table in tables]

        kernels = variant.kernels
        bindings = [_bind_table(place, table) for place, table in enumerate(self.tables)]
        bindings += [_bind_number(f"number{s}", variant.numbers[s]) for s in kernels.scalars]
        for name, (place, dim) in kernels.extents.items():
            bindings.append(_bind_number(name, tables[place].shape[dim]))
        self.struct.bindings = (c.kiln_binding * len(bindings))(*bindings)
        self.struct.binding_count = len(bindings)

    def set_options(self, scale: float | None, dropout_p: float, seed: Tensor | None) -> None:
        struct = self.struct
        struct.has_scale = scale is not None
        struct.scale = scale or 0.0
        struct.dropout_probability = dropout_p
        # Kernels read a seed on their device, which a CUDA graph draws again at each replay.
        if seed is not None and seed.device == self._device:
            struct.dropout_seed_tensor = ctypes.pointer(_describe("the seed", seed, self._device))
            struct.dropout_seed = struct.has_dropout_seed = 0
        else:
            struct.dropout_seed_tensor = None
            struct.dropout_seed = 0 if seed is None else int(seed)
            struct.has_dropout_seed = seed is not None

    def set_table_gradients(self, gradients: dict[int, Tensor]) -> None:
        self.table_gradients = [_describe("a gradient", g, g.device) for g in gradients.values()]
        bindings = list(map(_bind_table, gradients, self.table_gradients))
        self.struct.table_gradients = (c.kiln_binding * len(bindings))(*bindings)
        self.struct.table_gradient_count = len(bindings)


def _bind_table(place: int, table: c.kiln_tensor) -> c.kiln_binding:
    return c.kiln_binding(b"table%d" % place, c.KILN_BIND_TENSOR, tensor=ctypes.pointer(table))


def _bind_number(name: str, number: Number) -> c.kiln_binding:
    if isinstance(number, float):
        return c.kiln_binding(name.encode(), c.KILN_BIND_REAL, real=number)
    return c.kiln_binding(name.encode(), c.KILN_BIND_INTEGER, integer=number)
