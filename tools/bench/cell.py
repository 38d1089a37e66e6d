"""What a cell is, and what cells are made from.

Tensors are [batch, heads, length, dim], stored with the length before the heads, as models do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

import kiln

Function = Callable[..., Tensor]  # A mask or a score function.
Side = Callable[[], Tensor]  # One call of Kiln or of a peer.

E4M3 = torch.float8_e4m3fn
E4M3_LIMIT = 0.06  # Rounding the weights to e4m3 alone costs about half of this.


@dataclass
class Cell:
    """One problem, and each side's way to compute it."""

    sides: dict[str, Side]
    reference: Side  # It gives only `rows` of the result.
    rows: Tensor  # They index the result's last dimension but one.
    leaves: Sequence[Tensor] = ()  # The backward differentiates these, if there are any.
    clock: Literal["device", "graph", "queued", "wall", "host"] = "device"
    limit: float = 0.02  # The largest relative error of a right result.
    work: dict[str, float] = field(default_factory=dict)  # The forward's "flops" or "bytes".
    result: Side | None = None  # If a side only prepares, this then gives the result.


@dataclass(frozen=True)
class Setup:
    """Where cells run. On the emulator, which is the device "cpu", they are tiny."""

    device: str
    schedule: str = ""
    backward_schedule: str = ""

    @property
    def is_tiny(self) -> bool:
        return self.device == "cpu"

    def size(self, full: int, tiny: int) -> int:
        return min(full, tiny) if self.is_tiny else full

    def lengths(self, full: Sequence[int], tiny: int) -> list[int]:
        return [self.size(n, tiny) for n in full[: self.size(len(full), 2)]]

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.bfloat16)

    def heads(self, batch: int, heads: int, length: int, dim: int) -> Tensor:
        """A random q, k or v."""
        shape = self.size(batch, 1), self.size(length, 48), self.size(heads, 2), self.size(dim, 64)
        return swap(self.randn(*shape))

    def ints(self, values: Sequence[int] | Tensor) -> Tensor:
        return torch.as_tensor(values).to(self.device, torch.int32)

    def offsets(self, lengths: Sequence[int]) -> Tensor:
        return self.ints(torch.tensor([0, *lengths]).cumsum(0))

    def attention(
        self, mask: Function | None, score: Function | None = None, deterministic: bool = False
    ) -> kiln.Attention:
        return kiln.Attention(
            mask,
            score,
            deterministic=deterministic,
            schedule=self.schedule,
            backward_schedule=self.backward_schedule,
        )


Cells = dict[str, Callable[[Setup], Cell]]


def swap(x: Tensor) -> Tensor:
    """Exchanges heads and length, since FlashAttention takes the length first."""
    return x.transpose(1, 2)


def skewed(count: int, median: int, largest: int, seed: int) -> list[int]:
    """Lengths as real traffic has them: most are short, and a few are very long."""
    draw = torch.randn(count, generator=torch.Generator().manual_seed(seed))
    return list((median * (1.2 * draw).exp()).clamp(8, largest).long().tolist())
