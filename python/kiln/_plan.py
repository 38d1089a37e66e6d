"""Plans that calls share."""

from typing import Any

import torch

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

    def __init__(self) -> None:
        self._plans: dict[object, Handle] = {}  # The last used is last.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Handles belong to this process.

    def _handle_for(
        self, call: Call, layout: object, variant: Variant, on_gpu: bool
    ) -> Handle | None:
        """For a call that reads no tensors but q, k, v and sinks, on which no plan depends."""
        struct = call.struct
        # A plan is tied to one dropout seed, and one made in a capture is filled only by a replay.
        if struct.dropout_probability or (on_gpu and torch.cuda.is_current_stream_capturing()):
            return None
        key = variant, layout, struct.stream, struct.has_scale, struct.scale
        kept = self._plans.pop(key, None)
        handle = self._plans[key] = kept or Handle("plan", struct)
        for oldest in list(self._plans)[:-_MOST_PLANS]:
            self._plans.pop(oldest, None)  # Another thread may have been quicker.
        return handle
