"""What a model gets for its mask: eager's [batch, 1, queries, keys] tensor, built only if read.

Most models just hand the mask to the attention function, which takes its pattern instead. A model
that computes with it, as one with attention of its own does, sees exactly what it would with eager.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .pattern import Pattern

_EVERYTHING = slice(None)


class Mask:
    """Some consecutive rows of a pattern. It acts as a tensor, without being one."""

    ndim = 4
    requires_grad = False

    def __init__(
        self, pattern: Pattern, first_query: int, q_length: int, dtype: Any, device: Any
    ) -> None:
        self.pattern, self.first_query = pattern, first_query
        self.shape = torch.Size([pattern.batch, 1, q_length, pattern.kv_length])
        self.dtype, self.device = dtype, device
        self.function = pattern.function(first_query, q_length)
        self.last_call: Any = None  # What one layer traced, for the next to use.

    def dense(self) -> Tensor:
        rows = self.pattern.dense().narrow(2, self.first_query, self.shape[2])
        return rows.to(self.device, self.dtype)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def contiguous(self, *args: Any, **kwargs: Any) -> Any:
        return _for_model(self)

    detach = contiguous

    def to(self, *args: Any, **kwargs: Any) -> Any:
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if kwargs.get("copy") or not target.is_floating_point():
            return self.dense().to(*args, **kwargs)
        if target.dtype == self.dtype and target.device == self.device:
            return _for_model(self)
        rows = self.first_query, self.shape[2]
        return _for_model(Mask(self.pattern, *rows, target.dtype, target.device))

    def __getitem__(self, index: Any) -> Any:
        """Cutting the queries, as a model does that keeps only the last logits, builds nothing."""
        if isinstance(index, tuple) and len(index) <= 4 and all(type(i) is slice for i in index):
            slices = (*index, *[_EVERYTHING] * (4 - len(index)))
            kept = [range(n)[each] for n, each in zip(self.shape, slices, strict=True)]
            whole = [len(kept[dim]) == self.shape[dim] for dim in range(4)]
            if whole[0] and whole[1] and whole[3] and kept[2].step == 1:
                if whole[2]:
                    return _for_model(self)
                rows = self.first_query + kept[2].start, len(kept[2])
                return _for_model(Mask(self.pattern, *rows, self.dtype, self.device))
        return self.dense()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)

    @classmethod
    def __torch_function__(cls, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_densely(args), **{name: _densely(x) for name, x in (kwargs or {}).items()})


def _operator(name: str) -> Any:
    return lambda mask, *operands: getattr(mask.dense(), name)(*_densely(operands))


for _name in "add radd sub rsub mul rmul truediv neg eq ne lt le gt ge setitem".split():  # noqa: SIM905
    setattr(Mask, f"__{_name}__", _operator(f"__{_name}__"))


class MaskTensor(Tensor):
    """A Mask for the models that ask whether theirs is a tensor. Its own storage is one NaN."""

    mask: Mask

    @classmethod
    def __torch_function__(cls, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("contiguous", "detach", "to", "__getitem__") and type(args[0]) is MaskTensor:
            return getattr(args[0].mask, name)(*args[1:], **kwargs)
        if name in _METADATA and func not in _VIEWS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        return Mask.__torch_function__(func, kinds, args, kwargs)


# These describe a tensor without reading it. "__get__" and "__set__" stand for all its properties.
_METADATA = {"__get__", "__set__", "dim", "size", "numel", "is_floating_point", "is_complex"}
_METADATA |= {"stride", "storage_offset", "untyped_storage", "_is_view", "is_conj", "is_neg"}
_METADATA |= {"__len__", "__hash__", "element_size", "get_device", "is_inference"}
_VIEWS = [getattr(Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "data", "real")]


def _densely(x: Any) -> Any:
    if isinstance(x, (tuple, list)) and not isinstance(x, torch.Size):
        return type(x)([_densely(each) for each in x])
    mask = mask_of(x)
    return x if mask is None else mask.dense()


def _for_model(mask: Mask) -> Any:
    if torch.compiler.is_compiling():  # A graph loses a tensor's class and attributes in places.
        return mask
    nothing = torch.full((), math.nan, dtype=mask.dtype, device=mask.device)
    tensor = nothing.expand(mask.shape).as_subclass(MaskTensor)
    tensor.mask = mask
    return tensor


def mask_of(x: Any) -> Mask | None:
    if isinstance(x, MaskTensor):
        return x.mask
    return x if isinstance(x, Mask) else None


def create_mask(**arguments: Any) -> Any:
    """The function for transformers' AttentionMaskInterface."""
    if isinstance(arguments.get("attention_mask"), Mask):  # As a 4-D tensor is, it is final.
        return arguments["attention_mask"]
    pattern = Pattern(arguments)
    if pattern.hides_nothing():
        return None
    return _for_model(Mask(pattern, 0, pattern.q_length, pattern.dtype, pattern.device))
