"""Decisions that one wrong bit would turn, the errors of functions of the score, and what PyTorch's
decompositions add."""

import math
import pathlib

import pytest
import torch
import torch.nn.functional as F
from expressions import vmapped
from support import DEVICE, check, check_attention, inputs, kernels_loaded, plain, randn

import kiln
from kiln._program import KernelSets, Program, program_of
from kiln._tracing import record


def assert_same_pairs(make_mask, length, *tensors):
    """With equal scores and the rows of an identity for values, the output is the mask."""
    q, k, _ = inputs(length, length, batch=1, heads=1)
    v = torch.eye(length, dtype=q.dtype, device=DEVICE)[None, None]
    seen = kiln.attention(q * 0, k, v, mask=make_mask(*(x.to(DEVICE) for x in tensors)))[0, 0] > 0
    i, j = torch.meshgrid(torch.arange(length), torch.arange(length), indexing="ij")
    assert torch.equal(seen.cpu(), make_mask(*tensors)(0, 0, i, j))


def test_a_circle_on_a_grid_keeps_its_edge():
    def circle(x, y):
        return lambda b, h, i, j: (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 < 25

    cells = torch.arange(256)
    assert_same_pairs(circle, 256, (cells // 16).float(), (cells % 16).float())


@pytest.mark.parametrize(
    "mask",
    [
        lambda b, h, i, j: (i - j).float() // 0.1 % 2 == 1,
        lambda b, h, i, j: torch.log1p(1e-10 * j) > 0,
        lambda b, h, i, j: i * 0.1 - j * 0.1 == 0,
        lambda b, h, i, j: (torch.log((i - j).abs() / 2 + 1) / math.log(8) * 6).long() % 2 == 0,
        lambda b, h, i, j: (i.to(torch.int8) * 3 - j.to(torch.int8)) >= 0,
        lambda b, h, i, j: i.bfloat16() * 9 >= j.bfloat16() * 9 + 1,
    ],
)
def test_a_decision_is_pytorchs(mask):
    assert_same_pairs(lambda: mask, 64)


def test_timestamps_are_compared_in_float64():
    times = 1.7e9 + torch.arange(128, dtype=torch.float64)
    assert_same_pairs(lambda t: lambda b, h, i, j: (t[j] <= t[i]) & (t[j] > t[i] - 9.5), 128, times)
    for since in (1.7e9 + 5, 1.7e9 + 6):  # The second is a launch scalar.
        assert_same_pairs(lambda t, since=since: lambda b, h, i, j: t[j] > since, 128, times)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_remainder_is_exact_however_large_the_quotient(dtype):
    info = torch.finfo(dtype)
    sizes = [info.max, info.max / 3, 1e22, 2**24 - 1, 7, 0.1, info.tiny * 1.7, info.tiny / 999]
    x = torch.tensor([*sizes, *(-size / 1.1 for size in sizes)], dtype=dtype)
    rests = torch.tensor([[math.fmod(a, b) for b in x.tolist()] for a in x.tolist()], dtype=dtype)
    x, rests = x.to(DEVICE), rests.to(DEVICE)

    def differs(b, h, i, j):
        return x[i].fmod(x[j]) != rests[i, j]

    assert not kiln.attention(*inputs(16, 16), mask=differs).any()


def test_the_planner_follows_integers_that_wrap():
    positions = (2**31 - 300 + 2 * torch.arange(256)).int()
    assert_same_pairs(lambda p: lambda b, h, i, j: (p[i] - p[j]).abs() < 20, 256, positions)


def test_gradients_flow_through_float64_and_16_bits():
    times, table = randn(40, dtype=torch.float64, grad=True), randn(40, 40, dtype=torch.float64)
    slopes = randn(2, grad=True)

    def score(s, b, h, i, j):
        return s * slopes[h].exp() + table[i, j] - torch.log1p((times[i] - times[j]) ** 2)

    check_attention(inputs(grad=True), [times, slopes], score=score)


def test_gradients_at_ties_are_pytorchs():
    bias = torch.zeros(4, 40, device=DEVICE, requires_grad=True)
    zero = torch.zeros((), device=DEVICE)

    def score(s, b, h, i, j):
        tied = torch.maximum(bias[0, j], zero) + bias[1, j].clamp(min=0) + bias[2, j].relu()
        return s + tied + F.logsigmoid(bias[3, j])

    check_attention(inputs(grad=True), [bias], score=score)


def test_functions_of_the_score_keep_their_stated_errors():
    ulp = 2.0**-23
    stated = [  # The function, its relative error and its absolute error.
        (torch.exp, 16 * ulp, 0),  # 3 + 1.25 |x| ulps, where |x| <= 10.
        (torch.exp2, 3 * ulp, 0),
        (torch.sigmoid, 20 * ulp, 0),
        (lambda s: s.abs().log(), 4 * ulp, 2.0**-21),
        (torch.tanh, 2.0**-11, 0),
        (torch.erf, 0, 2.0**-20),
        (torch.sin, 0, 2.0**-20),
        (torch.cos, 0, 2.0**-20),
        (torch.expm1, 8 * ulp, 0),
        (lambda s: s.abs().log1p(), 8 * ulp, 0),
    ]
    x = torch.cat([torch.linspace(-10, 10, 120), torch.logspace(-4, -1, 8)]).half().to(DEVICE)
    exact = torch.stack([f(x.double()) for f, _, _ in stated])
    allowed = torch.stack([r * y.abs() + a for y, (_, r, a) in zip(exact, stated, strict=True)])

    def score(s, b, h, i, j):
        value = s
        for head, (function, _, _) in enumerate(stated):
            value = torch.where(h == head, function(s), value)
        return (value - exact[h, i]) / allowed[h, i]

    q = F.pad(x[:, None], (0, 15)).expand(1, len(stated), -1, -1).contiguous()
    k = torch.ones(1, len(stated), 1, 16, dtype=q.dtype, device=DEVICE)
    _, share = kiln.attention(q, k, k, score=score, scale=1.0, return_lse=True)
    assert (share.abs() <= 1).all(), share.abs().amax(-1)


@pytest.mark.versions
@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_what_eager_flex_attention_takes(backend):
    points, five = randn(40, 3, dtype=torch.float32), randn(2, 2, 4, 10, 40, dtype=torch.float32)
    buckets = torch.nn.Embedding(8, 2, device=DEVICE)

    def score(s, b, h, i, j):
        offset = points[i] - points[j]
        s = F.logsigmoid(s) + offset.norm() + torch.atan2(offset[0], offset[1])
        s = s + buckets((torch.as_tensor(i) - j).abs() % 8)[h] + five[b, h, i // 10, i % 10, j]
        s = s + points[j, :1].squeeze().round() + F.mish(s) + offset[1].lerp(offset[2], 0.25)
        return torch.where(s.isfinite(), s + torch.logaddexp(s, offset.logsumexp(0)), 0) / 4

    def by_pairs(s, *position):
        flat = [x.flatten() for x in (s, *position)]
        return vmapped(score, *flat).view(s.shape)

    def attend(q, k, v):
        return kiln.attention(q, k, v, score=score)

    if backend:
        attend = torch.compile(attend, fullgraph=True, backend=backend)
    check(attend, lambda *x: plain(*x, score=by_pairs), inputs(grad=True), [buckets.weight])


LINE = torch.arange(40.0, device=DEVICE)
GRID = torch.zeros(2, 2, 2, 2, 40, device=DEVICE)
WORDS = torch.zeros(40, 1, device=DEVICE)


@pytest.mark.parametrize(
    "score",
    [
        lambda s, b, h, i, j: s + LINE[:5][j],
        lambda s, b, h, i, j: s + LINE.view(2, 20)[h, 1:][j // 2],
        lambda s, b, h, i, j: s + LINE[j - 41],
        lambda s, b, h, i, j: s + GRID[0, h + 1, 0, 0, j],
        lambda s, b, h, i, j: s + GRID[0, h - 3, 0, 0, j],
        lambda s, b, h, i, j: s + F.embedding(j - 1, WORDS),
    ],
)
def test_an_index_outside_a_view_is_outside_the_table_that_is_read(score):
    with pytest.raises(kiln.Error, match=f"test_exactness.py:{score.__code__.co_firstlineno}:"):
        kiln.Attention(score=score).check_indices(*inputs())


def test_a_read_keeps_its_line_in_a_compiled_graph():
    def score(s, b, h, i, j):
        return s + LINE[j]

    texts = []

    def keep_text(graph, _):
        texts.extend(x for node in graph.graph.nodes for x in node.args if isinstance(x, str))
        return graph

    from torch._dynamo.backends.common import aot_autograd

    backend = aot_autograd(fw_compiler=keep_text)
    torch.compile(lambda *x: kiln.attention(*x, score=score), backend=backend)(*inputs())
    lines = [step.location for step in program_of(texts[0]).steps if step.op == "read"]
    assert lines == [(__file__, score.__code__.co_firstlineno + 1)]


def test_a_block_size_stays_a_constant_for_a_while():
    def traced(size):
        return record(lambda b, h, i, j: j // size <= i, None, torch.device(DEVICE))

    sets = KernelSets(Program(traced(1).text()))
    sizes = [64, 7, 128, 9, *range(256, 1024, 16)]
    kernels = [sets.find(traced(size).integers, ()) for size in sizes]
    assert [each.constants for each in kernels[:4]] == [{0: 64}, {}, {0: 128}, {}]
    assert len(set(kernels)) == 16


def test_a_mask_that_is_the_same_for_all_heads_does_not_read_the_head():
    keep = torch.ones(1, 40, dtype=torch.bool, device=DEVICE)
    kiln.attention(*inputs(), mask=lambda b, h, i, j: keep[0, j])
    loaded = kernels_loaded()
    kiln.attention(*inputs(), mask=lambda b, h, i, j: keep[h, j])
    assert kernels_loaded() == loaded


def stored_program(version):
    path = pathlib.Path(__file__).parent / "data" / f"text_version{version}.pt2"
    return torch.export.load(path).module().to(DEVICE)


@pytest.mark.versions
def test_a_program_exported_with_version_2_of_the_text_still_runs():
    module = stored_program(2)

    def mask(b, h, i, j):
        return j // 3 <= i // 3  # The program compares float64 times, which tick that often.

    def score(s, b, h, i, j):
        return s + module.bias[h, j - i] + torch.log1p((i - j).abs() / 8).floor()

    check(module, lambda *x: plain(*x, mask=mask, score=score), inputs(grad=True), [module.bias])


@pytest.mark.versions
def test_a_program_exported_with_version_1_of_the_text_still_runs():
    module = stored_program(1)
    bias, doc = module.bias, module.doc

    def mask(b, h, i, j):
        return (doc[i] == doc[j]) & (j // 4 <= i // 4)

    def score(s, b, h, i, j):
        return 2.5 * torch.tanh(s / 2.5).clamp(max=0.9) + bias[h, j - i] + (i / 8).floor()

    check(module, lambda *x: plain(*x, mask=mask, score=score), inputs(grad=True), [bias])


def test_a_later_version_of_the_text_is_refused():
    with pytest.raises(kiln.ArgumentError, match=r"have version 3.*update Kiln"):
        Program("kiln trace 3;field b")
