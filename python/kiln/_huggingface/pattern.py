"""The mask that transformers composes for one step, as a function for Kiln or as eager's tensor."""

from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from .._tracing import Function
from .padding import real_keys


class Pattern:
    """Takes the arguments of a function in transformers' AttentionMaskInterface."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        q_offset = arguments.get("q_offset", 0)
        # A static cache advances its offset in place, as its layers run.
        self.q_offset = q_offset.clone() if isinstance(q_offset, Tensor) else q_offset
        self.kv_offset = arguments.get("kv_offset", 0)
        self.batch = arguments["batch_size"]
        self.q_length, self.kv_length = arguments["q_length"], arguments["kv_length"]
        self.dtype = arguments.get("dtype", torch.float32)
        self.device = torch.device(arguments.get("device", "cpu"))
        self._composed = arguments.get("mask_function", masking_utils.causal_mask_function)
        self._local_size = arguments.get("local_size")
        self._arguments = arguments | {
            "q_offset": self.q_offset,
            "allow_is_causal_skip": False,
            "allow_is_bidirectional_skip": False,
        }
        self._dense: Tensor | None = None
        self._version = 0

        self._bidirectional = arguments.get("allow_is_bidirectional_skip", False)
        may_vanish = self._bidirectional or arguments.get("allow_is_causal_skip", True)
        real = arguments.get("attention_mask")
        self._real_keys = None
        if real is not None:
            self._real_keys = real_keys(real, self.kv_offset, self.kv_length, may_vanish)

    def hides_nothing(self) -> bool:
        """Whether eager's mask would be None."""
        is_local = self._local_size is not None and self.kv_length >= self._local_size
        return self._bidirectional and self._real_keys is None and not is_local

    def function(self, first_query: int, q_length: int) -> Function:
        """The mask of `q_length` queries from `first_query` on."""
        composed, is_real = self._composed, self._real_keys
        positions = self._positions(first_query, q_length)

        def mask(b: Any, h: Any, q_idx: Any, kv_idx: Any, *, q_pos: Any) -> Any:
            # transformers asks only about head 0. Not reading `h` lets grouped heads share keys.
            visible = composed(b, torch.zeros_like(h), *positions(q_idx, kv_idx, q_pos))
            return visible if is_real is None else visible & is_real(b, kv_idx)

        return mask

    def _positions(self, first_query: int, q_length: int) -> Function:
        """Places a pair in the whole sequence. No offset is captured as a number, since a number
        that changes at each step would compile both Kiln's kernels and a compiled model again."""
        q_offset = self.q_offset + first_query if first_query else self.q_offset
        if not isinstance(q_offset, Tensor) and self.kv_offset == 0:
            if q_offset == 0:
                return lambda q_idx, kv_idx, q_pos: (q_idx, kv_idx)
            # A window's cache will come to drop keys, so it takes the general form from the start.
            if q_offset + q_length == self.kv_length and self._local_size is None:
                return lambda q_idx, kv_idx, q_pos: (q_pos, kv_idx)
        q_start, kv_start = self._on_device(q_offset), self._on_device(self.kv_offset)
        return lambda q_idx, kv_idx, q_pos: (q_idx + q_start, kv_idx + kv_start)

    def _on_device(self, offset: int | Tensor) -> Tensor:
        if isinstance(offset, Tensor):
            return offset.reshape(()).int()
        return torch.full((), offset, dtype=torch.int32, device=self.device)

    def dense(self) -> Tensor:
        """Eager's mask, which is built once and only if someone reads it."""
        if self._dense is None:
            if torch.compiler.is_compiling():
                self._dense = masking_utils.eager_mask(**self._arguments)
            else:
                with torch.inference_mode(False):  # An inference tensor would not count writes.
                    self._dense = masking_utils.eager_mask(**self._arguments)
                self._version = self._dense._version
        return self._dense

    def is_overwritten(self) -> bool:
        """Whether a model may have changed the dense mask, so that the function is out of date."""
        if self._dense is None:
            return False
        return bool(torch.compiler.is_compiling() or self._dense._version != self._version)
