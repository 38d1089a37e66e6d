"""Which tokens a rank holds.

Without a deal, a sequence is cut into twice as many chunks as there are ranks, which go there and
back. With four ranks that is 0 1 2 3 3 2 1 0, so a causal mask leaves each equally many pairs.
"""

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import ArgumentError
from .._operators import without_gradient
from ._agreement import agreement, describe
from ._arguments import check_local
from ._deal import Deal
from ._ranks import Ranks

Chunks = list[list[int]]  # Those of each rank, in the order of its shard.


def zigzag(count: int) -> Chunks:
    return [[rank, 2 * count - 1 - rank] for rank in range(count)]


def chunks_of(deal: Deal | None, ranks: Ranks, *whole_lengths: int) -> Chunks:
    if deal is None:
        return zigzag(ranks.count)
    if not isinstance(deal, Deal):
        raise ArgumentError(f"deal must be a kiln.distributed.Deal, not a {type(deal).__name__}")
    for length in whole_lengths:
        if (deal.length, len(deal.chunks)) != (length, ranks.count):
            raise ArgumentError(
                f"the deal is of {deal.length} tokens to {len(deal.chunks)} ranks, but this "
                f"sequence has {length} and its group {ranks.count}; make a deal for those"
            )
    return deal.chunks


def cut(whole: Tensor, dim: int, chunks: Chunks, rank: int) -> Tensor:
    size = whole.shape[dim] // (len(chunks) * len(chunks[0]))
    return torch.cat([whole.narrow(dim, c * size, size) for c in chunks[rank]], dim)


def join(shards: Tensor, dim: int, chunks: Chunks) -> Tensor:
    """The whole that `shards[r]` are cut from."""
    pieces: dict[int, Tensor] = {}
    for x, own in zip(shards, chunks, strict=True):
        pieces.update(zip(own, x.tensor_split(len(own), dim), strict=True))
    return torch.cat([pieces[c] for c in sorted(pieces)], dim)


def _length_along(x: Tensor, dim: int) -> int:
    check_local(x=x)
    if not isinstance(dim, int) or not -x.dim() <= dim < x.dim():
        raise ArgumentError(f"dim must be a dimension of the shape {list(x.shape)}, not {dim!r}")
    return int(x.shape[dim])


def _check_multiple(length: int, multiple: int, remedy: str) -> None:
    if length % multiple:
        raise ArgumentError(
            f"the length must be a multiple of {multiple}, two chunks for each rank that it "
            f"covers, not {length}; {remedy}"
        )


def shard(
    x: Tensor, dim: int, *, deal: Deal | None = None, group: dist.ProcessGroup | None = None
) -> Tensor:
    """This rank's part of a whole sequence, which runs along `dim`. It is a differentiable copy,
    and nothing is sent. `shard(torch.arange(length), 0)` gives the positions of its tokens."""
    ranks = Ranks(group)
    length = _length_along(x, dim)
    chunks = chunks_of(deal, ranks, length)
    _check_multiple(length, 2 * ranks.count, "pad the sequence, and mask the padding")
    return cut(x, dim, chunks, ranks.own)


def unshard(
    x: Tensor, dim: int, *, deal: Deal | None = None, group: dist.ProcessGroup | None = None
) -> Tensor:
    """The whole sequence, on every rank, from the shard of each. It has no gradient."""
    ranks = Ranks(group)
    with agreement(ranks, "unshard") as terms:
        length = _length_along(x, dim)
        chunks = chunks_of(deal, ranks, length * ranks.count)
        _check_multiple(length, 2, "pass what kiln.distributed.shard gives")
        ranks.carrier(x.device)
        terms |= {"x": describe(x), "dim": str(dim % x.dim()), "the deal": str(deal)}
    return without_gradient("unshard", lambda: join(ranks.gather(x), dim, chunks), x)
