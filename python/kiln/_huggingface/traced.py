"""A variant that is traced once, for the layers of one step."""

from typing import Any

from torch import Tensor

from .._dispatch import run, variant_of
from .._tracing import Function, record


class Traced:
    """Unlike a kiln.Attention it has no guards, which cost more to make than one step repays."""

    def __init__(
        self, mask: Function | None, score: Function | None, deterministic: bool, q: Tensor
    ) -> None:
        self._trace = record(mask, score, q.device)
        # A model that is spread over several devices makes its mask on the first.
        self._trace.tables = [table.to(q.device) for table in self._trace.tables]
        self._variant = variant_of(self._trace)
        self._deterministic = deterministic

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        scale: float | None,
        sinks: Tensor | None,
        dropout_p: float,
        return_lse: bool = False,
    ) -> Any:
        options = scale, return_lse, sinks, dropout_p, self._deterministic
        return run(self._trace, self._variant, q, k, v, *options, (), ())
