"""Users' own kernels: kiln.Kernel."""

import functools
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import DEVICE, TEST_ALL, capture, needs_gpu, randn

import kiln

SOURCE = Path(__file__).resolve().with_name("own_kernels.cpp")
thorough = pytest.mark.skipif(not TEST_ALL, reason="only under KILN_TEST_ALL")


@functools.cache
def kernel(name):
    return kiln.Kernel(SOURCE, name)


def chained(x, y, factor):
    return ((x * x).float() * factor + y).bfloat16()


def test_a_sequence_of_kernels_gets_its_output_and_its_temporary():
    for rows in (70, 1, 0):
        x, y = randn(rows, 64), randn(rows, 64)
        assert torch.equal(kernel("chain")(x=x, y=y, factor=2), chained(x, y, 2))
    assert kernel("chain")(x=x.to("meta"), y=y.to("meta"), factor=2.0).shape == (0, 64)
    assert repr(kernel("chain")) == "<kiln.Kernel chain(x, y, factor) -> (out)>"


def test_inputs_may_have_any_strides():
    x, y = randn(64, 9).T, randn(9, 67)[:, 3:]
    assert torch.equal(kernel("chain")(x=x, y=y, factor=0.5), chained(x, y, 0.5))


def test_what_is_passed_is_written_in_place():
    x, out = randn(9, 64), randn(9, 64)
    assert kernel("squares")(x=x, square=out) is None
    assert torch.equal(out, x * x) and out._version == 1
    assert kernel("chain")(x=x, y=x, factor=2, out=out) is out
    assert torch.equal(out, chained(x, x, 2))


def test_a_kernel_may_update_its_input_and_count():
    x, count = randn(128, 64), torch.full((1, 1), 9, dtype=torch.int32, device=DEVICE)
    expected = 2 * x.view(2, 64, 64).mT.flatten(0, 1)
    assert kernel("flips")(x=x, count=count).item() == 2 and torch.equal(x, expected)


def test_int8_goes_in_and_out():
    x, y = ((randn(rows, 64) * 64).clamp(-128, 127).to(torch.int8) for rows in (70, 64))
    sums, clipped = kernel("pairs")(x=x, y=y)
    assert torch.equal(sums, (x.double() @ y.double().T).int())
    assert torch.equal(clipped, (sums / 256).clamp(-128, 127).to(torch.int8))


