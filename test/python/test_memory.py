"""Kiln's GPU memory is PyTorch's to manage."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from support import capture, needs_gpu

import kiln
from kiln import _c_api, _library, _memory

MIB = 1 << 20


def on_gpu(test):
    return pytest.mark.gpu(needs_gpu(test))


def in_new_process(body, **environment):
    """Runs a function of this file, which must pass and print nothing."""
    search = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", f"import {__name__} as m; m.{body.__name__}()"],
        env=os.environ | {"PYTHONPATH": search} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stderr


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def documents(length, heads=2, grad=False):
    ids = torch.arange(length, device="cuda") // 700
    q, k, v = (normal(1, heads, length, 128).requires_grad_(grad) for _ in range(3))
    return lambda: kiln.attention(q, k, v, mask=lambda b, h, i, j: ids[i] == ids[j])


def split_decode():
    q, k, v = normal(1, 32, 1, 128), normal(1, 8, 8192, 128), normal(1, 8, 8192, 128)
    return lambda: kiln.attention(q, k, v)


def float8(length=1024):
    (q, a), (k, b), (v, c) = (kiln.quantize(normal(1, 16, length, 128)) for _ in range(3))
    return lambda: kiln.attention(q, k, v, scales=kiln.Scales(a, b, c))


def reserved():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def take_the_card():
    blocks, size = [], 1 << 33
    while size >= MIB:
        try:
            blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    return blocks


def calls_beside_a_full_cache():
    for call in (documents(4096), split_decode(), float8()):
        take_the_card()  # Freed at once, into PyTorch's cache.
        first = call()
        torch.cuda.empty_cache()
        assert torch.equal(first, call()) and first.isfinite().all()


@on_gpu
def test_calls_work_while_pytorchs_cache_holds_the_card():
    in_new_process(calls_beside_a_full_cache)


def a_call_with_room_only_for_its_result():
    call = float8(8192)
    expected = call()
    reserved()
    result_room = torch.empty_like(expected)
    blocks = take_the_card()
    del result_room
    with pytest.raises(torch.OutOfMemoryError):
        call()
    del blocks
    result = call()
    torch.cuda.empty_cache()  # PyTorch needs room to load the kernel that compares.
    assert torch.equal(result, expected)


@on_gpu
def test_exhaustion_is_pytorchs_error():
    in_new_process(a_call_with_room_only_for_its_result)


def calls_on_many_streams():
    call = documents(1 << 17, heads=1)
    empty = reserved(), torch.cuda.memory_allocated()
    expected = call().cpu()
    for stream in [torch.cuda.Stream() for _ in range(32)]:
        with torch.cuda.stream(stream):
            assert torch.equal(call().cpu(), expected)
    assert 0 < torch.cuda.memory_allocated() - empty[1] < 6 * MIB
    assert reserved() - empty[0] <= 8 * MIB
    kiln.release_memory()
    assert (reserved(), torch.cuda.memory_allocated()) == empty


@on_gpu
def test_streams_keep_next_to_nothing():
    in_new_process(calls_on_many_streams)


def graphs_come_and_go():
    call = float8(8192)
    expected = call()
    before = reserved()
    graphs = [capture(call) for _ in range(40)]
    for graph, _ in graphs:
        graph.replay()
    assert all(torch.equal(out, expected) for _, out in graphs)
    # Each holds its result, and a workspace in the same pool.
    assert reserved() - before > 40 * expected.nbytes * 1.25
    del graphs, graph, _
    assert reserved() - before <= 8 * MIB


@on_gpu
def test_graphs_give_their_workspaces_back():
    in_new_process(graphs_come_and_go)


def first_calls_in_a_capture():
    calls = documents(4096), split_decode()

    def work():
        torch.full((MIB,), -1, device="cuda")  # The calls may get this block, dirty at each replay.
        return [call() for call in calls]

    graph, outs = capture(work)
    for _ in range(3):
        graph.replay()
    assert all(torch.equal(out, call()) for out, call in zip(outs, calls, strict=True))


@on_gpu
def test_a_first_call_can_be_captured_in_a_dirty_pool():
    in_new_process(first_calls_in_a_capture)


def first_calls_in_compiled_graphs():
    q, k, v = normal(1, 32, 1, 128), normal(1, 8, 8192, 128), normal(1, 8, 8192, 128)
    step = torch.compile(kiln.attention, mode="reduce-overhead", fullgraph=True)
    outs = [step(q, k, v).clone() for _ in range(4)]
    assert all(torch.equal(out, kiln.attention(q, k, v)) for out in outs)


@on_gpu
def test_nothing_stays_in_the_pool_of_compiled_graphs():
    in_new_process(first_calls_in_compiled_graphs)


def a_backward():
    documents(2048, grad=True)().sum().backward()
    torch.cuda.synchronize()


@on_gpu
def test_a_cold_backward_prints_nothing(tmp_path):
    in_new_process(a_backward, KILN_CACHE_DIR=str(tmp_path), KILN_VERBOSE="")


@pytest.mark.parametrize("is_lasting", [False, True])
def test_the_hook_passes_on_memory_and_errors(monkeypatch, is_lasting):
    threads = []

    def allocate(size, device, stream):
        threads.append(threading.current_thread())
        if size > MIB:
            raise torch.OutOfMemoryError("PyTorch's own words")
        return size + device + stream

    monkeypatch.setattr(torch.cuda, "caching_allocator_alloc", allocate)
    monkeypatch.setattr(_memory, "_is_capturing", lambda device: False)
    small, large = (_c_api.kiln_memory_block(None, n, None, 1, is_lasting) for n in (8, 2 * MIB))
    for block in (small, large):
        _memory._ALLOCATOR.allocate(None, ctypes.byref(block))
    assert (small.memory, large.memory) == (9, None)
    assert (threads[0] is not threading.current_thread()) == is_lasting
    with pytest.raises(torch.OutOfMemoryError, match="own words"):
        _library.check(_c_api.KILN_ERROR_MEMORY)


def test_the_library_checks_an_allocator():
    incomplete = _c_api.kiln_allocator(ctypes.sizeof(_c_api.kiln_allocator))
    with pytest.raises(kiln.ArgumentError, match="'allocate' is null"):
        _library.check(_library.lib.kiln_set_allocator(ctypes.byref(incomplete)))
