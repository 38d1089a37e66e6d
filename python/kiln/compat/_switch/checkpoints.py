"""Recomputes a checkpoint with the kernels of its forward pass, however the switch stands by then.
Other kernels would save other tensors, and drop other weights."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils import checkpoint

from . import state

Installed = Callable[[], contextlib.AbstractContextManager[None]]  # Keeps Kiln's kernels in place.


class _Recomputation(NamedTuple):
    function: Callable[..., Any]
    on_kiln: bool
    installed: Installed

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outer, state.thread.recomputes_on_kiln = state.thread.recomputes_on_kiln, self.on_kiln
        try:
            with self.installed() if self.on_kiln else contextlib.nullcontext():
                return self.function(*arguments, **keywords)
        finally:
            state.thread.recomputes_on_kiln = outer


def _remembering(name: str, installed: Installed) -> property:
    """It stores under its own name, so that the value outlasts the property."""

    def keep(owner: object, function: Callable[..., Any]) -> None:
        vars(owner)[name] = _Recomputation(function, state.is_on(), installed)

    def read(owner: object) -> _Recomputation:
        kept = vars(owner)[name]
        # A plain function is from a forward pass that ran before the switch was turned on.
        return kept if isinstance(kept, _Recomputation) else _Recomputation(kept, False, installed)

    return property(read, keep)


def properties(installed: Installed) -> list[tuple[type, str, property]]:
    """For where each of PyTorch's two kinds of checkpoint keeps its function."""
    places = [
        (checkpoint.CheckpointFunction._backward_cls, "run_function"),
        (checkpoint._CheckpointFrame, "recompute_fn"),
    ]
    return [(owner, name, _remembering(name, installed)) for owner, name in places]
