"""Derivatives that Kiln lacks raise, on every path."""

import functools

import pytest
import torch
from support import causal, inputs, randn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import kiln

pytestmark = pytest.mark.versions


def eager(q, k, v):
    return kiln.attention(q, k, v, mask=causal)


def as_operator(q, k, v):
    with FlopCounterMode(display=False):
        return eager(q, k, v)


def merged(q, k, v):
    return kiln.merge((q, k[..., 0].float()), (v, k[..., 1].float()))[0]


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        return eager(q, k, v)


@functools.cache
def program():
    return torch.export.export(Model(), inputs()).module()


def exported(q, k, v):
    return program()(q, k, v)


@pytest.fixture(autouse=True)
def exported_beforehand():
    program()


def compiled(function, backend):
    def model(q, k, v):
        """The graph saves copies, which have no history."""
        return torch.cat([function(*torch.cat([q, k, v]).chunk(3)), k])

    return torch.compile(model, backend=backend)


every_path = pytest.mark.parametrize("attend", [eager, as_operator, merged, exported])
losses = pytest.mark.parametrize(
    "loss", [torch.sum, lambda x: x.square().sum()], ids=["linear", "squared"]
)


@every_path
@losses
def test_create_graph_works_until_the_gradient_is_differentiated(attend, loss):
    qkv = inputs(grad=True)
    gradients = torch.autograd.grad(loss(attend(*qkv)), qkv, create_graph=True)
    torch.testing.assert_close(gradients, torch.autograd.grad(loss(attend(*qkv)), qkv))
    for gradient in gradients:
        with pytest.raises(kiln.ArgumentError, match="no second derivatives"):
            torch.autograd.grad(gradient.square().sum() + qkv[1].sum(), qkv[1], retain_graph=True)


def test_a_penalty_on_the_gradient_of_a_table_raises():
    bias = randn(40, dtype=torch.float32, grad=True)
    out = kiln.attention(*inputs(), score=lambda s, b, h, i, j: s + bias[j])
    (gradient,) = torch.autograd.grad(out.sum(), bias, create_graph=True)
    with pytest.raises(kiln.ArgumentError, match="no second derivatives"):
        (gradient.square().sum() + bias.sum()).backward()


@pytest.mark.parametrize(
    ("function", "backend"), [(eager, "eager"), (merged, "aot_eager"), (eager, "inductor")]
)
@losses
def test_a_compiled_gradient_penalty_raises(function, backend, loss):
    torch.compiler.reset()
    qkv = inputs(grad=True)
    with pytest.raises(RuntimeError, match=r"second derivatives|double backward|create_graph"):
        (dq,) = torch.autograd.grad(
            loss(compiled(function, backend)(*qkv)), qkv[0], create_graph=True
        )
        (dq.square().sum() + qkv[0].sum()).backward()


@every_path
@pytest.mark.parametrize("grad", [False, True])
def test_forward_mode_raises(attend, grad):
    q, k, v = inputs(grad=grad)
    with pytest.raises(kiln.ArgumentError, match="no forward-mode"):
        torch.func.jvp(lambda x: attend(q, k, x), (v,), (v,))
    with forward_ad.dual_level():
        attend(q, k, v)
        with pytest.raises(kiln.ArgumentError, match="no forward-mode"):
            attend(q, forward_ad.make_dual(k, k), v)


@pytest.mark.parametrize("function", [eager, merged])
def test_forward_mode_raises_after_compiling(function):
    torch.compiler.reset()
    fast, (q, k, v) = compiled(function, "inductor"), inputs()
    fast(q, k, v)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode"):
        fast(forward_ad.make_dual(q, q), k, v)


def test_tangents_raise_wherever_they_enter():
    q, k, v = inputs(grad=True)
    out, bias = eager(q, k, v), randn(40, dtype=torch.float32)
    with forward_ad.dual_level():
        table, dual = forward_ad.make_dual(bias, bias), forward_ad.make_dual(*inputs()[:2])
        for work in (
            lambda: kiln.attention(q, k, v, score=lambda s, b, h, i, j: s + table[j]),
            lambda: kiln.attention(q, k, v, sinks=table[:2]),
            lambda: kiln.attention(q, k, v, prefix=kiln.Prefix(dual[:1], v[:1])),
            lambda: kiln.quantize(dual),
            lambda: torch.autograd.grad(out, q, dual),
        ):
            with pytest.raises(kiln.ArgumentError, match="no forward-mode"):
                work()


@every_path
def test_the_transforms_of_torch_func_are_right_or_raise(attend):
    q, k, v = inputs()
    assert torch.equal(torch.func.functionalize(attend)(q, k, v), attend(q, k, v))
    with pytest.raises(kiln.ArgumentError, match=r"torch\.func cannot differentiate"):
        torch.func.grad(lambda x: attend(x, k, v).sum())(q)
    if attend is merged:
        out = torch.vmap(attend, (0, None, None))(torch.stack([q, k]), k, v)
        assert torch.equal(out, torch.stack([attend(q, k, v), attend(k, k, v)]))
    else:
        with pytest.raises(RuntimeError, match="Batching rule not implemented for kiln::"):
            torch.vmap(attend, (0, None, None))(torch.stack([q, k]), k, v)
