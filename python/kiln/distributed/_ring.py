"""Ring attention over zigzag shards: each rank's keys and values visit all the others.

A step launches once for each pair of a query chunk and a key chunk. Within a pair, a global
position is the kernel's plus a launch scalar. So one kernel serves every pair on every rank, an
affine mask stays affine, and the kernel itself skips what the mask hides.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from .._call import Variant
from .._tracing import Remap, Trace
from .._tracing.recorder import INT, Value
from ._arguments import Options
from ._parts import Parts, add, zero_sums
from ._ranks import Ranks
from ._shards import zigzag

# Each pair is a half of the queries' shard and a half of the keys'.
_DIAGONAL, _OFF_DIAGONAL = ((0, 0), (1, 1)), ((0, 1), (1, 0))
_ALL_PAIRS = _DIAGONAL + _OFF_DIAGONAL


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


class Ring(Parts):
    def __init__(self, ranks: Ranks, options: Options, q: Tensor, k: Tensor, trace: Trace) -> None:
        super().__init__(ranks, trace, options)
        self._q_chunk, self._k_chunk = q.shape[2] // 2, k.shape[2] // 2

    def row_of(self, position: Any, q_len: Any) -> Any:
        # A rank's first chunk lies in the first half of the sequence, and its second in the second.
        return position % self._q_chunk + self._q_chunk * (2 * position >= q_len)

    def _variants(
        self, step: int, pairs: Sequence[tuple[int, int]]
    ) -> Iterator[tuple[int, int, Variant]]:
        own, chunks = self._ranks.own, zigzag(self._ranks.count)
        of_q, of_k = chunks[own], chunks[own - step]
        for i, j in pairs:
            yield i, j, self._variant(of_q[i] * self._q_chunk, of_k[j] * self._k_chunk)

    def _forward_steps(
        self, total: Sequence[Tensor], q: Tensor, k: Tensor, v: Tensor, tables: Sequence[Tensor]
    ) -> None:
        held, count = [k, v], self._ranks.count
        for step in range(count):
            moving = held if step < count - 1 else []
            with self._ranks.passing(moving) as arriving, self._putting_off_errors():
                for i, j, variant in self._variants(step, _ALL_PAIRS):
                    qkv = _half(i, q) + _half(j, *held)
                    self._merge_part(_half(i, *total), variant, qkv, tables)
            held = arriving

    def _backward_steps(
        self,
        rows: Sequence[Tensor],
        k: Tensor,
        v: Tensor,
        tables: Sequence[Tensor],
        learned: list[int],
    ) -> list[Tensor]:
        """The sums of dK and dV follow their keys, one step behind, and so need one more step to
        get home. A rank keeps half of the work on its own keys for then, to hide that transfer."""
        count = self._ranks.count
        dq, own = zero_sums(rows[-1]), zero_sums(k, v)
        of_tables = zero_sums(*[tables[place] for place in learned])
        held: list[Tensor] = [k, v]
        trailing: list[Tensor] = []
        for step in range(count + 1):
            at_home = step in (0, count)
            sums = own if at_home else zero_sums(k, v)
            pairs = _ALL_PAIRS if not at_home else _OFF_DIAGONAL if step else _DIAGONAL
            moving = held if step < count - 1 else []
            with self._ranks.passing(trailing + moving) as arriving, self._putting_off_errors():
                for i, j, variant in self._variants(step, pairs):
                    totals = _half(i, *dq) + _half(j, *sums) + of_tables
                    inputs = _half(i, *rows) + _half(j, *held)
                    self._add_part(totals, variant, inputs, tables, learned)
            if trailing:
                add(sums, [arriving.pop(0) for _ in trailing])
            held = arriving or [k, v]  # The last step is at home.
            trailing = [] if at_home else sums
        return dq + own + of_tables
