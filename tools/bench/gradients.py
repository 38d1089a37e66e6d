"""A backward cell's tensors, and the accuracy rule for them against PyTorch's autograd in f32."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from accuracy import unit_rounding
from cells import Problem

ROWS_AT_ONCE = 2048
# Each has its own limit, because under a causal mask the first rows' gradients dwarf the rest.
PARTS_OF_A_HEAD = 4


class Gradients:
    """What a backward call takes beside its problem. The tensors are stored as q is."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.deterministic = problem.cell.group == "deterministic"
        self.dout = torch.randn_like(problem.q)
        self.dq, self.dk, self.dv = map(torch.empty_like, (problem.q, problem.k, problem.v))
        learns_table = problem.cell.group == "table-gradient"
        self.dtable = torch.empty_like(problem.table) if learns_table else None

    def ordinary(self) -> "Gradients":
        """The same tensors, in the default mode and without the table's gradient."""
        other = copy.copy(self)
        other.deterministic, other.dtable = False, None
        return other


def relative_bias_gradient(dscores: Tensor, rows: Tensor, keys: Tensor, reach: int) -> Tensor:
    """Sums by clamped offset. Autograd's scatter would take seconds over the clamped ones."""
    near = rows[:, None] + torch.arange(1 - reach, reach, device=rows.device)
    inside = near.clamp(0, len(keys) - 1)
    before = (dscores * (keys <= rows[:, None] - reach)).sum()
    after = (dscores * (keys >= rows[:, None] + reach)).sum()
    between = (dscores.gather(1, inside) * (near == inside)).sum(0)
    return torch.cat([before[None], between, after[None]])


def head_gradients(gradients: Gradients, b: int, h: int, dtype: torch.dtype) -> list[Tensor]:
    """dq, dk, dv and any share of the table's gradient, with each step rounded to `dtype`."""

    def rounded(values: Tensor) -> Tensor:
        return values.to(dtype).float()  # Autograd rounds the gradient here too.

    problem = gradients.problem
    key_head = h // problem.cell.heads_per_key_head
    heads = (problem.q[b, h], problem.k[b, key_head], problem.v[b, key_head])
    q, k, v = (each.float().requires_grad_() for each in heads)
    keys = torch.arange(len(k), device=k.device)
    shares = []
    for first in range(0, len(q), ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        position = (keys.new_tensor(b), keys.new_tensor(h), keys[part, None], keys)
        scores = problem.score(q[part] / math.sqrt(q.shape[1]) @ k.T, *position)
        if gradients.dtable is not None:
            scores.retain_grad()
        weights = rounded(scores).masked_fill(~problem.mask(*position), -math.inf).softmax(1)
        (rounded(weights) @ v).backward(gradients.dout[b, h, part].float())
        if gradients.dtable is not None:
            shares.append(relative_bias_gradient(scores.grad, keys[part], keys, problem.cell.size))
    results = [rounded(each.grad) for each in (q, k, v)]
    return [*results, torch.stack(shares).sum(0)] if shares else results


def group_gradients(gradients: Gradients, b: int, h: int, dtype: torch.dtype) -> list[Tensor]:
    """The same, with dk and dv summed over the heads that share this one's keys."""
    size = gradients.problem.cell.heads_per_key_head
    group = [head_gradients(gradients, b, h - h % size + i, dtype) for i in range(size)]
    dk, dv = (torch.stack([each[i] for each in group]).sum(0).to(dtype).float() for i in (1, 2))
    dq, _, _, *table = group[h % size]
    return [dq, dk, dv, *table]


def fraction_of_limit(got: Tensor, exact: Tensor, plain: Tensor, dtype: torch.dtype) -> Tensor:
    limit = 3 * (plain - exact).abs().max() + unit_rounding(dtype) * exact.abs().max()
    return (got - exact).abs().max() / limit


class GradientReference:
    """All of two heads: the first and the last, or for a table the last of each sequence."""

    def __init__(self, gradients: Gradients) -> None:
        cell = gradients.problem.cell
        heads = {(0, 0), (cell.batch - 1, cell.heads - 1)}
        if gradients.dtable is not None:
            heads = {(b, cell.heads - 1) for b in range(cell.batch)}
        self.exact = {head: group_gradients(gradients, *head, torch.float32) for head in heads}
        self.plain = {head: group_gradients(gradients, *head, cell.dtype) for head in heads}

    def error_of(self, gradients: Gradients, backward: Callable[[], object]) -> float:
        """The worst error that `backward` leaves in poisoned outputs, over its limit."""
        tensors = [gradients.dq, gradients.dk, gradients.dv]
        outputs = tensors if gradients.dtable is None else [*tensors, gradients.dtable]
        for output in outputs:
            output.fill_(math.nan)
        backward()
        if not all(math.isfinite(output.sum(dtype=torch.float32)) for output in outputs):
            return math.inf

        fractions = []
        cell = gradients.problem.cell
        for b, h in self.exact:
            for i, tensor in enumerate(tensors):
                got = tensor[b, h if i == 0 else h // cell.heads_per_key_head]
                three = (got, self.exact[b, h][i], self.plain[b, h][i])
                parts = (each.chunk(PARTS_OF_A_HEAD) for each in three)
                for ours, exact, plain in zip(*parts, strict=True):
                    fractions.append(fraction_of_limit(ours, exact, plain, cell.dtype))
        if gradients.dtable is not None:
            exact, plain = (
                torch.stack([found[-1] for found in by_head.values()]).sum(0)
                for by_head in (self.exact, self.plain)
            )
            fractions.append(fraction_of_limit(gradients.dtable[-1], exact, plain, cell.dtype))
        return float(torch.stack(fractions).max())
