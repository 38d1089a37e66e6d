"""Whether the switch is on, and how many calls have met it."""

import threading

from ..._stats import sdpa_calls


class _Thread(threading.local):
    # While a checkpoint is recomputed, whether the switch was on for its forward pass.
    recomputes_on_kiln: bool | None = None
    # PyTorch's own kernel has the call, and may call SDPA again.
    is_in_original = False


thread = _Thread()
is_requested = False
_counting = threading.Lock()


def is_on() -> bool:
    earlier = thread.recomputes_on_kiln
    return is_requested if earlier is None else earlier


def count(on_kiln: bool) -> None:
    with _counting:
        sdpa_calls["sdpa_on_kiln" if on_kiln else "sdpa_on_pytorch"] += 1
