"""torch.compile, and the operators that it calls."""

import functools

import pytest
import torch
from support import (
    DEVICE,
    StraightThrough,
    assert_accurate,
    causal,
    check,
    inputs,
    kernels_loaded,
    plain,
    randn,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.flex_attention import and_masks
from torch.utils.checkpoint import checkpoint

import kiln
from kiln import compat
from kiln._tracing import record

pytestmark = pytest.mark.versions


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def test_inductor_compiles_closures_and_their_gradients():
    def model(attend, bias, ids, q, k, v):
        def mask(b, h, i, j, *, q_pos):
            return (ids[b][i] == ids[b, j]) & (j <= q_pos)

        def score(s, b, h, i, j):
            return 5 * torch.tanh(s / 5) + bias[h, j - 1]

        return attend(q, k, v, mask=mask, score=score).transpose(1, 2)

    def eager(*qkv):
        return model(lambda *x, mask, score: plain(*x, mask=by_pairs, score=score), bias, ids, *qkv)

    def by_pairs(b, h, i, j):
        return (ids[b, i] == ids[b, j]) & (j <= i)

    fast = compiled(model, "inductor")
    for _ in range(2):
        bias = randn(2, 41, dtype=torch.float32, grad=True)
        ids = torch.randint(2, (2, 40), device=DEVICE)
        check(lambda *x: fast(kiln.attention, bias, ids, *x), eager, inputs(grad=True), [bias])  # noqa: B023


def test_changing_numbers_and_lengths_stop_recompiling():
    def model(q, k, v, window, slope):
        return kiln.attention(
            q,
            k,
            v,
            mask=lambda b, h, i, j: (i - j).abs() < window,
            score=lambda s, b, h, i, j: s + slope * j,
        )

    backend = CompileCounterWithBackend("aot_eager")
    fast, counts = compiled(model, backend), []
    for n in range(2, 7):
        qkv = inputs(10 * n, 10 * n)
        out = fast(*qkv, n, 0.1 * n)
        torch.testing.assert_close(out, model(*qkv, n, 0.1 * n))
        counts.append((backend.frame_count, kernels_loaded()))
    assert counts[2] == counts[-1]


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.window = 5
        self.attend = kiln.Attention(and_masks(causal, self.near))

    def near(self, b, h, i, j):
        return i - j < self.window

    def forward(self, q, k, v):
        return self.attend(q, k, v, plan=kiln.Plan())


def test_a_prepared_variant_in_a_module_follows_its_attributes():
    layer, qkv = Layer(), inputs()
    fast = compiled(layer)
    for layer.window in (5, 9):
        check(
            fast,
            lambda *x: plain(*x, mask=lambda b, h, i, j: (j <= i) & layer.near(b, h, i, j)),
            qkv,
        )


def test_the_drop_ins_compile():
    def model(q, k, v, keep):
        blocks = compat.create_block_mask(causal, None, None, 40, 40)
        rows = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        return (
            compat.scaled_dot_product_attention(q, k, v, is_causal=True),
            compat.scaled_dot_product_attention(q, k, v, keep),
            compat.flex_attention(q, k, v, block_mask=blocks),
            compat.flash_attn_func(*rows, window_size=(5, 2)),
        )

    arguments = *inputs(), randn(40, 40) > 0
    assert all(map(torch.equal, compiled(model)(*arguments), model(*arguments)))


def test_autocast_checkpointing_and_dropout_compile_together():
    def model(q, k, v):
        with torch.autocast(DEVICE, torch.bfloat16):
            return checkpoint(
                lambda *x: kiln.attention(*x, dropout_p=0.5), q, k, v, use_reentrant=False
            )

    # On a GPU a recomputed seed has a generator of its own, so the pattern is not the eager one.
    # The values are the identity, and so the result shows it.
    q, k, _ = inputs(40, 16, dtype=torch.float32)
    qkv = [x.bfloat16().float().requires_grad_() for x in (q, k, torch.eye(16).to(k).expand_as(k))]
    fast, dout = compiled(model), randn(*q.shape)
    out = fast(*qkv)
    keep = out != 0
    assert abs(keep.float().mean() - 0.5) < 0.05
    assert not torch.equal(fast(*qkv) != 0, keep)

    def with_gradients(out):
        return out, *torch.autograd.grad(out, qkv, dout.to(out.dtype))

    exact, rounded = (
        with_gradients(plain(*(x.to(dtype) for x in qkv), keep=keep * 2.0))
        for dtype in (torch.float64, torch.bfloat16)
    )
    for *three, factor in zip(with_gradients(out), exact, rounded, (2, 3, 3, 3), strict=True):
        assert_accurate(*three, factor=factor)


def test_a_custom_derivative_is_refused_when_compiling():
    with pytest.raises(Exception, match="cannot trace"):
        compiled(lambda *x: kiln.attention(*x, score=lambda s, *_: StraightThrough.apply(s)))(
            *inputs()
        )


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_every_way_to_write_a_function_compiles(backend):
    table, shift = randn(40, 3, dtype=torch.float32), torch.tensor(2, device=DEVICE)

    def score(gain, s, b, h, i, j, q_len=None, kv_len=7, **keywords):
        low, high, _ = table[j]
        s += gain * (low - high) + table[i].sum() + table[:, 1:][j - 1, 0] + 1 / (q_len - j)
        return torch.where((kv_len < j) & (3 - shift >= keywords["q_pos"] - j), s, s * 2)

    def model(*qkv):
        return kiln.attention(*qkv, score=functools.partial(score, 0.5), return_lse=True)

    qkv = inputs()
    assert all(map(torch.equal, compiled(model, backend)(*qkv), model(*qkv)))


def test_what_cannot_be_traced_is_named_when_compiling():
    with pytest.raises(Exception, match=r"(?s)cannot trace 'lgamma'.*s\.lgamma\(\)"):
        compiled(lambda *x: kiln.attention(*x, score=lambda s, b, h, i, j: s.lgamma()))(*inputs())


@pytest.mark.parametrize("featured", [False, True])
def test_opcheck(featured):
    bias, sinks = randn(2, 40, grad=True), randn(2, dtype=torch.float32, grad=True)
    score = (lambda s, b, h, i, j: s + 0.5 * bias[h, j]) if featured else None
    trace = record(causal, score, bias.device)
    qkv = inputs(dim=13 if featured else 16, grad=True)
    rest = [sinks if featured else None, trace.tables, None, trace.text(), trace.integers]
    arguments = *qkv, *rest, trace.reals, None, 0.0, False
    torch.library.opcheck(torch.ops.kiln.attention, arguments)

    arguments = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
    out, lse = torch.ops.kiln.attention(*arguments)
    gradients = torch.randn_like(out), torch.randn_like(lse), out, lse, [0] if featured else []
    torch.library.opcheck(torch.ops.kiln.attention_backward, (*gradients, *arguments))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_reads_its_parameters(strict):
    class Biased(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(randn(40))

        def forward(self, q, k, v):
            return kiln.attention(q, k, v, score=lambda s, b, h, i, j: s + self.bias[j])

    module, qkv = Biased(), inputs()
    exported = torch.export.export(module, inputs(), strict=strict).module()
    assert torch.equal(exported(*qkv), module(*qkv))


def test_meta_tensors_give_shapes():
    out, lse = kiln.attention(*(x.to("meta") for x in inputs(9, 30)), mask=causal, return_lse=True)
    assert (out.shape, lse.shape, out.is_meta) == ((2, 2, 9, 16), (2, 2, 9), True)
