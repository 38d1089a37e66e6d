"""PyTorch's counter of FLOPs, and its cache of compiled graphs."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import torch
from support import DEVICE, causal, inputs, randn
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

import kiln

pytestmark = pytest.mark.versions


def flops(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


@pytest.mark.parametrize("kv_heads", [2, 1])
def test_flops_are_counted_as_for_sdpa(kv_heads):
    q, k, _ = inputs(40, 30, kv_heads=kv_heads, grad=True)
    v, attend = randn(2, kv_heads, 30, 32, grad=True), kiln.Attention(causal)
    shapes = q.shape, (2, 2, 30, 16), (2, 2, 30, 32)
    forward, backward = sdpa_flop_count(*shapes), sdpa_backward_flop_count((2, 2, 40, 32), *shapes)
    assert flops(lambda: attend(q, k, v).sum().backward()) == forward + backward
    assert flops(attend(q, k, v).sum().backward) == backward
    with torch.no_grad():
        assert flops(lambda: attend(q, k, v, out=randn(2, 2, 40, 32))) == forward
        assert flops(lambda: attend(*(x.to("meta") for x in (q, k, v)))) == forward


def test_flops_follow_the_sequences():
    per_pair = 2 * 2 * (16 + 16)
    offsets = integers([0, 10, 40])
    packed = kiln.Sequences(offsets, offsets)
    assert flops(lambda: kiln.attention(*inputs(batch=1), sequences=packed)) == per_pair * 1000
    q, k, v = inputs()
    cut, prefix = kiln.Sequences(k_lengths=integers([5, 20])), kiln.Prefix(k[:1], v[:1])
    assert flops(lambda: kiln.attention(q, k, v, sequences=cut)) == per_pair * 40 * 25
    assert flops(lambda: kiln.attention(q, k, v, prefix=prefix)) == per_pair * 80 * 80


COMPILE_IN_A_NEW_PROCESS = """
import torch, kiln
from support import check, inputs, plain, randn
from torch._dynamo.utils import counters

bias = randn(40, dtype=torch.float32)
for width in (5, 9):
    torch.compiler.reset()
    functions = {
        "mask": lambda b, h, i, j: (i - j).abs() < width,
        "score": lambda s, b, h, i, j: torch.tanh(s) + bias[j],
    }
    fast = torch.compile(lambda *x: kiln.attention(*x, **functions), fullgraph=True)
    check(fast, lambda *x: plain(*x, **functions), inputs(grad=True))
print(*(counters["aot_autograd"][f"autograd_cache_{what}"] for what in ("hit", "miss", "bypass")))
"""


def test_a_second_process_finds_compiled_graphs_in_the_cache():
    paths = [Path(__file__).parent, Path(kiln.__file__).parents[1]]
    environment = os.environ | {
        "TORCH_COMPILE_CACHE_KEY_TAG": uuid.uuid4().hex,  # Earlier runs must not count.
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    for expected in ("0 2 0", "2 0 0"):
        command = [sys.executable, "-c", COMPILE_IN_A_NEW_PROCESS]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout.strip() == expected, done.stdout + done.stderr
