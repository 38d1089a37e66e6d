"""Ring attention: queries stay, and each rank's keys and values visit all the others.

A step launches once for each pair of a query chunk and a key chunk. Within a pair, a global
position is the kernel's plus a launch scalar. So one kernel serves every pair on every rank, an
affine mask stays affine, and the kernel itself skips what the mask hides.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _launch
from .._autograd import spread
from .._call import Variant
from .._errors import ArgumentError
from .._layout import empty_rows_like
from .._operators import first_derivatives
from .._program import program_of
from .._tracing import Function, Remap, Trace, call
from .._tracing.recorder import INT, Value
from ._agreement import agreement, all_or_none, describe
from ._arguments import Options
from ._ranks import Ranks
from ._shards import chunks_of

# Each pair is a half of the queries' shard and a half of the keys'.
_DIAGONAL, _OFF_DIAGONAL = ((0, 0), (1, 1)), ((0, 1), (1, 0))
_ALL_PAIRS = _DIAGONAL + _OFF_DIAGONAL

# From here on, a float32 LSE is too coarse to tell how many keys share a row's weight.
_HUGE_LSE = 2**14


def remap(ranks: Ranks, q: Tensor, k: Tensor) -> Remap:
    """The trace's first two integers are left for the starts of a pair's chunks."""

    def global_positions(trace: Trace, own: dict[str, Value]) -> dict[str, Value]:
        row, column = (trace.apply("add", INT, own[name], trace.index(0)) for name in "qk")
        q_len, k_len = (trace.index(x.shape[2] * ranks.count) for x in (q, k))
        q_pos = trace.apply("add", INT, row, trace.apply("subtract", INT, k_len, q_len))
        return {"q": row, "k": column, "q_pos": q_pos, "q_len": q_len, "k_len": k_len}

    return global_positions


def _half(which: int, *shards: Tensor) -> list[Tensor]:
    return [x.narrow(2, which * x.shape[2] // 2, x.shape[2] // 2) for x in shards]


def _huge_rows(lse: Tensor) -> Tensor:
    return (lse.abs() >= _HUGE_LSE) & lse.isfinite()


def _less_offsets(score: Function | None, offsets: Tensor) -> Function:
    """`score`, less a number for each of this rank's rows, which leaves the softmax as it is."""
    chunk = offsets.shape[2] // 2

    def shifted(s: Any, b: Any, h: Any, i: Any, j: Any, q_pos: Any, q_len: Any, kv_len: Any) -> Any:
        if score is not None:
            # The function may change its arguments in place.
            s = call("score", score, [[], [b, h, i + 0, j, q_pos, q_len + 0, kv_len, s]])
        # A rank's first chunk lies in the first half of the sequence, and its second in the second.
        return s - offsets[b, h, i % chunk + chunk * (2 * i >= q_len)]

    return shifted


def _zero_sums(*like: Tensor) -> list[Tensor]:
    return [x.new_zeros(x.shape, dtype=torch.float32) for x in like]


def _add(sums: Sequence[Tensor], parts: Sequence[Tensor]) -> None:
    for total, part in zip(sums, parts, strict=True):
        total.add_(part)


def _merge(total: Sequence[Tensor], part: Sequence[Any]) -> None:
    """Merges in place and in float32. `kiln.merge` would round the total to 16 bits each step."""
    (out, lse), (part_out, part_lse) = total, part
    share = torch.sigmoid(part_lse - lse).masked_fill_(part_lse == -math.inf, 0)
    out.lerp_(part_out.float(), share[..., None])
    torch.logaddexp(lse, part_lse, out=lse)


