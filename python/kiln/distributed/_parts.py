"""Attention whose queries stay on their rank, and meet the keys one part at a time.

A subclass of `Parts` says which keys come when. Each launch gives 16-bit results, which are merged
or summed in float32.
"""

import abc
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _backward, _launch
from .._autograd import spread
from .._call import Variant
from .._errors import ArgumentError
from .._layout import empty_rows_like
from .._operators import first_derivatives
from .._program import program_of
from .._tracing import Function, Trace, call
from ._agreement import agreement, all_or_none, describe
from ._arguments import Options
from ._ranks import Ranks

# From here on, a float32 LSE is too coarse for float16 weights, and the backward sums a row again.
_HUGE_LSE = 2**11


def zero_sums(*like: Tensor) -> list[Tensor]:
    return [x.new_zeros(x.shape, dtype=torch.float32) for x in like]


def add(sums: Sequence[Tensor], parts: Sequence[Tensor]) -> None:
    for total, part in zip(sums, parts, strict=True):
        total.add_(part)


class Parts(abc.ABC):
    """One call's forward and backward."""

    def __init__(self, ranks: Ranks, trace: Trace, options: Options) -> None:
        self._ranks = ranks
        self._text, self._locations = trace.text(), trace.locations
        self._integers, self._reals = trace.integers, trace.reals
        self._options, self._deterministic = (options.scale, 0.0, None), options.deterministic
        self.program = program_of(self._text)
        self._error: Exception | None = None

    @abc.abstractmethod
    def _forward_steps(
        self, total: Sequence[Tensor], q: Tensor, k: Tensor, v: Tensor, tables: Sequence[Tensor]
    ) -> None:
        """Merges every part into `total`, which is the output and the LSE."""

    @abc.abstractmethod
    def _backward_steps(
        self,
        rows: Sequence[Tensor],
        k: Tensor,
        v: Tensor,
        tables: Sequence[Tensor],
        learned: list[int],
    ) -> list[Tensor]:
        """The float32 gradients of q, k, v and the learned tables. `rows` are dout, dlse, out, lse
        and q. With the whole sequence's `out` and `lse`, each part gives its exact share."""

    @abc.abstractmethod
    def row_of(self, position: Any, q_len: Any) -> Any:
        """Where in this rank's shard one of its queries is, as a traced value."""

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, tables: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        out = empty_rows_like(q, v.shape[3], torch.float32).zero_()
        lse = out.new_full(q.shape[:3], -math.inf)
        self._forward_steps((out, lse), q, k, v, tables)
        self._raise_any_error("ring_attention")
        return out.to(q.dtype), lse

    def backward(
        self,
        rows: Sequence[Tensor],
        k: Tensor,
        v: Tensor,
        tables: Sequence[Tensor],
        learned: list[int],
    ) -> list[Tensor]:
        with agreement(self._ranks, "the backward of ring_attention") as terms:
            terms |= {"the output": describe(rows[0]), "k": describe(k)}
        sums = self._backward_steps(rows, k, v, tables, learned)
        self._raise_any_error("the backward of ring_attention")
        return [total.to(k.dtype) for total in sums[:3]] + sums[3:]

    def _variant(self, *starts: int) -> Variant:
        """With these in place of the trace's first integers, if it has any."""
        integers = (*starts, *self._integers[len(starts) :]) if self._integers else ()
        return _launch.variant_of(self._text, integers, self._reals, self._locations)

    def _merge_part(
        self,
        total: Sequence[Tensor],
        variant: Variant,
        qkv: Sequence[Tensor],
        tables: Sequence[Tensor],
    ) -> None:
        """Merges in place and in float32. `kiln.merge` would round the total at each step."""
        (out, lse), (q, k, v) = total, qkv
        part: Any = _launch.forward(variant, q, k, v, None, tables, self._options, (), True)
        share = torch.sigmoid(part[1] - lse).masked_fill_(part[1] == -math.inf, 0)
        out.lerp_(part[0].float(), share[..., None])
        torch.logaddexp(lse, part[1], out=lse)

    def _add_part(
        self,
        sums: Sequence[Tensor],
        variant: Variant,
        rows_and_keys: Sequence[Tensor],
        tables: Sequence[Tensor],
        learned: list[int],
    ) -> None:
        inputs: list[Any] = [*rows_and_keys, None, tables, self._options, ()]
        inputs += learned, self._deterministic
        add(sums, _backward.backward(variant, *inputs))

    @contextlib.contextmanager
    def _putting_off_errors(self) -> Iterator[None]:
        """A launch may raise on one rank alone, which must still pass the others their keys."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error

    def _raise_any_error(self, call: str) -> None:
        """On every rank, if one has met it."""
        error, self._error = self._error, None
        with all_or_none(self._ranks, call):
            if error is not None:
                raise error


class _PartsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Parts, q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Any:
        out, lse = parts.forward(q, k, v, tables)
        ctx.parts = parts
        ctx.save_for_backward(out, lse, q, k, v, *tables)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        out, lse, q, k, v, *tables = ctx.saved_tensors
        learned = ctx.parts.program.learned_tables(ctx.needs_input_grad[4:])
        rows = dout, dlse, out, lse, q
        gradients = first_derivatives(
            lambda: ctx.parts.backward(rows, k, v, tables, learned), *rows, k, v, *tables
        )
        own, of_tables = spread(gradients, False, learned, tables)
        return None, *own[:3], *of_tables


def _huge_rows(lse: Tensor) -> Tensor:
    return (lse.abs() >= _HUGE_LSE) & lse.isfinite()


def _less_offsets(score: Function | None, offsets: Tensor, parts: Parts) -> Function:
    """`score`, less a number for each of this rank's rows, which leaves the softmax as it is."""

    def shifted(s: Any, b: Any, h: Any, i: Any, j: Any, q_pos: Any, q_len: Any, kv_len: Any) -> Any:
        offset = offsets[b, h, parts.row_of(i, q_len)]  # `score` may change its arguments in place.
        if score is not None:
            s = call("score", score, [[], [b, h, i, j, q_pos, q_len, kv_len, s]])
        return s - offset

    return shifted


def attend(
    ranks: Ranks,
    parts_of: Callable[[Trace], Parts],
    trace: Trace,
    score: Function | None,
    retrace: Callable[[Function], Trace],
    qkv: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """`retrace` gives the trace with another score function.

    The parts' shares of a row follow from their LSEs, which lose them if the row is filled with a
    score such as -1e9. The keys then go round again, with such a row's LSE taken off its scores.
    """

    def go_round(parts: Parts, trace: Trace) -> tuple[Tensor, Tensor, bool]:
        out, lse = _PartsFunction.apply(parts, *qkv, *trace.tables)
        return out, lse, not ranks.gather(_huge_rows(lse.detach()).any()[None]).any()

    parts = parts_of(trace)
    out, lse, is_exact = go_round(parts, trace)
    if not is_exact:
        offsets = lse.detach().masked_fill(~_huge_rows(lse.detach()), 0)
        trace = retrace(_less_offsets(score, offsets, parts))
        out, lse, is_exact = go_round(parts_of(trace), trace)
        lse = lse + offsets
    if not is_exact:
        raise ArgumentError(
            "some rows' scores are too large for ring_attention to weigh their parts; hide pairs "
            "with the mask or with -inf, or use all_to_all_attention"
        )
    return out, lse
