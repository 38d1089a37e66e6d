"""Inputs, and attention in plain PyTorch to hold Kiln against."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch
from torch import Tensor

import kiln

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
TEST_ALL = os.environ.get("KILN_TEST_ALL") == "1"  # Tests that take a sample then take every case.


def causal(b, h, q_idx, kv_idx):
    return kv_idx <= q_idx


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.floor())
    backward = staticmethod(lambda ctx, gradient: gradient)


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16, grad: bool = False) -> Tensor:
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_(grad)


def inputs(
    q_len: int = 40, kv_len: int = 40, *, batch=2, heads=2, kv_heads=None, dim=16, **options
) -> tuple[Tensor, Tensor, Tensor]:
    kv = batch, kv_heads or heads, kv_len, dim
    return randn(batch, heads, q_len, dim, **options), randn(*kv, **options), randn(*kv, **options)


def capture(work):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


def kernels_loaded() -> int:
    """Whether a new kernel is compiled or found on disk depends on earlier runs."""
    stats = kiln.stats()
    return stats["compiles"] + stats["disk_hits"]


def evaluate(function: Callable, shape: Sequence[int], *score: Tensor) -> Tensor:
    position = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in shape), indexing="ij")
    q_len, kv_len = shape[2:]
    keywords = {"q_len": q_len, "kv_len": kv_len, "q_pos": position[2] + kv_len - q_len}
    taken = inspect.signature(function).parameters
    return function(*score, *position, **{n: x for n, x in keywords.items() if n in taken})


def plain(q, k, v, *, mask=None, score=None, scale=None, sinks=None, keep=None, return_lse=False):
    """Three steps in the dtype of `q`. `keep` multiplies the weights."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    s = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32))
    s = s * (q.shape[3] ** -0.5 if scale is None else scale)
    s = s if score is None else evaluate(score, s.shape, s)
    s = s if mask is None else s.masked_fill(~evaluate(mask, s.shape), -math.inf)
    logits = s
    if sinks is not None:
        logits = torch.cat([s, sinks.to(s.dtype).view(-1, 1, 1).expand(*s.shape[:3], 1)], dim=-1)
    empty = (logits == -math.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(empty, 0)
    weights = logits.to(q.dtype).softmax(-1)[..., : s.shape[3]].masked_fill(empty, 0)
    out = (weights if keep is None else weights * keep).to(q.dtype) @ v
    lse = logits.logsumexp(-1).masked_fill(empty[..., 0], -math.inf)
    return (out, lse) if return_lse else out


def assert_accurate(
    actual: Tensor, exact: Tensor, rounded: Tensor, factor: int = 2, is_float32: bool = False
) -> None:
    """The error is at most `factor` times that of `rounded`, plus one unit of the inputs' rounding,
    which have 16 bits unless `is_float32`."""
    assert actual.shape == exact.shape
    half = torch.float16 if actual.dtype == torch.float16 else torch.bfloat16
    unit = torch.finfo(torch.float32 if is_float32 else half).eps
    allowed = factor * (rounded - exact).abs().max() + unit / 2 * exact.abs().max()
    error = (actual - exact).abs().max()
    assert error <= allowed, f"error {error:g} > {allowed:g} in a tensor of {list(exact.shape)}"


def check(attend: Callable, reference: Callable, qkv: Sequence[Tensor], learned=()) -> None:
    """Both take q, k and v, and return `out` or `(out, lse)`. Gradients are checked too, for those
    of `qkv` and `learned` that require them."""
    leaves = [x for x in (*qkv, *learned) if x.requires_grad]
    results: list[Any] = [attend(*qkv), reference(*(x.double() for x in qkv)), reference(*qkv)]
    results = [r if isinstance(r, tuple) else (r,) for r in results]
    actual, exact, _ = results
    assert actual[0].dtype == qkv[0].dtype
    is_float32 = qkv[0].dtype == torch.float32
    assert_accurate(*(r[0] for r in results), is_float32=is_float32)
    if len(actual) > 1:
        assert actual[1].dtype == torch.float32
        torch.testing.assert_close(actual[1].double(), exact[1].double(), atol=1e-3, rtol=1e-6)
    if leaves:
        seeds = [randn(*x.shape, dtype=x.dtype) for x in actual]
        gradients = [
            torch.autograd.grad(r, leaves, [s.to(x.dtype) for s, x in zip(seeds, r, strict=True)])
            for r in results
        ]
        for three in zip(*gradients, strict=True):
            assert_accurate(*three, factor=3, is_float32=is_float32)


def check_attention(qkv: Sequence[Tensor], learned=(), **options) -> None:
    check(lambda *x: kiln.attention(*x, **options), lambda *x: plain(*x, **options), qkv, learned)
