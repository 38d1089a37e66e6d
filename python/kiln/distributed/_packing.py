"""A packed batch is one long sequence, whose functions keep each token to its own part."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._errors import ArgumentError
from .._offline import check_sequences
from .._sequences import Sequences, fields_of
from .._tracing import Function, call

# Tables of positions hold floats, which are exact. Kernels take a mask that divides an entry of an
# integer table for a block mask, and narrow their tiles to fit that divisor.
POSITION_DTYPE = torch.float64


def unpacked(
    mask: Function | None, score: Function | None, sequences: Sequences | None, q: Tensor, k: Tensor
) -> tuple[Function | None, Function | None]:
    """Functions of positions in the whole batch, which show `mask` and `score` those within a
    sequence. `q` and `k` have the whole batch's shapes."""
    q_offsets, k_offsets, *others = fields = fields_of("sequences", sequences, Sequences)
    if all(x is None for x in fields):
        return mask, score
    if q_offsets is None or k_offsets is None or any(x is not None for x in others):
        raise ArgumentError(
            "distributed attention takes sequences with q_offsets and k_offsets, and nothing else"
        )
    check_sequences(q, k, k, Sequences(q_offsets, k_offsets))

    # The rows before the first sequence and after the last belong to one more, which has no keys.
    tokens = torch.arange(q.shape[2], dtype=torch.int32, device=q_offsets.device)
    sequence = torch.searchsorted(q_offsets.contiguous(), tokens, right=True)
    sequence = ((sequence - 1) % len(q_offsets)).to(POSITION_DTYPE)
    lengths = [pad(x.diff(), (0, 1)) for x in (q_offsets, k_offsets)]
    spans = torch.stack([q_offsets, k_offsets, *lengths], 1).to(POSITION_DTYPE)

    def within(h: Any, i: Any, j: Any) -> list[Any]:
        # Passing through int32 tells the compiler that sums of these cannot wrap.
        b = sequence[i].int().long()
        q_first, k_first, q_len, kv_len = (spans[b, n].int().long() for n in range(4))
        return [b, h, i - q_first, j - k_first, i - q_first + kv_len - q_len, q_len, kv_len]

    def whole_mask(b: Any, h: Any, i: Any, j: Any) -> Any:
        fields = within(h, i, j)
        inside = (fields[3] >= 0) & (fields[3] < fields[6])
        return inside if mask is None else inside & call("mask", mask, [fields])

    def whole_score(s: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        assert score is not None
        return call("score", score, [[], [*within(h, i, j), s]])

    return whole_mask, score and whole_score
