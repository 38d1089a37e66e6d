"""Kiln in a process that forks, is interrupted, has small stacks, and lives long."""

import functools
import gc
import itertools
import operator
import os
import signal
import threading
import time
import weakref

import pytest
import torch

import kiln
from kiln import _interrupts, _launch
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


@pytest.fixture
def signal_while_compiling():
    """Takes a handler, which then gets a signal each time that a call waits for the compiler."""

    def start(handler):
        def if_waiting(number, frame):
            if frame.f_code.co_filename == _interrupts.__file__:
                handler(number, frame)

        signal.signal(signal.SIGALRM, if_waiting)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


@pytest.mark.versions
def test_ctrl_c_ends_a_compile_and_the_next_call_works(signal_while_compiling):
    def mask(b, h, i, j):
        return (i + 3 * j) % 13 != 5

    def interrupt_once(number, frame):
        if next(signals) == 0:
            signal.default_int_handler(number, frame)

    qkv, before, signals = tiny(), kiln.stats(), itertools.count()
    signal_while_compiling(interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        kiln.attention(*qkv, mask=mask)
    assert kiln.stats() == before
    assert is_close(kiln.attention(*qkv, mask=mask), qkv, mask)
    assert kiln.stats()["compiles"] > before["compiles"]


def test_a_forward_that_needs_gradients_compiles_the_right_backward(monkeypatch, tmp_path):
    monkeypatch.setattr(_launch, "_PREPARING_DEVICES", {"cpu"})
    monkeypatch.setenv("KILN_DUMP", str(tmp_path))
    bias = torch.randn(31, requires_grad=True)
    out = kiln.attention(*tiny(), score=lambda s, b, h, i, j: s + bias[(i + 5 * j) % 31])
    deadline = time.monotonic() + 120
    while not (prepared := list(tmp_path.glob("attention_backward-*"))):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    out.sum().backward()
    assert list(tmp_path.glob("attention_backward-*")) == prepared
    assert bias.grad.any()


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
