"""Kiln in a process that forks, has small stacks, and lives long."""

import functools
import gc
import operator
import os
import signal
import threading
import time
import weakref

import pytest
import torch

import kiln
from kiln._dispatch import variant_of
from kiln._tracing import record


def tiny():
    return [torch.randn(1, 1, 24, 16).bfloat16() for _ in range(3)]


def is_close(out, qkv, mask):
    i = torch.arange(24)
    q, k, v = (x.float() for x in qkv)
    scores = (q @ k.mT / 4).masked_fill(~mask(0, 0, i[:, None], i), -torch.inf)
    return torch.allclose(out.float(), scores.softmax(-1) @ v, atol=0.03)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))


def test_a_first_call_prints_nothing_and_is_counted(capfd):
    before = kiln.stats()["emulated_launches"]
    kiln.attention(*tiny(), mask=lambda b, h, i, j: j <= i + 3)
    assert capfd.readouterr() == ("", "")
    assert kiln.stats()["emulated_launches"] > before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(torch.cuda.is_available(), reason="a forked child cannot use CUDA")
def test_a_child_forked_during_a_compile_gets_that_kernel():
    def mask(b, h, i, j):
        return (i + 2 * j) % 11 != 5

    qkv = tiny()
    thread = threading.Thread(target=lambda: kiln.attention(*qkv, mask=mask))
    thread.start()
    time.sleep(0.05)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            torch.set_num_threads(1)
            os._exit(not is_close(kiln.attention(*qkv, mask=mask), qkv, mask))
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_deep_mask_runs_on_a_small_stack():
    def mask(b, h, i, j):
        return functools.reduce(operator.and_, (j <= i + n for n in range(240)))

    qkv, outs = tiny(), []
    thread = threading.Thread(target=lambda: outs.append(kiln.attention(*qkv, mask=mask)))
    usual = threading.stack_size(512 << 10)
    try:
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert is_close(outs[0], qkv, mask)


def test_old_traces_let_go_of_their_kernels_without_a_collection():
    def kernels_of(number):
        def mask(b, h, i, j):
            for bit in f"{number:b}":
                j = j + i if bit == "1" else j - i
            return j <= i

        # This stops short of compiling, which would only give these kernels more to hold.
        return weakref.ref(variant_of(record(mask, None, torch.device("cpu"))).kernels)

    gc.disable()
    try:
        made = [kernels_of(number) for number in range(1024, 1024 + 400)]
        assert sum(kernels() is not None for kernels in made) <= 256
    finally:
        gc.enable()
