"""Variants and kernels saved from Python, as the `kiln` program reads them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import DEVICE, inputs, randn

import kiln

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/kiln"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="needs the kiln program")


def program(*arguments):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_python_function_gives_the_kernel_of_the_cpp_lambda(tmp_path):
    def code(*variant):
        lines = program("compile", *variant).splitlines()
        return [line for line in lines if not line.strip().startswith((".loc", ".file"))]

    kiln.Attention(lambda b, h, i, j, q_pos: j <= q_pos).save(tmp_path / "saved")
    assert code("--variant", tmp_path / "saved") == code("--mask", "causal") != code()


def test_a_saved_variant_names_its_tables(tmp_path):
    ids = torch.zeros(512, dtype=torch.int32, device=DEVICE)
    mask = kiln.Attention(lambda b, h, i, j: (ids[i] == ids[j]) & ((i - j).abs() <= 99))
    tables = mask.save(tmp_path / "saved")
    assert list(tables) == ["table0"] and tables["table0"] is ids
    show = "show", "-l", 512, "--tile-q", 32, "--tile-k", 32
    picture = program(*show, "--variant", tmp_path / "saved", "--bind", "table0=512:0")
    assert picture == program(*show, "--mask", "band:left=99,right=99")


@pytest.mark.parametrize("source", ["--variant", "--load"])
def test_a_saved_index_never_wraps_by_the_extent_of_another_table(source, tmp_path):
    bias, path = randn(79), tmp_path / "saved"
    attend = kiln.Attention(score=lambda s, b, h, i, j: s + bias[j - i + 39])
    if source == "--variant":
        attend.save(path)
    else:
        attend.export(path, *inputs(dim=64), return_lse=True)
    run = "run", source, path, "-d", 64, "--bind", "table0=100:random"
    assert "passed" in program(*run, "-l", 40)
    with pytest.raises(AssertionError, match=r"extent 100 .* at index -1 "):
        program(*run, "-l", 41)


def test_a_table_saved_with_one_head_is_read_at_each_head_of_the_hosts(tmp_path):
    def saved(heads):
        bias = randn(heads, 32)
        kiln.Attention(score=lambda s, b, h, i, j: s + bias[h, j]).save(tmp_path / "saved")
        return (tmp_path / "saved").read_text()

    assert saved(1) == saved(2)


def test_exported_kernels_run_forward_and_backward(tmp_path):
    bias = randn(2, 70, grad=True)
    attend = kiln.Attention(score=lambda s, b, h, i, j: s + bias[h, j])
    attend.export(tmp_path / "kernels", *inputs(dim=64), backward=True)
    run = "run", "--load", tmp_path / "kernels", "-l", 70, "-d", 64
    assert "passed" in program(*run)
    assert "passed" in program(*run, "--backward", "--table-gradients")


def serve():
    """Every serving call but the cascade, on a packed batch of two."""
    torch.manual_seed(0)
    q, new = (torch.randn(1, 2, 5, 64, dtype=torch.bfloat16, device=DEVICE) for _ in range(2))
    offsets, lengths = torch.tensor([[0, 2, 5], [4, 3, 0]], dtype=torch.int32, device=DEVICE)
    sequences = kiln.Sequences(q_offsets=offsets, k_lengths=lengths[:2])
    rotary = kiln.Rotary(*torch.randn(2, 8, 16, device=DEVICE))
    cache = q.new_zeros(2, 2, 8, 64)
    kiln.append(new, None, cache, None, sequences, rotary=rotary)
    lse_a, lse_b = torch.randn(2, 1, 2, 5, device=DEVICE)
    merged, lse = kiln.merge((q, lse_a), (new, lse_b))
    quantized, scales = kiln.quantize(q)
    return [
        cache,
        kiln.rotate_queries(q, rotary, sequences),
        merged,
        lse,
        quantized.float(),
        scales,
    ]


DEPLOYED = """
import os, sys, pytest, torch, kiln
from kiln._library import check, lib
from test_files import serve

with pytest.raises(kiln.Error, match="has no compiler"):
    serve()
check(lib.kiln_load_serving(os.fsencode(sys.argv[1])))
torch.save(serve(), sys.argv[2])
"""


def test_exported_serving_calls_run_with_no_compiler(tmp_path):
    kiln.Attention().export(tmp_path / "kernels", *inputs(dim=64), also=serve)
    small = {"KILN_LIBRARY": str(PROGRAM.parents[1] / "lib/libkiln_runtime.so")}
    subprocess.run(
        [sys.executable, "-c", DEPLOYED, tmp_path / "kernels", tmp_path / "results"],
        env=os.environ | small | {"KILN_CACHE_DIR": str(tmp_path / "empty")},
        cwd=Path(__file__).parent,
        check=True,
    )
    torch.testing.assert_close(torch.load(tmp_path / "results"), serve(), rtol=0, atol=0)


def test_a_prefix_exports_a_cascade_and_an_error_writes_nothing(tmp_path):
    q, k, v = inputs(dim=64)
    attend, prefix, path = kiln.Attention(), kiln.Prefix(k[:1], v[:1]), tmp_path / "kernels"
    with pytest.raises(ZeroDivisionError):
        attend.export(path, q, k, v, prefix=prefix, also=lambda: 1 / 0)
    assert not path.exists()
    attend.export(path, q, k, v, prefix=prefix)
    assert '"name":"cascade: the prefix\'s forward in' in path.read_text()


def test_a_bad_path_or_target_is_named(tmp_path):
    with pytest.raises(kiln.ArgumentError, match="missing"):
        kiln.Attention().save(tmp_path / "missing/saved")
    with pytest.raises(kiln.Error, match="sm70"):
        kiln.Attention().export(tmp_path / "kernels", *inputs(), targets=["sm70"])
