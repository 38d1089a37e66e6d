"""What Python functions may do, and that what they capture is never stale."""

import functools
import math
import types

import pytest
import torch
import torch.nn.functional as F
from support import (
    DEVICE,
    StraightThrough,
    causal,
    check,
    check_attention,
    inputs,
    kernels_loaded,
    plain,
    randn,
)

import kiln

OFFSET = 0


def assert_same_values(functions, count=24):
    """Each function maps an index to a number. With one key, the LSE is that very number."""

    def score(s, b, h, q_idx, kv_idx):
        for head, function in enumerate(functions):
            s = torch.where(h == head, function(q_idx).float(), s)
        return s

    qkv = inputs(count, 1, batch=1, heads=len(functions))
    _, lse = kiln.attention(*qkv, score=score, return_lse=True)
    for head, function in enumerate(functions):
        expected = [function(i).float().reshape(()) for i in torch.arange(count, device=DEVICE)]
        torch.testing.assert_close(
            lse[0, head],
            torch.stack(expected),
            atol=1e-3,
            rtol=1e-3,
            msg=lambda text, head=head: f"function {head}: {text}",
        )


def test_other_names_of_operations():
    def x(i):
        return (i - 11) * 0.375

    unary = [torch.negative, torch.positive, torch.absolute, torch.sgn, torch.arctan]
    unary += [torch.special.exp2, torch.special.expit, torch.special.erf, torch.special.expm1]
    binary = [torch.subtract, torch.multiply, torch.divide, torch.true_divide, torch.not_equal]
    binary += [torch.less, torch.less_equal, torch.greater, torch.greater_equal, torch.remainder]
    assert_same_values(
        [lambda i, f=f: f(x(i)) for f in unary]
        + [lambda i, f=f: f(x(i), i % 3 - 1.5) for f in binary]
        + [
            lambda i: i.clip(3, 9).contiguous() + x(i).where(i > 4, 7),
            lambda i: torch.full_like(i, 2.5, dtype=torch.float32) + i.new_ones(()),
            lambda i: i.new_zeros((), dtype=torch.bool),
        ]
    )


