"""kiln.distributed: real ranks under torchrun, and one rank among pretended ones."""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support import DEVICE, TEST_ALL, causal, check, inputs, kernels_loaded, needs_gpu, plain
from torch.testing._internal.distributed.fake_pg import FakeStore

import kiln
from kiln.distributed import all_to_all_attention, ring_attention


def torchrun(ranks, folder, file="each_rank.py", **environment):
    """The ranks meet through files, since PyTorch's TCP store would listen on every interface."""
    environment |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "RANKS_STORE": (folder / "ranks").as_uri(),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agent"),
        *("--local-addr=127.0.0.1", f"--log-dir={folder}"),
        *("-m", "pytest", "-xq", "-p", "no:cacheprovider", Path(__file__).with_name(file)),
    ]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count(" passed") == ranks, done.stdout + done.stderr


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_on_the_emulator(ranks, tmp_path):
    torchrun(ranks, tmp_path, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("ranks", [2, 3, 8] if TEST_ALL else [2])
def test_dealt_ranks_on_the_emulator(ranks, tmp_path):
    torchrun(ranks, tmp_path, "each_dealt_rank.py", CUDA_VISIBLE_DEVICES="")


@needs_gpu
@pytest.mark.gpu
def test_two_ranks_share_a_gpu_over_gloo(tmp_path):
    torchrun(2, tmp_path)


@contextlib.contextmanager
def pretended(ranks, rank=0):
    """PyTorch's fake back end moves no data, and opens no socket. What arrives is zeros."""

    def arrive(operations):
        for operation in operations:
            if operation.op is dist.irecv:
                operation.tensor.zero_()
        return []

    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        with mock.patch.object(dist, "batch_isend_irecv", arrive):
            yield
    finally:
        dist.destroy_process_group()


def test_one_compile_serves_all_steps_ranks_and_lengths():
    def run(ranks, rank, length):
        qkv = inputs(length, length, batch=1, heads=2, kv_heads=1, grad=True)
        with pretended(ranks, rank):
            ring_attention(*qkv, mask=causal).sum().backward()
        return kernels_loaded()

    before = kernels_loaded()
    first = run(1, 0, 132)
    assert first - before <= 5  # The forward, and the backward's four.
    assert run(2, 1, 140) == run(3, 2, 132) == first


def peak_bytes(work):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        result = work()
    changes = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in changes)), result


@pytest.mark.skipif(DEVICE != "cpu", reason="counts host memory")
@pytest.mark.parametrize(
    ("attend", "heads", "kv_heads", "shard_length"),
    [(ring_attention, 2, 1, 132), (all_to_all_attention, 8, 8, 18)],
)
def test_memory_follows_the_shard_and_not_the_whole_length(attend, heads, kv_heads, shard_length):
    def peaks(ranks, length):
        qkv = inputs(length, length, batch=1, heads=heads, kv_heads=kv_heads, grad=True)
        with pretended(ranks):
            forward, out = peak_bytes(lambda: attend(*qkv, mask=causal))
            return torch.tensor([forward, peak_bytes(lambda: out.backward(out))[0]])

    base = peaks(4, shard_length)
    assert (base > shard_length * heads * 16 * 2).all()
    assert (peaks(8, shard_length) <= base).all()
    assert (peaks(4, 2 * shard_length) <= 2 * base).all()


@pytest.mark.parametrize("compiled", [False, True])
def test_one_rank_under_autocast_and_checkpointing(compiled):
    def attend(*qkv):
        with torch.autocast(DEVICE, torch.bfloat16):
            return ring_attention(*(x.float() for x in qkv), mask=causal)

    def checkpointed(*qkv):
        return torch.utils.checkpoint.checkpoint(attend, *qkv, use_reentrant=False)

    with pretended(1):
        check(
            torch.compile(attend, backend="aot_eager") if compiled else checkpointed,
            lambda *qkv: plain(*qkv, mask=causal),
            inputs(132, 132, batch=1, heads=2, kv_heads=1, grad=True),
        )


def test_a_missing_group_is_named():
    with pytest.raises(kiln.ArgumentError, match="init_process_group"):
        ring_attention(*inputs())
