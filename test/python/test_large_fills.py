"""Masks that are given as huge finite scores, and the size of the gradients' errors."""

import pytest
import torch
from support import DEVICE

import kiln

LENGTH, PADDING = 160, 20


def leaves(*shape, dtype):
    return [torch.randn(shape, device=DEVICE).to(dtype).requires_grad_() for _ in "qkv"]


def exact(q, k, v, bias=0):
    scores = q.double() @ k.double().mT * q.shape[-1] ** -0.5 + bias
    return scores.softmax(-1) @ v.double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_any_fill_gives_the_real_rows_their_gradients(dtype):
    x = leaves(1, 1, LENGTH, 64, dtype=dtype)
    j = torch.arange(LENGTH, device=DEVICE)
    visible = (j <= j[:, None]) & (j >= PADDING)
    dout = torch.randn_like(x[0]) * (j >= PADDING)[:, None]
    wanted = torch.autograd.grad(
        exact(*x, torch.where(visible, 0, -torch.inf).fill_diagonal_(0)), x, dout
    )
    for fill in (-1e4, -5e8, -1e9, torch.finfo(torch.float32).min):
        table = torch.where(visible, 0, fill)
        scalar = torch.tensor(fill, device=DEVICE)
        for score in (
            lambda s, b, h, i, j, t=table: s + t[i, j],
            lambda s, b, h, i, j, f=scalar: torch.where((j <= i) & (j >= PADDING), s, f),
            lambda s, b, h, i, j, f=fill: torch.where((j <= i) & (j >= PADDING), s, s + f),
        ):
            out = kiln.attention(*x, score=score)
            if fill < -1e4:
                torch.testing.assert_close(out[0, 0, 0], x[2][0, 0].mean(0), atol=4e-3, rtol=0)
            for got, want in zip(torch.autograd.grad(out, x, dout), wanted, strict=True):
                assert (got - want).norm() <= 2 * torch.finfo(dtype).eps * want.norm()


def test_a_gradient_that_overflows_stays_infinite():
    q, k, v = leaves(1, 1, 64, 64, dtype=torch.float16)
    out = kiln.attention(q, k, v, mask=lambda b, h, i, j: j == 0)
    out.backward(torch.full_like(out, 60000))
    assert v.grad[0, 0, 0].isposinf().all()


def gradients_as_flash_attention_2_rounds(q, k, v, dout):
    """It rounds P for O and dV, O itself, dS, and the results."""
    rounded = lambda x: x.to(q.dtype).double()  # noqa: E731
    q64, k64, v64, d64, scale = *(x.detach().double() for x in (q, k, v, dout)), q.shape[-1] ** -0.5
    p = (q64 @ k64.mT * scale).softmax(-1)
    delta = (rounded(rounded(p) @ v64) * d64).sum(-1, keepdim=True)
    ds = rounded(p * (d64 @ v64.mT - delta))
    return rounded(ds @ k64 * scale), rounded(ds.mT @ q64 * scale), rounded(rounded(p).mT @ d64)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_gradients_err_no_more_than_flash_attention_2(dim, deterministic):
    x = leaves(1, 2, 2048 if DEVICE == "cuda" else 256, dim, dtype=torch.bfloat16)
    dout = torch.randn_like(x[0])
    doubles = [t.detach().double().requires_grad_() for t in x]
    truth = torch.autograd.grad(exact(*doubles), doubles, dout.double())
    if x[0].is_cuda:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(*x)
        peer = torch.autograd.grad(out, x, dout)
    else:
        peer = gradients_as_flash_attention_2_rounds(*x, dout)
    ours = torch.autograd.grad(kiln.attention(*x, deterministic=deterministic), x, dout)
    ratios = [
        ((a - t).norm() / (b - t).norm()).item() for a, b, t in zip(ours, peer, truth, strict=True)
    ]
    print("RMS errors of dq, dk and dv over FlashAttention-2's:", ratios)
    assert max(ratios) <= 1.05