def test_operators_promote_as_in_pytorch():
    three = torch.tensor(3, device=DEVICE)

    def in_place(i):
        total = alias = i * 1.0
        total += 2
        total.mul_(i).clamp_(max=90)
        flag = i > 3
        flag &= i < 9
        return alias + flag

    assert_same_values(
        [
            in_place,
            lambda i: (i - 9) // 4 + (i - 9) % -4 + 50 // (i + 1) + 50 % (i + 1),
            lambda i: i / 4 + 1 / (i + 1) - (+i) + abs(-i),
            lambda i: (i > 3) * (i < 9) + (i == 20),
            lambda i: (i > 3) * 2.5 + ((i > 5) ^ (i > 8)) + ~(i > 7) * 3,
            lambda i: (1 << i % 4) + (i >> 1) + (5 & i) + (2 | i) + (6 ^ i) + ~i,
            lambda i: (i - 9) ** 2 + i**0 + 2 ** (i % 5) + 1.5 ** (i / 4) + i**0.5,
            lambda i: three + i + (three - i) * (three // (i + 1)) + three % (i + 1) + three / 2,
            lambda i: (three < i) | (three & i).bool() | (three == i),
            lambda i: torch.div(i - 9, 4, rounding_mode="trunc") + torch.add(i, i, alpha=2),
            lambda i: (
                (i * 0.75 - 5).long() + (i % 2).to(torch.bool).int() + i.to(i.device).type_as(i)
            ),
            lambda i: torch.min(i, three) + i.max(three) + F.gelu(i - 9.0, approximate="tanh"),
            lambda i: torch.ops.aten.abs.default(i - 5) + torch.tensor(2.0) * i,
        ]
    )


def test_captured_tensors_index_as_in_pytorch():
    table = randn(24, 5, 3, dtype=torch.float32)
    order = torch.randperm(24, device=DEVICE)
    small = torch.arange(24, device=DEVICE, dtype=torch.uint8)
    one, precise = randn(1, dtype=torch.float32), randn(24, dtype=torch.float64)

    def unpacked(i):
        first, second, third = table[i, 0]
        return first * second - third

    assert_same_values(
        [
            lambda i: table[i][i % 5][2] + table[order[order[i]], -1, i % 3],
            lambda i: table[i - 24, -(i % 5), 0] + table[order[i] - 24, 0, 0],
            lambda i: table[:, 1:, 2][i, i % 4] + table[i, ::2][1, 1] + table[..., i % 3][i, 4],
            lambda i: (
                table.permute(2, 0, 1)[1, i, 3] + table.view(-1)[i * 2] + table.exp()[i, 0, 0]
            ),
            lambda i: small[i] + one * i + precise[i] + table[i].long()[1, 1],
            lambda i: table[i, 1].sum() + table[i, :, 0].mean(-1) + (table[i, 0] * i)[1],
            lambda i: table[i, 0].amax() - table[i, 0].min() + torch.dot(table[i, 0], table[0, 1]),
            lambda i: (order[:7] == i).any() + 2 * (order[:3] > i[None]).all(dim=-1),
            lambda i: (order[:5] == i).logical_and_(order[:5] > 1).any() + (i == order[:4]).sum(),
            unpacked,
            lambda i: (
                F.cosine_similarity(table[i, 0], table[i, 1], dim=0) + table[i, 2].softmax(0)[1]
            ),
            lambda i: torch.cat([table[i, 0], table[i, 1]])[2:].prod() + torch.tensor([i, 3]).sum(),
        ]
    )


def test_a_row_of_any_length_is_searched():
    lists = torch.randint(-200, 300, (2, 3, 150), device=DEVICE, dtype=torch.int32)

    def mask(b, h, i, j):
        return (lists[h, i // 16] == (j // 16).unsqueeze(-1)).any(-1)

    def by_map(b, h, i, j):
        return (lists[..., None] == torch.arange(3, device=DEVICE)).any(2)[h, i // 16, j // 16]

    qkv = inputs(48, 48)
    assert torch.equal(kiln.attention(*qkv, mask=mask), kiln.attention(*qkv, mask=by_map))


def test_the_keywords_are_passed_unless_the_function_has_its_own():
    def mask(b, h, q_idx, kv_idx, *, q_len, kv_len, q_pos):
        return (kv_idx <= q_pos) & (kv_idx >= kv_len - q_len - 3)

    qkv = inputs(9, 30)
    check_attention(qkv, mask=mask)
    for given, meant in [
        (lambda *position, **keywords: mask(*position, **keywords), mask),
        (functools.partial(mask, q_len=9), mask),
        (lambda b, h, q_pos, j, kv_len=5: j < kv_len + q_pos, lambda b, h, i, j: j < 5 + i),
    ]:
        assert torch.equal(kiln.attention(*qkv, mask=given), kiln.attention(*qkv, mask=meant))


def test_a_new_closure_with_new_tensors_compiles_nothing():
    def step(length):
        ids = torch.randint(3, (2, length), device=DEVICE)
        check_attention(inputs(length, length), mask=lambda b, h, i, j: ids[b, i] == ids[b, j - 1])
        return kernels_loaded()

    assert step(40) == step(40) == step(57)


def test_a_changing_number_recompiles_once():
    def step(window, slope):
        check_attention(
            inputs(),
            mask=lambda b, h, i, j: (i - j < window) & (j - i <= window // 2),
            score=lambda s, b, h, i, j: s - slope * (i - j),
        )
        return kernels_loaded()

    first = step(4, 0.1)
    assert first + 1 == step(5, 0.2) == step(6, 1.0) == step(-3, 0.3) == step(4, 0.1)
    assert step(2**40, 0.1) == first + 2


class Biased(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(randn(50, dtype=torch.float32), requires_grad=False)
        self.offset = 0

    def score(self, s, b, h, i, j):
        return s + self.bias[j + self.offset]

    def forward(self, s, b, h, i, j):
        return self.score(s, b, h, i, j)


def changing_scores():
    """Score functions, each with ways to change its result."""
    module, table = Biased(), randn(50, dtype=torch.float32)
    offset, offsets, settings = 0, [0], types.SimpleNamespace(inner=types.SimpleNamespace(offset=0))
    counter = torch.tensor(0, device=DEVICE)

    def rebind():
        nonlocal offset, table
        offset, table = offset + 1, table.flip(0)

    rebind.offset = 0

    def set_global():
        global OFFSET
        OFFSET = (OFFSET + 1) % 5

    def replace_parameter():
        module.bias = torch.nn.Parameter(module.bias.flip(0), requires_grad=False)

    def shift(owner):
        return lambda: setattr(owner, "offset", owner.offset + 1)

    def in_place():
        table.normal_()

    return {
        "closure": (lambda s, b, h, i, j: s + table[j + offset], [rebind, in_place]),
        "global": (lambda s, b, h, i, j: s + table[j + OFFSET], [set_global]),
        "method": (module.score, [replace_parameter, shift(module), module.double]),
        "module": (lambda *x: module(*x), [replace_parameter, shift(module)]),
        "object": (
            lambda s, b, h, i, j: s + table[j + settings.inner.offset],
            [shift(settings.inner)],
        ),
        "attached": (lambda s, b, h, i, j: s + table[j + rebind.offset], [shift(rebind)]),
        "list": (lambda s, b, h, i, j: s + table[j + offsets[-1]], [lambda: offsets.append(3)]),
        "derived": (lambda s, b, h, i, j: s + (2 * table)[j + offset], [in_place]),
        "item": (lambda s, b, h, i, j: s + table[j + counter.item()], [lambda: counter.add_(2)]),
    }


@pytest.mark.parametrize("name", changing_scores())
def test_a_prepared_variant_is_never_stale(name):
    score, changes = changing_scores()[name]
    attend, qkv = kiln.Attention(score=score), inputs()
    for change in [lambda: None, *changes]:
        change()
        check(attend, lambda *x: plain(*x, score=score), qkv)


@pytest.mark.parametrize("name", ["closure", "global", "method", "object"])
def test_a_prepared_variant_traces_once(name, monkeypatch):
    attend, qkv = kiln.Attention(score=changing_scores()[name][0]), inputs()
    first = attend(*qkv)
    monkeypatch.delattr("kiln._tracing.Trace")
    assert torch.equal(attend(*qkv), first)


TABLE = torch.zeros(100, 100, device=DEVICE)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda s, b, h, i, j: torch.lgamma(s), "cannot trace 'lgamma'"),
        (lambda s, b, h, i, j: s.digamma(), "cannot trace 'digamma'"),
        (lambda s, b, h, i, j: s + torch.rand_like(s), "cannot trace 'rand_like'"),
        (lambda s, b, h, i, j: F.dropout(s), "cannot trace 'dropout'"),
        (lambda s, b, h, i, j: s.double().sin(), "'sin' is not implemented for float64"),
        (lambda s, b, h, i, j: s + j // 0, "divides an integer by zero"),
        (lambda s, b, h, i, j: s + j.add_(0.5), "cannot be written in place"),
        (lambda s, b, h, i, j: s.item(), "cannot trace 'item'"),
        (lambda s, b, h, i, j: s if i > j else -s, "a branch on a traced value"),
        (lambda s, b, h, i, j: math.tanh(s), "in place of math's"),
        (lambda s, b, h, i, j: s + [1, 2][h], "index a tensor, not a list"),
        (lambda s, b, h, i, j: s + TABLE[i, s], "must be one integer"),
        (lambda s, b, h, i, j: s + TABLE[i, j, h], "3 indices are too many"),
        (lambda s, b, h, i, j: s + TABLE[i].sum(), r"tensor of shape \[100\]"),
        (lambda s, b, h, i, j: s + TABLE[i, :j].sum(), "slice with traced bounds"),
        (lambda s, b, h, i, j: s + "1", "cannot compute with a str"),
        (lambda s, b, h, i, j: s & 1, "not floats"),
        (lambda s, b, h, i, j: torch.add(s, s, out=TABLE[0, 0]), "unexpected keyword.*'out'"),
        (lambda s, b, h, i, j: i > j, "must return one number, not a boolean"),
        (lambda s, b, h, i, j: None, "not a NoneType"),
        (causal, r"cannot call it as score\(s, b, h, q_idx, kv_idx\)"),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(score, message):
    with pytest.raises(kiln.TraceError, match=message) as caught:
        kiln.attention(*inputs(), score=score)
    assert f"{score.__code__.co_filename}:{score.__code__.co_firstlineno}:" in str(caught.value)


def test_a_custom_derivative_is_refused():
    with pytest.raises(kiln.TraceError, match=r"autograd\.Function"):
        kiln.attention(*inputs(), score=lambda s, b, h, i, j: StraightThrough.apply(s))


def test_a_mask_must_be_a_function_that_returns_a_boolean():
    with pytest.raises(kiln.TraceError, match="must be a function"):
        kiln.attention(*inputs(), mask=TABLE > 0)
    with pytest.raises(kiln.TraceError, match="must return one boolean"):
        kiln.attention(*inputs(), mask=lambda b, h, i, j: i - j)


def test_an_index_past_a_table_is_reported_at_its_line():
    keep = torch.ones(30, dtype=torch.bool, device=DEVICE)

    def mask(b, h, i, j):
        return keep[j]

    kiln.Attention(mask).check_indices(*inputs(30, 30))
    with pytest.raises(kiln.Error, match=f"test_tracing.py:{mask.__code__.co_firstlineno + 1}"):
        kiln.Attention(mask).check_indices(*inputs(30, 31))
