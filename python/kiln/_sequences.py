"""Where a call's tokens are, and what its 8-bit tensors are multiplied by."""

from typing import Any, NamedTuple

from torch import Tensor

from ._errors import ArgumentError


class Sequences(NamedTuple):
    """int32 tensors on the device, which only kernels read.

    Attributes:
        q_offsets: [batch + 1]. `q` is [1, heads, tokens, dim], and sequence b has the rows from
            offset b up to offset b + 1.
        k_offsets: The same for `k` and `v`. It needs `q_offsets`, and excludes `k_lengths` and
            `page_table`.
        k_lengths: [batch]: how many of its keys each sequence has.
        page_table: [batch, pages]. `k` and `v` are [pool, kv_heads, page_size, dim]. It needs
            `k_lengths`.
    """

    q_offsets: Tensor | None = None
    k_offsets: Tensor | None = None
    k_lengths: Tensor | None = None
    page_table: Tensor | None = None


class Scales(NamedTuple):
    """The factors of float8_e4m3fn tensors; 1 by default. Each is float32 [batch, heads, blocks],
    for blocks of 128 tokens, and an extent of 1 broadcasts."""

    q: Tensor | None = None
    k: Tensor | None = None
    v: Tensor | None = None


class Prefix(NamedTuple):
    """The keys and values with which every sequence starts, as a batch of one. The other fields
    are those of `Sequences` and `Scales`."""

    k: Tensor
    v: Tensor
    k_lengths: Tensor | None = None
    page_table: Tensor | None = None
    k_scales: Tensor | None = None
    v_scales: Tensor | None = None


class Rotary(NamedTuple):
    """Rotary position embedding. `cos` and `sin` are [positions, rotary_dim / 2]. Pair i is columns
    i and i + rotary_dim / 2, or 2i and 2i + 1 if `interleaved`."""

    cos: Tensor
    sin: Tensor
    interleaved: bool = False


# Inside the package, a call's Sequences, Scales, indices, `splits`, `batch_invariant` and schedules
# are one flat tuple, which operators and Dynamo can carry. It is empty if all are the defaults.
Serving = tuple[Any, ...]
SERVING_TENSORS = (*Sequences._fields, "q_scales", "k_scales", "v_scales", "indices")
TENSOR_COUNT = len(SERVING_TENSORS)
DEFAULT_SERVING: Serving = (*[None] * TENSOR_COUNT, 0, False, "", "")


def fields_of(name: str, value: Any, kind: Any) -> tuple[Any, ...]:
    """The fields of one of the classes above. None stands for empty Sequences or Scales."""
    if value is None and kind in (Sequences, Scales):
        return tuple(kind())
    if not isinstance(value, kind):
        raise ArgumentError(f"{name} must be a kiln.{kind.__name__}, not a {type(value).__name__}")
    for field, x in zip(kind._fields, value):  # noqa: B905
        if x is not None and field != "interleaved" and not isinstance(x, Tensor):
            raise ArgumentError(
                f"{name}.{field} must be a tensor on the device, not a {type(x).__name__}"
            )
    return tuple(value)


def serving_of(
    sequences: Sequences | None,
    scales: Scales | None,
    splits: int,
    batch_invariant: bool,
    schedules: tuple[str, str] = ("", ""),
    indices: Tensor | None = None,
) -> Serving:
    if (
        sequences is None
        and scales is None
        and indices is None
        and splits == 0
        and not batch_invariant
        and not any(schedules)
    ):
        return ()
    if not isinstance(splits, int) or not 0 <= splits < 2**31:
        raise ArgumentError(f"splits must be a count, or 0 to fill the GPU, not {splits}")
    tensors = *fields_of("sequences", sequences, Sequences), *fields_of("scales", scales, Scales)
    if indices is not None and not isinstance(indices, Tensor):
        raise ArgumentError(f"indices must be an int32 tensor, not a {type(indices).__name__}")
    return *tensors, indices, splits, bool(batch_invariant), *schedules


def named_tensors(serving: Serving) -> dict[str, Tensor]:
    return {name: x for name, x in zip(SERVING_TENSORS, serving) if x is not None}  # noqa: B905