def test_an_output_that_is_added_to_starts_as_zeros():
    x, total = randn(256, 64), randn(128, 64, dtype=torch.float32)
    expected = x[:128].float() + x[128:]
    assert torch.equal(kernel("folds")(x=x, copies=2), expected)
    assert torch.equal(kernel("folds")(x=x, copies=2, total=total), expected)
    with pytest.raises(kiln.ArgumentError, match=r"'total' .* must be dense"):
        kernel("folds")(x=x, copies=2, total=total.new_empty(128, 128)[:, :64])
    with pytest.raises(kiln.ArgumentError, match=r"give 'total' the shape \[-64, 64\]"):
        kernel("folds")(x=x, copies=-1)
    with pytest.raises(kiln.ArgumentError, match=r"cpp:\d+: the check 'no copies' failed for 5, 7"):
        kernel("folds")(x=x, copies=5)
        kiln.check()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"y": x.half()}, "'y' must be torch.bfloat16, not torch.float16"),
        (lambda x: {"y": x[0]}, r"'y' must have rank 2, but its shape is \[64\]"),
        (lambda x: {"y": x.to("meta")}, "'y' is on meta, but 'x' is on"),
        (lambda x: {"z": x}, "no parameter 'z'; it has x, y, factor, out"),
        (lambda x: {"y": None}, "'y' must be a tensor"),
        (lambda x: {"factor": x}, "'factor' must be a float"),
        (lambda x: {"y": x[:4]}, r"cpp:\d+: tensor 'y' .* be \[9, 64\] when 'x' is \[9, 64\]"),
        (lambda x: {"x": x[:, :32]}, r"'x' .* traced for \[\?, 64\]"),
        (lambda x: {"out": x}, "'out' .* overlaps 'x'"),
        (lambda x: dict.fromkeys("xy", randn(10, 64)), r"cpp:\d+: 3 modulo 7 is refused"),
        (lambda x: {"out": randn(9, 64, grad=True)}, "writes in place, and so has no gradient"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    x = randn(9, 64)
    with pytest.raises(kiln.ArgumentError, match=message):
        kernel("chain")(**{"x": x, "y": randn(9, 64), "factor": 1} | change(x))


def test_numbers_must_be_given_and_fit():
    for arguments, message in [
        ({}, "lacks copies"),
        ({"copies": 1.0}, "'copies' must be an int"),
        ({"copies": 2**31}, "'copies' is an i32"),
        ({"copies": 2**64 + 1}, "does not fit 64 bits"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            kernel("folds")(x=randn(9, 64), **arguments)


def line_of(text):
    lines = SOURCE.read_text().splitlines()
    return f"own_kernels.cpp:{1 + next(n for n, line in enumerate(lines) if text in line)}: "


@pytest.mark.parametrize(
    ("mistake", "message"),
    list(
        enumerate(
            [
                line_of("mistake 0"),
                line_of("mistake 1") + "the host computes a routine's sizes",
                line_of("mistake 2") + "this shape does not suit 'out'",
                line_of("load(Square") + "this reads 'square' before any kernel has written it",
                line_of("mistake 4") + "'r' writes 'out' in place",
                "the backward reads 'y', which is neither",
                r"crashed \(Aborted\) while tracing",
                "exited with code 0",
                "threw: vector",
            ]
        )
    ),
)
def test_a_mistake_is_shown_and_the_host_lives(mistake, message):
    with pytest.raises(kiln.TraceError, match=message):
        kiln.Kernel(SOURCE, "mistaken", mistake=mistake)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((SOURCE,), {}, "several routines; name one of chain, flips"),
        ((SOURCE, "chian"), {}, "no routine 'chian'"),
        ((SOURCE, "chain"), {"width": 3}, "reads no constant 'width'"),
        ((SOURCE, "mistaken"), {}, r"cpp:\d+: the constant 'mistake' .* none was given"),
        ((SOURCE, "mistaken"), {"mistake": torch.half}, "integer, but it is 'f16'"),
        ((SOURCE, "chain"), {"schedule": "cubes:stages=1"}, "kernels are combines, squares"),
        ((SOURCE, "chain"), {"schedule": "tile_m=128"}, "only a kernel's own source reads"),
        ((SOURCE.with_name("none.cpp"),), {}, "cannot read .*none.cpp"),
        ((__file__,), {}, "is not an exported file"),
    ],
)
def test_a_wrong_request_is_named(arguments, options, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.Kernel(*arguments, **options)


def check_training(call, rows=9):
    x, y, dout = randn(rows, 64, grad=True), randn(rows, 64), randn(rows, 64)
    out, square = call(x=x, y=y, factor=2.0)
    assert torch.equal(out, chained(x, y, 2)) and torch.equal(square, x * x)
    assert not square.requires_grad
    assert torch.equal(torch.autograd.grad(out, x, dout)[0], dout * x * 4)


@pytest.mark.versions
def test_a_backward_gives_the_gradients_and_none_is_lost_silently():
    check_training(kernel("trained"))
    x, y = randn(9, 64, grad=True), randn(9, 64, grad=True)
    with pytest.raises(kiln.ArgumentError, match=r"'y' requires a gradient, .* no output 'dy'"):
        kernel("trained")(x=x, y=y, factor=1)[0].sum().backward()
    with pytest.raises(kiln.ArgumentError, match="'chain' has no gradient"):
        kernel("chain")(x=x, y=y, factor=1).sum().backward()
    out, _ = kernel("trained")(x=x, y=y.detach(), factor=1)
    (dx,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    assert torch.equal(dx, 2 * x)
    with pytest.raises(kiln.ArgumentError, match="no second derivatives"):
        dx.sum().backward()


@pytest.mark.versions
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=thorough)])
def test_one_compiled_graph_serves_any_rows(backend):
    trained, squares, folds = map(kernel, ("trained", "squares", "folds"))

    def fold_squares(x, square, copies):
        squares(x=x, square=square)
        return folds(x=square, copies=copies)

    compiling = functools.partial(torch.compile, backend=backend, fullgraph=True, dynamic=True)
    train, fold = compiling(lambda **given: trained(**given)), compiling(fold_squares)
    for rows, stance in (130, "default"), (200, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            check_training(train, rows)
            x, square = randn(rows, 64), randn(rows, 64)
            total = fold(x, square, 2)
        assert torch.equal(square, x * x) and torch.equal(total, folds(x=square, copies=2))


def test_a_report_has_the_kernels_of_both_directions():
    headings = re.findall(r"^(\w+) for sm\d+", kernel("trained").report(), re.MULTILINE)
    assert headings == ["squares", "combines", "gradient"]
    assert line_of("transpose(") + "64x64 elements move between threads" in kernel("flips").report()


def test_an_exported_file_trains_with_no_compiler(tmp_path, monkeypatch):
    kernel("trained").export(tmp_path / "trained.kiln")
    monkeypatch.setenv("KILN_NO_COMPILE", "1")
    monkeypatch.setenv("CXX", "false")
    check_training(kiln.Kernel(tmp_path / "trained.kiln"))
    with pytest.raises(kiln.ArgumentError, match="takes no name, constants"):
        kiln.Kernel(tmp_path / "trained.kiln", width=3)
    with pytest.raises(kiln.Error, match="needs building, which KILN_NO_COMPILE forbids"):
        kiln.Kernel(SOURCE, "chain")


@pytest.mark.versions
def test_pickles_and_saved_programs_load_their_kernels(tmp_path, monkeypatch):
    class Model(torch.nn.Module):
        def forward(self, x):
            return kernel("chain")(x=x, y=x, factor=2.0)

    x, pickled = randn(9, 64), pickle.dumps(kernel("chain"))
    torch.export.save(torch.export.export(Model(), (x,), strict=False), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    for call in program, lambda x: pickle.loads(pickled)(x=x, y=x, factor=2):
        monkeypatch.setattr(kiln._routine, "_routines", {})  # As in a new process.
        assert torch.equal(call(x), chained(x, x, 2))


SCALES = """\
\ufeff#include <kiln/routine.h>
#include "factor.h"
kiln::Kernel scales() {
  const kiln::Global Out("out", kiln::DType::f32, {64, 8});
  return kiln::Kernel("scales", [&] {
    kiln::work_loop({1}, 1, [&](kiln::Int) { store(Out, 0, 0, kiln::zeros(64, 8) + FACTOR); });
  });
}
KILN_ROUTINE(scales);
"""


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++-22", marks=thorough)])
def test_a_build_is_cached_until_a_header_changes(compiler, tmp_path, monkeypatch):
    folder = tmp_path / "my #1 $kernels, é"
    folder.mkdir()
    source, header, log, cxx = (
        folder / "a b.cpp",
        folder / "factor.h",
        tmp_path / "log",
        tmp_path / "cxx",
    )
    source.write_text(SCALES, encoding="utf-8", newline="\r\n")
    cxx.write_text(f'echo >>{log}; exec {compiler} "$@"')
    monkeypatch.setenv("CXX", f"sh {cxx}")

    def result(scales):
        scales(out=(out := torch.empty(64, 8, device=DEVICE)))
        return out.unique().item()

    header.write_text("#define FACTOR 2")
    before, runs = kiln.Kernel(source), log.read_text()
    with ThreadPoolExecutor() as threads:
        list(threads.map(kiln.Kernel, [source] * 4))
    assert log.read_text() == runs

    saved = header.stat()
    header.write_text("#define FACTOR 3")
    os.utime(header, ns=(saved.st_atime_ns, saved.st_mtime_ns))
    assert (result(kiln.Kernel(source)), result(before)) == (3, 2)

    header.write_text("#define FACTOR (kiln::Int(1) < 2 ? 1 : 2)")
    with pytest.raises(kiln.TraceError, match="use kiln::select") as caught:
        kiln.Kernel(source)
    assert re.search(r"a b\.cpp:6", str(caught.value))
    monkeypatch.setenv("CXX", str(tmp_path / "none"))
    with pytest.raises(kiln.Error, match=r"cannot run .* compiler in CXX"):
        kiln.Kernel(source)


@thorough
def test_processes_share_an_empty_cache(tmp_path):
    command = sys.executable, "-c", f"import kiln; kiln.Kernel({str(SOURCE)!r}, 'chain')"
    environment = os.environ | {"KILN_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(command, env=environment) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert [entry.suffix for entry in tmp_path.iterdir()] == [".source"]


@needs_gpu
@pytest.mark.gpu
def test_a_graph_replays_the_kernels():
    x, y, chain = randn(70, 64), randn(70, 64), kernel("chain")
    graph, out = capture(lambda: chain(x=x, y=y, factor=2))
    x.copy_(randn(70, 64))
    graph.replay()
    assert torch.equal(out, chained(x, y, 2))


def test_a_build_follows_a_file_that_its_flags_name(tmp_path):
    source, flags = tmp_path / "scales.cpp", tmp_path / "flags.txt"
    source.write_text(SCALES, encoding="utf-8")
    (tmp_path / "factor.h").touch()
    for factor in (2, 3):
        flags.write_text(f"-DFACTOR={factor}")
        kiln.Kernel(source, flags=[f"@{flags}"])(out=(out := torch.empty(64, 8, device=DEVICE)))
        assert out.unique().item() == factor
