"""Plans that calls share."""

import ctypes
from typing import Any, NoReturn

import torch

from ._call import Call, Variant
from ._errors import ArgumentError
from ._library import Handle, check, lib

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
        self, call: Call, layout: object, variant: Variant, on_gpu: bool, reads_tensors: bool
    ) -> Handle | None:
        """`reads_tensors` leaves out q, k, v and sinks, on which no plan depends."""
        if reads_tensors:
            return None  # Nothing proves that their contents are those that were planned for.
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


class StepPlan(Plan):
    """How the work of one serving step is divided, for the lengths that `Attention.plan` saw."""

    def __init__(self, call: Call) -> None:
        self._handle = Handle("plan", call.struct, how="create_work")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a step's plan lives on the device; make another with Attention.plan")

    def _handle_for(self, *_: object) -> Handle:
        return self._handle

    def _renew(self, call: Call) -> None:
        call.struct.plan = self._handle.value
        check(lib.kiln_plan_renew(call.struct))


def plan_step(call: Call, out: object) -> StepPlan:
    if out is None:
        return StepPlan(call)
    if not isinstance(out, StepPlan):
        raise ArgumentError(f"out must be what Attention.plan returned, not a {type(out).__name__}")
    out._renew(call)
    return out


def reserve_multiprocessors(count: int) -> int:
    """From now on, in every thread, Kiln's launches leave `count` multiprocessors to other kernels,
    such as those of communication. Returns the previous count."""
    if not isinstance(count, int) or not 0 <= count < 2**31:
        raise ArgumentError(f"cannot reserve {count!r} multiprocessors; pass 0 to use them all")
    previous = ctypes.c_int32()
    check(lib.kiln_reserve_multiprocessors(count, previous))
    return previous.value
