"""Describes PyTorch's tensors to the C API."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import ArgumentError
from ._library import (
    BIND_INTEGER,
    BIND_REAL,
    BIND_TENSOR,
    DL_CPU,
    DL_CUDA,
    BindingStruct,
    CallStruct,
    TensorStruct,
    check,
)
from ._program import Kernels, Number
from ._sequences import TENSOR_COUNT, Serving, named_tensors

_DL_TYPES = {
    torch.bool: (6, 8),
    torch.int32: (0, 32),
    torch.int64: (0, 64),
    torch.float16: (2, 16),
    torch.bfloat16: (4, 16),
    torch.float32: (2, 32),
    torch.float64: (2, 64),
    torch.float8_e4m3fn: (10, 8),
}
# The public calls build a Stream object, which takes microseconds. CPU builds lack this one.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def stream_of(device_index: int) -> int | None:
    return None if device_index < 0 else _raw_stream(device_index)  # type: ignore[misc]


def _describe(name: str, tensor: Tensor, device: torch.device, leader: str = "q") -> TensorStruct:
    if tensor.device != device and device.type != "meta":
        raise ArgumentError(
            f"{name} is on {tensor.device}, but {leader} is on {device}; move it there"
        )
    if tensor.dtype not in _DL_TYPES:
        raise ArgumentError(f"{name} is {tensor.dtype}; cast it to int32, float32 or the like")
    dims = ctypes.c_int64 * (tensor.dim() or 1)
    return TensorStruct(
        tensor.data_ptr(),
        DL_CUDA if tensor.is_cuda else DL_CPU,
        max(tensor.get_device(), 0),
        dims._length_,
        *_DL_TYPES[tensor.dtype],
        1,
        dims(*(tensor.shape or (1,))),
        dims(*(tensor.stride() or (1,))),
    )


def fill(struct: Any, tensors: Mapping[str, Tensor | None]) -> dict[str, TensorStruct]:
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
    check(function(ctypes.byref(struct)))


Options = tuple[
    float | None, float, Tensor | None
]  # The scale, and dropout's probability and seed.


class Variant:
    """Kernels, and the numbers that one call gives them."""

    __slots__ = ("calls", "kernels", "numbers", "source")

    def __init__(
        self, kernels: Kernels, numbers: Sequence[Number], source: tuple[Any, ...] = ()
    ) -> None:
        self.source = source  # The text, integers and reals, as an operator takes them.
        self.kernels = kernels
        self.numbers = numbers
        self.calls: dict[object, Any] = {}  # Forward calls to fill in again, by their layouts.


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
        self._device = tensors["q"].device  # type: ignore[union-attr]
        self.handle = variant.kernels.handle(kind, deterministic, *serving[TENSOR_COUNT:])
        self.struct = CallStruct(attention=self.handle.value if kind == "attention" else None)
        self.address = ctypes.addressof(self.struct)
        self.tensors = fill(self.struct, tensors | named_tensors(serving))
        self.tables = [_describe("a captured tensor", table, self._device) for table in tables]

        kernels = variant.kernels
        bindings = [_bind_table(slot, table) for slot, table in enumerate(self.tables)]
        bindings += [_bind_number(f"number{s}", variant.numbers[s]) for s in kernels.scalars]
        for name, (slot, dim) in kernels.extents.items():
            bindings.append(_bind_number(name, tables[slot].shape[dim]))
        self.struct.bindings = (BindingStruct * len(bindings))(*bindings)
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
        bindings = [
            _bind_table(s, _describe("a gradient", g, self._device)) for s, g in gradients.items()
        ]
        self.struct.table_gradients = (BindingStruct * len(bindings))(*bindings)
        self.struct.table_gradient_count = len(bindings)


def _bind_table(slot: int, table: TensorStruct) -> BindingStruct:
    return BindingStruct(b"table%d" % slot, BIND_TENSOR, tensor=ctypes.pointer(table))


def _bind_number(name: str, number: Number) -> BindingStruct:
    if isinstance(number, float):
        return BindingStruct(name.encode(), BIND_REAL, real=number)
    return BindingStruct(name.encode(), BIND_INTEGER, integer=number)
