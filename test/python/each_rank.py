"""What each rank of kiln.distributed checks. test_distributed.py runs it under torchrun."""

import datetime
import os
import re

import pytest
import torch
import torch.distributed as dist
from ring_support import Watch
from support import DEVICE, causal, check, evaluate, inputs, plain, randn
from torch.autograd import forward_ad

import kiln
from kiln import _backward, _launch
from kiln.distributed import all_to_all_attention, ring_attention, shard, unshard

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
# Chunks end inside a tile, and are too long for the decoding kernel.
Q_LEN, KV_LEN = 8 * 66, 8 * 50
both_forms = pytest.mark.parametrize("attend", [ring_attention, all_to_all_attention])


@pytest.fixture(scope="module", autouse=True)
def group():
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", os.environ["RANKS_STORE"], timeout, RANKS, RANK)
    yield
    dist.destroy_process_group()


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


class Replicated(torch.autograd.Function):
    """Every rank has the tensor, so its gradient is the sum of theirs."""

    forward = staticmethod(lambda ctx, x: x.clone())

    @staticmethod
    def backward(ctx, gradient):
        total = gradient.to("cpu", torch.float64, memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.to(gradient)


class Unsharded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, deal):
        ctx.deal = deal
        return unshard(x, 2, deal=deal)

    backward = staticmethod(lambda ctx, gradient: (shard(gradient, 2, deal=ctx.deal), None))


def on_shards(attend, qkv, deal=None, **options):
    """From whole tensors to whole results, as one device would go."""
    results = attend(*(shard(Replicated.apply(x), 2, deal=deal) for x in qkv), deal=deal, **options)
    if isinstance(results, tuple):
        return tuple(Unsharded.apply(x, deal) for x in results)
    return Unsharded.apply(results, deal)


