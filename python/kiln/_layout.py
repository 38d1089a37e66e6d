"""Which tensors the kernels can read in place, and how results are laid out."""

from typing import Any

import torch
from torch import Tensor

from ._errors import ArgumentError

ALIGNMENT = 16  # Bytes, of addresses and strides.
E4M3 = torch.float8_e4m3fn


def check_dense(*inputs: object) -> None:
    for x in inputs:
        if not isinstance(x, Tensor):
            raise ArgumentError(f"q, k and v must be tensors, but one is a {type(x).__name__}")
        if x.is_nested or x.layout != torch.strided:
            raise ArgumentError("q, k and v must be dense; pad a nested tensor, and pass a mask")


def check_rows(**tensors: Any) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise ArgumentError(f"{name} must be a tensor, but it is a {type(x).__name__}")
        if x.dim() != 4:
            raise ArgumentError(
                f"{name} must be [batch, heads, length, dim], but its shape is {list(x.shape)}"
            )
        if x.dtype not in (torch.float16, torch.bfloat16, torch.float32, E4M3):
            raise ArgumentError(
                f"{name} is {x.dtype}, but Kiln computes in float32, float16, bfloat16 and "
                "float8_e4m3fn; cast it with .float() or .to(torch.bfloat16)"
            )
        if x.dtype == E4M3 and x.shape[3] % ALIGNMENT:
            raise ArgumentError(
                f"the head dim of {name} must be a multiple of 16 in float8, not {x.shape[3]}; "
                "pad it with zeros"
            )


def check_inputs(q: Tensor, k: Tensor, v: Tensor) -> None:
    """Refuses what the C API would not be able to name, or what padding would hide from it."""
    check_dense(q, k, v)
    check_rows(q=q, k=k, v=v)
    if q.device.type not in ("cuda", "cpu", "meta"):
        raise ArgumentError(f"q is on {q.device}; move it to a CUDA device or to the CPU")
    if q.shape[3] != k.shape[3]:
        raise ArgumentError(f"q and k must have one head dim, not {q.shape[3]} and {k.shape[3]}")


def _padding_of(x: Tensor) -> int:
    """The columns that its head dim lacks."""
    return -int(x.shape[3]) % (ALIGNMENT if x.dtype == E4M3 else 8)


def is_readable(x: Tensor) -> bool:
    *outer, (_, last_stride) = zip(x.shape, x.stride(), strict=True)
    multiple = ALIGNMENT // x.element_size()
    return x.numel() == 0 == _padding_of(x) or (
        _padding_of(x) == x.data_ptr() % ALIGNMENT == 0
        and last_stride == 1
        and all(size == 1 or stride % multiple == 0 for size, stride in outer)
    )


def is_writable(x: Tensor) -> bool:
    """It is readable, and no two of its elements can share an address."""
    reach = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += (size - 1) * stride
    return is_readable(x)


def span_of(x: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return int((last + 1) * x.element_size()) if x.numel() else 0


def readable(x: Tensor) -> Tensor:
    """`x`, or else a copy with its rows aligned and padded with zeros."""
    if is_readable(x):
        return x
    dim = x.shape[3]
    copy = empty_rows_like(x, dim + _padding_of(x))
    copy[..., :dim] = x
    copy[..., dim:] = 0
    return copy


def aligned(x: Tensor) -> Tensor:
    """As `readable`, but with the shape of `x`."""
    return x if is_readable(x) else readable(x)[..., : x.shape[3]]


def _strides_like(x: Tensor, dim: int, dense_rows: bool) -> tuple[int, ...]:
    """Those of a dense tensor with rows of `dim`, whose dimensions lie in the order of those of
    `x`. A broadcast dimension says nothing of that order, and stays put."""
    sizes, given = (*x.shape[:3], dim), x.stride()
    count = 3 if dense_rows or given[3] == 1 or x.numel() == 0 else 4
    movable = [d for d in range(count) if given[d] != 0]
    # In a dense tensor, an extent of 1 ties with the dimension just outside it.
    inward = sorted(movable, key=lambda d: (-given[d], 1 if sizes[d] == 1 else 0))
    strides, step = [0] * 4, 1
    for place in (3, 2, 1, 0):
        d = inward.pop() if place in movable else place
        strides[d] = step
        step = step * sizes[d]
    return tuple(strides)


def empty_rows_like(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor that kernels can write: its rows of `dim` are dense, and in the order of `x`."""
    return x.new_empty_strided((*x.shape[:3], dim), _strides_like(x, dim, True), dtype=dtype)


def out_dtype(q: Tensor) -> torch.dtype:
    return torch.bfloat16 if q.dtype == E4M3 else q.dtype


def empty_out(q: Tensor, v: Tensor) -> Tensor:
    """Attention's result, with all four dimensions in the order of those of `q`."""
    shape = *q.shape[:3], v.shape[3]
    return q.new_empty_strided(shape, _strides_like(q, shape[3], False), dtype=out_dtype(q))


def empty_column(q: Tensor) -> Tensor:
    """A float32 for each query, such as its LSE."""
    return q.new_empty(q.shape[:3], dtype=torch.float32)


def check_out(out: Any, q: Tensor, v: Tensor) -> None:
    if not isinstance(out, Tensor) or out.is_nested or out.layout != torch.strided:
        raise ArgumentError(f"out must be a dense tensor, but it is a {type(out).__name__}")
    shape, dtype = [*q.shape[:3], v.shape[3]], out_dtype(q)
    if list(out.shape) != shape or out.dtype != dtype or out.device != q.device:
        raise ArgumentError(
            f"out must be {dtype} {shape} on {q.device}, but it is {out.dtype} {list(out.shape)} "
            f"on {out.device}"
        )


def unpadded(result: Tensor, like: Tensor, dim: int) -> Tensor:
    """The first `dim` columns of `result`, laid out as `empty_rows_like(like, dim)`."""
    if result.shape[3] == dim and result.stride() == _strides_like(like, dim, True):
        return result
    return empty_rows_like(like, dim, result.dtype).copy_(result[..., :dim])


def as_out(result: Tensor, q: Tensor, v: Tensor) -> Tensor:
    """`result`, without any padding, laid out as `empty_out(q, v)`."""
    dim = v.shape[3]
    if result.shape[3] == dim and result.stride() == _strides_like(q, dim, False):
        return result
    return empty_out(q, v).copy_(result[..., :dim])
