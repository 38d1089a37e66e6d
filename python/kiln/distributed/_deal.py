"""Deals a sequence's chunks to the ranks by how many tiles their queries see."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._errors import ArgumentError
from .._explain import HOST, check_counts, count_tiles, shape_only
from .._sequences import Sequences
from .._tracing import Function, Trace, record
from ._agreement import checksum, describe, digest
from ._packing import unpacked
from ._ranks import Ranks

_TILE = 128
# Finer chunks balance better, but the host counts the tiles of every pair of them.
_USUAL_CHUNKS_OF_A_RANK, _MOST_CHUNKS = 32, 4096
_TOLERANCE = 1.02  # Of the busiest rank's work over the mean. Closer balance costs more traffic.
_MOST_MASKS = 4  # A model's layers use few kinds of mask in one step.


def _choose_chunk(length: int, ranks: int, chunk: int | None) -> int:
    check_counts(1, length=length, ranks=ranks, chunk=_TILE if chunk is None else chunk)
    if chunk is not None and chunk % _TILE:
        raise ArgumentError(f"chunk must be a multiple of {_TILE}, not {chunk}")
    if length % (multiple := ranks * (chunk or _TILE)):
        raise ArgumentError(
            f"the length must be a multiple of {multiple}, so that each of {ranks} ranks gets "
            f"whole chunks, not {length}; pad the sequence, and mask the padding"
        )
    if chunk is None:
        tiles = length // multiple
        most = max(min(_USUAL_CHUNKS_OF_A_RANK, _MOST_CHUNKS // ranks), 1)
        chunk = tiles // max(n for n in range(1, most + 1) if tiles % n == 0) * _TILE
    if length // chunk > _MOST_CHUNKS:
        raise ArgumentError(
            f"a deal has at most {_MOST_CHUNKS} chunks, not {length // chunk}; use larger ones"
        )
    return chunk


def _best_swap(sees: Tensor, work: Tensor, busy: Tensor, idle: Tensor) -> tuple[int, int] | None:
    """The places in two ranks' chunks of the swap that evens their work most for each chunk of keys
    that it makes travel. None if no swap evens it."""

    def new_keys(given: Tensor, taker: Tensor) -> Tensor:
        has = sees[taker].any(0).index_fill(0, taker, True)
        return (sees[given] & ~has).sum(1)

    moved = work[busy, None] - work[idle]
    # This is half of what the swap takes off the sum of the squares of the ranks' work.
    gain = moved * (work[busy].sum() - work[idle].sum() - moved)
    cost = 1 + new_keys(busy, idle)[:, None] + new_keys(idle, busy)
    worth, best = (gain / cost).flatten().max(0)
    return divmod(int(best), len(idle)) if worth > 0 else None


def _balance(counts: Tensor, ranks: int) -> Tensor:
    """[ranks, chunks of each]. Neighbours tend to see the same keys, so each rank starts with one
    run of chunks, and the busiest swaps with the least busy that can help it."""
    sees, work = counts > 0, counts.sum(1).double()
    chunks = torch.arange(len(counts), device=HOST).view(ranks, -1)
    while (loads := work[chunks].sum(1)).max() * ranks > _TOLERANCE * loads.sum():
        *others, busiest = loads.argsort(stable=True).tolist()
        for other in others:
            if swap := _best_swap(sees, work, chunks[busiest], chunks[other]):
                chunks[[busiest, other], swap] = chunks[[other, busiest], swap[::-1]]
                break
        else:
            break
    return chunks.sort().values


def _identity(trace: Trace, batch: int, heads: int) -> object:
    """Masks that agree in this leave the same tiles visible."""
    tables = [(describe(table), checksum(table)) for table in trace.tables]
    return trace.code(), *trace.integers, *trace.reals, *tables, batch, heads


class Deal:
    """Says which chunks of a sequence each rank holds, so that all have about equal work under a
    mask. The same arguments give the same deal in any process, and making one sends nothing.

    Attributes:
        chunk: The tokens in a chunk.
        chunks: Those of each rank, in the order of its shard. All ranks have equally many.
        tiles: For each rank, how many tiles of 128 x 128 pairs its queries see.
        received: For each rank, how many chunks of other ranks' keys its queries see.
    """

    __module__ = "kiln.distributed"

    def __init__(
        self,
        mask: Function | None,
        length: int,
        *,
        batch: int = 1,
        heads: int = 1,
        sequences: Sequences | None = None,
        chunk: int | None = None,
        ranks: int | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        """
        Args:
            length: Of the whole sequence: a multiple of 128 times the ranks.
            batch, heads: They matter if the mask reads `b` or `h`.
            sequences: The offsets of a packed batch.
            chunk: A multiple of 128. By default the least that gives a rank at most 32.
            ranks: How many there are. If it is None, they are those of `group`.
        """
        ranks = Ranks(group).count if ranks is None else ranks
        check_counts(1, batch=batch, heads=heads)
        self.chunk = _choose_chunk(length, ranks, chunk)
        self.length = length
        rows = shape_only(batch, heads, length, 8)
        trace = record(unpacked(mask, None, sequences, rows, rows)[0], None, HOST)
        identity = _identity(trace, batch, heads)
        counts = count_tiles(trace, batch, heads, length, length // self.chunk, _TILE)
        chunks = _balance(counts, ranks)
        self.chunks: list[list[int]] = chunks.tolist()
        self._needs = {identity: self._needs_of(counts)}
        self.tiles: list[int] = counts.sum(1)[chunks].sum(1).tolist()
        self.received: list[int] = self._needs[identity].sum((1, 2)).tolist()

    def __repr__(self) -> str:
        ranks, which = len(self.chunks), digest(str(self.chunks))
        return f"<Deal {which} of {self.length} tokens to {ranks} ranks, in chunks of {self.chunk}>"

    def _needs_of(self, counts: Tensor) -> Tensor:
        chunks = torch.tensor(self.chunks, device=HOST)
        needs = (counts > 0)[chunks].any(1)[:, chunks]
        needs.diagonal().fill_(False)
        return needs

    def _needs_under(self, mask: Function | None, batch: int, heads: int) -> Tensor:
        """[rank, owner, place]: whether a rank sees the chunk at that place of another's shard. A
        call's own mask decides this, whatever mask the deal was made for."""
        trace = record(mask, None, HOST)
        identity = _identity(trace, batch, heads)
        if (needs := self._needs.pop(identity, None)) is None:
            cells = self.length // self.chunk
            needs = self._needs_of(count_tiles(trace, batch, heads, self.length, cells, _TILE))
        self._needs = dict([*self._needs.items(), (identity, needs)][-_MOST_MASKS:])
        return needs
