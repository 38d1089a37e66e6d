"""Plans that calls share."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import Call, Variant
from ._library import Handle

_MOST_PLANS = 4  # A model's layers use few kinds of mask in one step.


class Plan:
    """Lets calls share the work of finding a mask's visible tiles, as a model's layers can.

    Calls share it if their functions, numbers and shapes are the same. One that reads a captured
    tensor, offsets or lengths plans for itself: another kernel or a graph may have written to them
    unseen, and planning costs about as much as looking would.
    """

    __module__ = "kiln"
    _trusts_tensors = False

    def __init__(self) -> None:
        self._plans: dict[object, tuple[Handle, Sequence[Tensor]]] = {}  # The last used is last.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Handles belong to this process.

    def _handle_for(
        self, call: Call, layout: object, variant: Variant, tensors: Sequence[Tensor], on_gpu: bool
    ) -> Handle | None:
        """`tensors` are the captured ones, and those of the call's sequences and scales."""
        if tensors and not self._trusts_tensors:
            return None
        struct = call.struct
        # A graph may outlive this object, and a plan is tied to one dropout seed.
        if struct.dropout_probability or (on_gpu and torch.cuda.is_current_stream_capturing()):
            return None
        addresses = [x.data_ptr() for x in tensors]
        key = variant, layout, struct.stream, struct.has_scale, struct.scale, *addresses
        with self._lock:
            # Holding the tensors keeps others from taking their addresses.
            kept = self._plans.pop(key, None) or (Handle("plan", call.address), tensors)
            self._plans[key] = kept
            if len(self._plans) > _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
        return kept[0]


class PrivatePlan(Plan):
    """For code in this package that owns all the tensors that its mask reads, and writes to none
    of them while the plan lives. Calls that read the same tensors then share it too."""

    _trusts_tensors = True