class _Ring:
    """One call's forward and backward."""

    def __init__(self, ranks: Ranks, trace: Trace, q: Tensor, k: Tensor, options: Options) -> None:
        self._ranks = ranks
        self._text, self._locations = trace.text(), trace.locations
        self._integers, self._reals = trace.integers, trace.reals
        self._q_chunk, self._k_chunk = q.shape[2] // 2, k.shape[2] // 2
        self._options, self._deterministic = (options.scale, 0.0, None), options.deterministic
        self.program = program_of(self._text)
        self._error: Exception | None = None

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

    def _variants(
        self, step: int, pairs: Sequence[tuple[int, int]]
    ) -> Iterator[tuple[int, int, Variant]]:
        own, count = self._ranks.own, self._ranks.count
        of_q, of_k = chunks_of(own, count), chunks_of((own - step) % count, count)
        for i, j in pairs:
            starts = of_q[i] * self._q_chunk, of_k[j] * self._k_chunk
            integers = (*starts, *self._integers[2:]) if self._integers else ()
            yield i, j, _launch.variant_of(self._text, integers, self._reals, self._locations)

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, tables: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        out = empty_rows_like(q, v.shape[3], torch.float32).zero_()
        lse = out.new_full(q.shape[:3], -math.inf)
        held, count = [k, v], self._ranks.count
        for step in range(count):
            moving = held if step < count - 1 else []
            with self._ranks.passing(moving) as arriving, self._putting_off_errors():
                for i, j, variant in self._variants(step, _ALL_PAIRS):
                    queries, (keys, values) = _half(i, q)[0], _half(j, *held)
                    part = _launch.forward(
                        variant, queries, keys, values, None, tables, self._options, (), True
                    )
                    _merge(_half(i, out, lse), part)
            held = arriving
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
        """`rows` are dout, dlse, out, lse and q. With the whole sequence's `out` and `lse`, each
        pair gives its exact share of every gradient.

        The sums of dK and dV follow their keys, one step behind, and so need one more step to get
        home. A rank keeps half of the work on its own keys for then, to hide that transfer too.
        """
        with agreement(self._ranks, "the backward of ring_attention") as terms:
            terms |= {"the output": describe(rows[0]), "k": describe(k)}
        q, count = rows[-1], self._ranks.count
        dq, own = _zero_sums(q), _zero_sums(k, v)
        of_tables = _zero_sums(*[tables[place] for place in learned])
        held: list[Tensor] = [k, v]
        trailing: list[Tensor] = []
        for step in range(count + 1):
            at_home = step in (0, count)
            sums = own if at_home else _zero_sums(k, v)
            pairs = _ALL_PAIRS if not at_home else _OFF_DIAGONAL if step else _DIAGONAL
            moving = held if step < count - 1 else []
            with self._ranks.passing(trailing + moving) as arriving, self._putting_off_errors():
                for i, j, variant in self._variants(step, pairs):
                    inputs: list[Any] = [*_half(i, *rows), *_half(j, *held), None, tables]
                    inputs += self._options, (), learned, self._deterministic
                    parts = _launch.backward(variant, *inputs)
                    _add([*_half(i, *dq), *_half(j, *sums), *of_tables], parts)
            if trailing:
                _add(sums, [arriving.pop(0) for _ in trailing])
            held = arriving or [k, v]  # The last step is at home.
            trailing = [] if at_home else sums
        self._raise_any_error("the backward of ring_attention")
        return [total.to(q.dtype) for total in dq + own] + of_tables


class _RingFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ring: _Ring, q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Any:
        out, lse = ring.forward(q, k, v, tables)
        ctx.ring = ring
        ctx.save_for_backward(out, lse, q, k, v, *tables)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        out, lse, q, k, v, *tables = ctx.saved_tensors
        learned = ctx.ring.program.learned_tables(ctx.needs_input_grad[4:])
        rows = dout, dlse, out, lse, q
        gradients = first_derivatives(
            lambda: ctx.ring.backward(rows, k, v, tables, learned), *rows, k, v, *tables
        )
        own, of_tables = spread(gradients, False, learned, tables)
        return None, *own[:3], *of_tables


def attend(
    ranks: Ranks,
    trace: Trace,
    score: Function | None,
    retrace: Callable[[Function], Trace],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
) -> Any:
    """`retrace` gives the trace with another score function.

    The pairs' shares of a row follow from their LSEs, which lose them if the row is filled with a
    score such as -1e9. The ring then goes round again, with such a row's LSE taken off its scores.
    """

    def go_round(trace: Trace) -> tuple[Tensor, Tensor, bool]:
        ring = _Ring(ranks, trace, q, k, options)
        out, lse = _RingFunction.apply(ring, q, k, v, *trace.tables)
        return out, lse, not ranks.gather(_huge_rows(lse.detach()).any()[None]).any()

    out, lse, is_exact = go_round(trace)
    if not is_exact:
        offsets = lse.detach().masked_fill(~_huge_rows(lse.detach()), 0)
        out, lse, is_exact = go_round(retrace(_less_offsets(score, offsets)))
        lse = lse + offsets
    if not is_exact:
        raise ArgumentError(
            "some rows' scores are too large for ring_attention to weigh their parts; hide pairs "
            "with the mask or with -inf, or use all_to_all_attention"
        )
    return (out, lse) if options.return_lse else out