def problem(q_len=Q_LEN, kv_len=KV_LEN, heads=2, **options):
    return inputs(q_len, kv_len, batch=1, heads=heads, kv_heads=heads // 2, **options)


def rich(bias):
    """It reads every field, needs a plan, and leaves the first rows empty."""
    documents = (torch.arange(KV_LEN, device=DEVICE) + 120) // 170

    def mask(b, h, q_idx, kv_idx, q_pos):
        return (kv_idx <= q_pos + h - b) & (documents[q_pos.clamp(min=0)] == documents[kv_idx])

    def score(s, b, h, q_idx, kv_idx, q_len, kv_len):
        return s * (q_idx / q_len + kv_idx / kv_len) + bias[h, (kv_idx - q_idx) % 7]

    return {"mask": mask, "score": score, "return_lse": True}


def test_shards_go_there_and_back():
    whole = torch.arange(2 * RANKS * 3, device=DEVICE)
    assert (shard(whole, 0) // 3).tolist() == [RANK] * 3 + [2 * RANKS - 1 - RANK] * 3
    for x, dim in ((whole, 0), (randn(2, 8, 3).mT, -1), (randn(8, 3) > 0, 0), (whole[:0], 0)):
        assert torch.equal(unshard(shard(x, dim), dim), x)
    with pytest.raises(kiln.ArgumentError, match="unshard has no gradient"):
        unshard(randn(2, grad=True), 0).sum().backward()


def test_a_causal_ring_matches_one_device_and_is_balanced(watch):
    options = {"mask": causal, "scale": 0.4}
    check(
        lambda *qkv: on_shards(ring_attention, qkv, **options),
        lambda *qkv: plain(*qkv, **options),
        [x.transpose(1, 2).contiguous().transpose(1, 2) for x in problem(Q_LEN, Q_LEN, grad=True)],
    )
    watch.assert_transfers_surround_steps(RANKS)
    if DEVICE == "cpu":
        watch.assert_mma_only_where(evaluate(causal, (1, 2, Q_LEN, Q_LEN)), RANKS)
        assert all(pair.kernels == 1 for pair in watch.pairs[: 4 * RANKS])  # So nothing plans.
        flops = sum(pair.flops for pair in watch.pairs)
        assert (unshard(torch.tensor([flops, flops]), 0) == flops).all()


def check_rich(attend, qkv):
    bias = randn(qkv[0].shape[1], 7, dtype=torch.float32, grad=True)
    check(
        lambda *qkv: on_shards(attend, qkv, **rich(Replicated.apply(bias))),
        lambda *qkv: plain(*qkv, **rich(bias)),
        qkv,
        [bias],
    )


def test_a_ring_has_global_positions_and_gradients_of_lse_and_tables(watch):
    check_rich(ring_attention, problem(grad=True))
    if DEVICE == "cpu":
        watch.assert_mma_only_where(evaluate(rich(None)["mask"], (1, 2, Q_LEN, KV_LEN)), RANKS)


def test_all_to_all_has_global_heads_and_gradients_of_lse_and_tables():
    # Two ranks get a key head each, and four share them.
    check_rich(all_to_all_attention, inputs(96, 80, heads=2 * RANKS, kv_heads=2, grad=True))


def test_a_group_may_be_some_of_the_ranks():
    groups = [dist.new_group(range(parity, RANKS, 2)) for parity in (0, 1)]
    own, other = groups[RANK % 2], groups[1 - RANK % 2]

    def attend(*qkv):
        out = ring_attention(*(shard(x, 2, group=own) for x in qkv), mask=causal, group=own)
        return unshard(out, 2, group=own)

    torch.manual_seed(RANK % 2)
    check(attend, lambda *qkv: plain(*qkv, mask=causal), problem(Q_LEN // 2, 24))
    with pytest.raises(kiln.ArgumentError, match="a ProcessGroup that holds this rank"):
        ring_attention(*problem(), group=other)


def test_a_ring_with_no_keys_gives_zeros():
    qkv = [shard(x, 2) for x in problem(kv_len=0, grad=True)]
    out, lse = ring_attention(*qkv, mask=causal, return_lse=True)
    assert out.shape == qkv[0].shape and (out == 0).all() and lse.isneginf().all()
    assert (torch.autograd.grad(out.sum(), qkv)[0] == 0).all()


@both_forms
@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min])
def test_rows_filled_with_a_huge_score_weigh_their_visible_keys_equally(attend, fill):
    def padded(hidden):
        # The causal mask gives the pairs of chunks unequal shares of a filled row.
        return {"mask": causal, "score": lambda s, b, h, i, j: torch.where(i % 3 == 0, hidden, s)}

    check(
        lambda *qkv: on_shards(attend, qkv, **padded(fill)),
        lambda *qkv: plain(*qkv, **padded(0.0)),
        problem(40, 40, 4, grad=True),
    )


@both_forms
def test_second_and_forward_mode_derivatives_raise(attend):
    q, k, v = (shard(x, 2) for x in problem(40, 40, 4, grad=True))
    (dq,) = torch.autograd.grad(attend(q, k, v, mask=causal).sum(), q, create_graph=True)
    assert torch.equal(dq, torch.autograd.grad(attend(q, k, v, mask=causal).sum(), q)[0])
    with pytest.raises(kiln.ArgumentError, match="no second derivatives"):
        torch.autograd.grad(dq.square().sum() + k.sum(), k)
    with forward_ad.dual_level(), pytest.raises(kiln.ArgumentError, match="no forward-mode"):
        attend(forward_ad.make_dual(q, q) if RANK == 0 else q, k, v)


@both_forms
@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_every_rank_raises_if_one_ranks_launch_does(attend, failing, monkeypatch):
    def fail(*_):
        raise kiln.ArgumentError("an index is out of range")

    qkv = [shard(x, 2) for x in problem(40, 40, 4, grad=True)]
    if RANK == 1:
        monkeypatch.setattr(_launch if failing == "forward" else _backward, failing, fail)
    with pytest.raises(kiln.ArgumentError, match="an index is out of range"):
        attend(*qkv, mask=causal).sum().backward()


def window(size):
    return lambda b, h, i, j: i - j < size


def biased(length, roll=0):
    bias = torch.arange(length, device=DEVICE).roll(roll)
    return lambda s, b, h, i, j: s + bias[j]


@both_forms
@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (
            {},
            {"q": randn(1, 4, 6, 16)},
            r"on q: .*\[1, 4, 8, 16\].*; rank \d has .*\[1, 4, 6, 16\]",
        ),
        ({}, dict.fromkeys("qkv", randn(1, 4, 8, 16).half()), "on q: .*bfloat16.*torch.float16"),
        ({}, {"v": randn(1, 2, 8, 16, grad=True)}, r"on what needs a gradient: .*\[\].*\['v'\]"),
        ({}, {"scale": 0.5}, "on scale: .* None; .* 0.5"),
        ({}, {"return_lse": True}, "on return_lse"),
        ({}, {"deterministic": True}, "on deterministic"),
        ({}, {"mask": causal}, "on the code of the mask"),
        ({"mask": window(3)}, {"mask": window(4)}, r"on the functions' numbers: .*\[3\].*\[4\]"),
        ({"score": biased(8)}, {"score": biased(9)}, r"on the functions' tensors: .*\[8\].*\[9\]"),
        ({"score": biased(32)}, {"score": biased(32, 1)}, "on the contents of the functions'"),
    ],
)
def test_every_rank_names_a_disagreement(attend, usual, odd, message):
    arguments = dict(zip("qkv", problem(8, 8, 4), strict=True)) | (
        odd if RANK == RANKS - 1 else usual
    )
    with pytest.raises(kiln.ArgumentError, match=f"the ranks disagree {message}"):
        attend(**arguments)


