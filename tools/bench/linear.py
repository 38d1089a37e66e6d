"""Cells of the gated delta rule."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

import peers
from cell import Cell, Cells, Setup, Side, swap
from kiln.linear import chunk_gated_delta_rule
from reference import MOST_ROWS

FORGOTTEN = 512  # These cells' gates shrink a state by about exp(-25) in this many tokens.


def last_rows(*inputs: Tensor) -> Tensor:
    """The result for the last tokens, as one chunk that starts where the state no longer counts."""
    q, k, v, g, beta = (swap(x[:, -(MOST_ROWS + FORGOTTEN) :]).float() for x in inputs)
    gates = g.cumsum(-1)
    decay = (gates[..., None] - gates[..., None, :]).tril().exp().tril()
    lower = beta[..., None] * (k @ k.mT) * decay
    updates = torch.linalg.solve_triangular(
        lower, beta[..., None] * v, upper=False, unitriangular=True
    )
    out: Tensor = ((q @ k.mT) * decay) @ updates / math.sqrt(q.shape[3])
    return out[:, :, -MOST_ROWS:]


def delta_rule(batch: int, length: int, setup: Setup) -> Cell:
    q, k, v = (normalize(swap(setup.heads(batch, 32, length, 128)), dim=-1) for _ in "qkv")
    g = logsigmoid(torch.randn(q.shape[:3], device=setup.device)) / 16
    inputs = [x.requires_grad_() for x in (q, k, v, g, torch.rand_like(g).bfloat16())]
    detached = [x.detach() for x in inputs]  # The peer refuses its backward on Hopper.
    sides: dict[str, Side] = {
        "kiln": lambda: swap(chunk_gated_delta_rule(q, k, v, g, inputs[4])[0]),
        "fla": lambda: swap(peers.fla().chunk_gated_delta_rule(*detached)[0]),
    }
    rows = torch.arange(q.shape[1], device=setup.device)[-MOST_ROWS:]
    return Cell(sides, partial(last_rows, *inputs), rows, inputs, work={"bytes": 4.0 * q.nbytes})


CELLS: Cells = {
    "limits/delta-rule": partial(delta_rule, 8, 4096),
    "limits/delta-rule-32768": partial(delta_rule, 1, 32768),
}
