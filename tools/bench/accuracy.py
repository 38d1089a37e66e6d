"""The accuracy rule, on sampled rows, against an f64 reference that shares no code with Kiln."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cells import Problem

ROWS_PER_SAMPLE = 128


@dataclass(frozen=True)
class Sample:
    """Some rows of one head."""

    b: int
    h: int
    rows: Tensor
    out: Tensor
    lse: Tensor
    limit: float


def unit_rounding(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps) / 2


def plain_weights(scores: Tensor, problem: Problem) -> Tensor:
    if not problem.is_fp8:
        return scores.to(problem.cell.dtype).double().softmax(1).to(problem.cell.dtype).double()
    # Divided by its sum first, a long row would round to zeros and allow any error.
    weights = (scores - scores.amax(1, keepdim=True)).exp()
    return weights.float().to(torch.float8_e4m3fn).double() / weights.sum(1, keepdim=True)


def take_sample(problem: Problem, b: int, h: int, rows: Tensor) -> Sample:
    cell = problem.cell
    q = problem.q[b, h, rows].double()
    k, v = (each[b, h // cell.heads_per_key_head].double() for each in (problem.k, problem.v))
    keys = torch.arange(len(k), device=k.device)
    position = (rows.new_tensor(b), rows.new_tensor(h), rows[:, None], keys)
    scores = problem.score(q @ k.T / math.sqrt(q.shape[1]), *position)
    scores = scores.masked_fill(~problem.mask(*position), -math.inf)
    exact = scores.softmax(1) @ v
    plain = (plain_weights(scores, problem) @ v).to(cell.dtype).double()
    limit = 2 * (plain - exact).abs().max() + unit_rounding(cell.dtype) * exact.abs().max()
    return Sample(b, h, rows, exact, scores.logsumexp(1), float(limit))


class Reference:
    """The first, the last and some random rows of three heads.

    Each sample has its own limit. Under a causal mask the first rows are far larger than the rest,
    and one limit for all would hide errors in the later ones.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        cell = problem.cell
        index = torch.arange(cell.length, device=problem.q.device)
        heads = {(0, 0), (cell.batch // 2, cell.heads // 3), (cell.batch - 1, cell.heads - 1)}
        self.samples = [
            take_sample(problem, b, h, rows[:ROWS_PER_SAMPLE])
            for b, h in sorted(heads)
            for rows in (index, index.flip(0), torch.randperm(cell.length, device=index.device))
        ]

    def error_of(self, forward: Callable[[], object]) -> float:
        return max(self.errors_of(forward))

    def errors_of(self, forward: Callable[[], object]) -> tuple[float, float]:
        """The worst that `forward` leaves in a poisoned out and LSE, as fractions of the limits."""
        out, lse = self.problem.out, self.problem.lse
        out.fill_(math.nan)
        lse.fill_(math.nan)
        forward()
        # In every cell each row sees a key, so all that was written is finite.
        if not (math.isfinite(out.sum(dtype=torch.float32)) and lse.isfinite().all()):
            return math.inf, math.inf
        fractions = []
        for sample in self.samples:
            at = (sample.b, sample.h, sample.rows)
            fractions.append((out[at] - sample.out).abs().max() / sample.limit)
            fractions.append(
                ((lse[at] - sample.lse).abs() / (1e-3 + 1e-6 * sample.lse.abs())).max()
            )
        out_error, lse_error = torch.stack(fractions).view(-1, 2).amax(0).tolist()
        return out_error, lse_error