@both_forms
@pytest.mark.parametrize(
    ("bad", "kind", "message"),
    [
        ({"q": None}, kiln.ArgumentError, "q must be a plain tensor, not a NoneType"),
        ({"q": randn(1, 4, 7, 16)}, kiln.ArgumentError, "the length of q must be even"),
        ({"q": randn(1, 3, 8, 16)}, kiln.ArgumentError, "a divisor of its heads"),
        ({"k": randn(1, 2, 6, 16)}, kiln.ArgumentError, "k and v must have one length"),
        ({"k": randn(1, 2, 8, 16).half()}, kiln.ArgumentError, "must all be float16, all"),
        ({"k": randn(1, 2, 8, 16).to("meta")}, kiln.ArgumentError, "k is on meta"),
        ({"q": randn(1, 4, 8, 16).to("meta")}, kiln.ArgumentError, "cannot send a tensor on meta"),
        ({"scale": "1"}, kiln.ArgumentError, "scale must be a number"),
        ({"mask": lambda b, h, i, j: i and j}, kiln.TraceError, "a branch on a traced value"),
        ({"mask": lambda b, h, i, j: {}["é" * 5000]}, KeyError, "ééé"),
    ],
)
def test_every_rank_names_one_ranks_bad_argument(attend, bad, kind, message):
    arguments = dict(zip("qkv", problem(8, 8, 4), strict=True))
    if RANK == 1:
        arguments |= bad
    else:
        kind, message = kiln.ArgumentError, f"because rank 1 raised {kind.__name__}: .*{message}"
    with pytest.raises(kind, match=message):
        attend(**arguments)


def test_every_rank_names_other_mistakes():
    q, k, v = (shard(x, 2) for x in problem(Q_LEN, 8, grad=True))
    with pytest.raises(kiln.ArgumentError, match="cannot share 1 query heads"):
        all_to_all_attention(q[:, :1], k[:, :1], v[:, :1])
    with pytest.raises(kiln.ArgumentError, match=r"disagree on x: .*\[2\].*\[4\]"):
        unshard(randn(2 + 2 * RANK), 0)
    with pytest.raises(kiln.ArgumentError, match=f"multiple of {2 * RANKS}.*not 6; pad"):
        shard(randn(6), 0)
    with pytest.raises(kiln.ArgumentError, match=re.escape("dimension of the shape [8], not 1")):
        shard(randn(8), 1)
    with pytest.raises(kiln.ArgumentError, match="scale must be finite"):
        ring_attention(q, k, v, scale=float("nan"))  # With transfers under way.

    loss = ring_attention(q, k, v, mask=causal).sum()
    with pytest.raises(kiln.ArgumentError, match="rank 0 has the backward of ring_attention; "):
        loss.backward() if RANK == 0 else ring_attention(q, k, v)
