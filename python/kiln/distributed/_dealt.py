"""Attention over dealt shards: each chunk of keys goes straight to the ranks that see it.

The chunks that a rank needs come in a few stages, each of at most a shard's size, while the stage
before is computed. A stage is one launch over all of the rank's queries. Its kernel reads global
positions from two tables, so its planner skips what the mask hides.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._tracing import Remap, Trace
from .._tracing.recorder import INT, Value
from ._arguments import Options
from ._deal import Deal
from ._packing import POSITION_DTYPE
from ._parts import Parts, zero_sums
from ._ranks import Ranks, Trade


def remap(deal: Deal, device: torch.device) -> Remap:
    """The trace's first two tables are left for the positions of a launch's queries and keys."""

    def global_positions(trace: Trace, own: dict[str, Value]) -> dict[str, Value]:
        first, last, length = (trace.index(x) for x in (0, deal.length - 1, deal.length))

        def read(index: Value) -> Value:
            position = trace.read(torch.zeros(1, dtype=POSITION_DTYPE, device=device), [index])
            # This changes no position, but lets the host prove that reads at one are in range.
            return trace.apply("min", INT, trace.apply("max", INT, position, first), last)

        row, column = read(own["q"]), read(own["k"])
        return {"q": row, "k": column, "q_pos": row, "q_len": length, "k_len": length}

    return global_positions


class _Stage(NamedTuple):
    """One rank's part in a stage. Chunks travel in the order of the other ranks."""

    places: Tensor  # Those in its shard of the chunks that it sends.
    sent: list[int]  # How many chunks go to each rank.
    chunks: Tensor  # Those in the sequence of the chunks that it gets.
    received: list[int]

    def keys(self, own: Tensor) -> Trade:
        return Trade(own[self.places], self.sent, self.received)

    def gradients(self, of_received: Tensor) -> Trade:
        return Trade(of_received, self.received, self.sent)


def _stages(needs: Tensor, chunks: Tensor, rank: int, device: torch.device) -> list[_Stage]:
    """Each rank takes its chunks in turn into each stage, which evens out the stages' work."""
    ranks, _, shard = needs.shape
    most = max(int(needs.sum((1, 2)).max()), int(needs.sum((0, 2)).max()))
    count = -(-most // shard)
    turns = needs.flatten(1).cumsum(1) + torch.arange(ranks, device=needs.device)[:, None]
    stage_of = (turns % max(count, 1)).view_as(needs).masked_fill(~needs, -1)
    stages = []
    for stage in range(count):
        going, coming = stage_of[:, rank] == stage, stage_of[rank] == stage
        places, arriving = going.nonzero()[:, 1].to(device), chunks[coming].to(device)
        stages.append(_Stage(places, going.sum(1).tolist(), arriving, coming.sum(1).tolist()))
    return stages


class Dealt(Parts):
    """Keys and values travel together, as bundles of [chunks, tokens, batch, heads, both dims]."""

    def __init__(
        self, ranks: Ranks, options: Options, deal: Deal, needs: Tensor, trace: Trace
    ) -> None:
        super().__init__(ranks, trace, options)
        chunks = torch.tensor(deal.chunks, dtype=torch.int32, device=needs.device)
        self._stages = _stages(needs, chunks, ranks.own, trace.device)
        self._chunk, self._own_chunks = deal.chunk, chunks[ranks.own].to(trace.device)
        self._own_positions = self._positions(self._own_chunks)
        self._length = deal.length

    def row_of(self, position: Any, q_len: Any) -> Any:
        chunks = torch.arange(self._length // self._chunk, device=self._own_chunks.device)
        places = torch.searchsorted(self._own_chunks, chunks)
        return places[position // self._chunk] * self._chunk + position % self._chunk

    def _positions(self, chunks: Tensor) -> Tensor:
        within = torch.arange(self._chunk, dtype=POSITION_DTYPE, device=chunks.device)
        return (chunks[:, None] * self._chunk + within).flatten()

    def _tables(self, tables: Sequence[Tensor], chunks: Tensor) -> list[Tensor]:
        """A trace with no functions has no tables."""
        return [self._own_positions, self._positions(chunks), *tables[2:]] if tables else []

    def _bundled(self, k: Tensor, v: Tensor) -> Tensor:
        both = torch.cat([x.permute(2, 0, 1, 3) for x in (k, v)], 3).contiguous()
        return both.unflatten(0, (-1, self._chunk))

    @staticmethod
    def _views(bundle: Tensor, dim: int) -> Sequence[Tensor]:
        return list(bundle.flatten(0, 1).permute(1, 2, 0, 3).tensor_split([dim], 3))

    def _forward_steps(
        self, total: Sequence[Tensor], q: Tensor, k: Tensor, v: Tensor, tables: Sequence[Tensor]
    ) -> None:
        own = self._bundled(k, v)
        held, chunks = own, self._own_chunks
        for coming in [*self._stages, None]:
            trades = [coming.keys(own)] if coming else []
            with self._ranks.trading(trades) as arriving, self._putting_off_errors():
                if len(held):
                    qkv = q, *self._views(held, k.shape[3])
                    self._merge_part(total, self._variant(), qkv, self._tables(tables, chunks))
            if coming:
                held, chunks = arriving[0], coming.chunks

    def _backward_steps(
        self,
        rows: Sequence[Tensor],
        k: Tensor,
        v: Tensor,
        tables: Sequence[Tensor],
        learned: list[int],
    ) -> list[Tensor]:
        """Each stage's dK and dV go back to their owners under the next step. A rank works on half
        of its own keys first and on half last, to hide the first transfer and the last."""
        own, dim = self._bundled(k, v), k.shape[3]
        dq, sums, *of_tables = zero_sums(rows[-1], own, *[tables[place] for place in learned])
        middle = len(own) // 2 if self._stages else 0
        halves = iter([slice(middle), slice(middle, None)])
        steps = [None, *self._stages, None]
        held = gradients = own
        for gone, stage, coming in zip([None, *steps[:-1]], steps, [*steps[1:], None], strict=True):
            trades = [gone.gradients(gradients)] if gone else []
            trades += [coming.keys(own)] if coming else []
            if stage:
                chunks, gradients = stage.chunks, torch.zeros_like(held)
            else:
                half = next(halves)
                held, chunks, gradients = own[half], self._own_chunks[half], sums[half]
            with self._ranks.trading(trades) as arriving, self._putting_off_errors():
                if len(held):
                    totals = dq, *self._views(gradients, dim), *of_tables
                    inputs = *rows, *self._views(held, dim)
                    stage_tables = self._tables(tables, chunks)
                    self._add_part(totals, self._variant(), inputs, stage_tables, learned)
            if gone:
                # No rank returns a chunk twice, so one sum for each rank has a fixed order.
                returned = zip(
                    gone.places.split(gone.sent), arriving[0].split(gone.sent), strict=True
                )
                for places, part in returned:
                    if len(part):
                        sums.index_add_(0, places, part.float())
            if coming:
                held = arriving[-1]
        return [dq, *self._views(sums, dim), *of_tables]
