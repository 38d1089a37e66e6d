"""A prepared variant's schedules reach its kernels by every path."""

import pytest
import torch

import kiln

PATHS = {"plain": lambda f: f, "compiled": lambda f: torch.compile(f, backend="aot_eager")}


def out_and_gradients(path, **schedules):
    torch.manual_seed(0)
    qkv = [torch.randn(1, 1, 40, 16, dtype=torch.bfloat16, requires_grad=True) for _ in "qkv"]
    attend = kiln.Attention(lambda b, h, i, j: j <= i, **schedules)
    torch.compiler.reset()
    out = PATHS[path](lambda *x: attend(*x))(*qkv)
    return out, *torch.autograd.grad(out, qkv, torch.ones_like(out))


@pytest.mark.parametrize("path", PATHS)
def test_schedules_keep_the_meaning(path):
    got = out_and_gradients(path, schedule="tile_n=32", backward_schedule="stages=1")
    torch.testing.assert_close(got, out_and_gradients("plain"), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("keyword", ["schedule", "backward_schedule"])
def test_an_unknown_option_is_named(path, keyword):
    with pytest.raises(kiln.Error, match="tile_z"):
        out_and_gradients(path, **{keyword: "tile_z=1"})


def test_a_schedule_is_a_string():
    with pytest.raises(kiln.ArgumentError, match="must be a string"):
        kiln.Attention(schedule={"tile_n": 32})
