"""What each rank checks of deals, packed batches and sinks, under torchrun as each_rank.py is."""

import fcntl
import functools
import itertools

import pytest
import torch
import torch.distributed as dist
from dealt_masks import MASKS, counts_of, skewed_documents, visible_tiles, window
from each_rank import RANK, RANKS, Replicated, group, on_shards, problem  # noqa: F401
from ring_support import emulator_counters
from support import DEVICE, TEST_ALL, causal, check, inputs, plain, randn

import kiln
from kiln import _backward, _launch
from kiln.distributed import Deal, all_to_all_attention, ring_attention, shard, unshard

LENGTH = 3 * 128 * RANKS
few_ranks = pytest.mark.skipif(RANKS == 8, reason="the reference grows with the ranks")
thorough = pytest.mark.skipif(not TEST_ALL, reason="needs KILN_TEST_ALL")


def of_all_ranks(number):
    return unshard(torch.tensor([number, 0]), 0)[:RANKS].double()


@pytest.fixture(autouse=True)
def launching_in_turn(monkeypatch):
    """One rank then compiles each kernel, and the others find it in the cache."""

    def in_turn(launch, *arguments):
        fcntl.flock(lock, fcntl.LOCK_EX)  # A launch that calls itself gets the same file at once.
        try:
            return launch(*arguments)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)

    for module, name in (_launch, "forward"), (_backward, "backward"):
        monkeypatch.setattr(module, name, functools.partial(in_turn, getattr(module, name)))
    with open(__file__) as lock:
        yield


@pytest.fixture
def bytes_sent(monkeypatch):
    sizes, trade = [], dist.all_to_all_single

    def counted(received, sent, *options):
        sizes.append(sent.nbytes)
        return trade(received, sent, *options)

    monkeypatch.setattr(dist, trade.__name__, counted)
    return sizes


@few_ranks
def test_a_deal_serves_its_own_mask_and_any_other(bytes_sent):
    deal = Deal(window(LENGTH), LENGTH)
    whole = torch.arange(LENGTH, device=DEVICE)
    assert (shard(whole, 0, deal=deal)[::128] // 128).tolist() == deal.chunks[RANK]
    assert torch.equal(unshard(shard(whole, 0, deal=deal), 0, deal=deal), whole)

    # Both have one program, and the second needs keys that the deal's mask does not.
    ids = torch.zeros(LENGTH, dtype=torch.int32, device=DEVICE)
    options = {"mask": lambda b, h, i, j: (j <= i) & (ids[i] == ids[j]), "return_lse": True}
    for tokens in (200, LENGTH):
        ids.copy_(whole // tokens)
        bytes_sent.clear()
        check(
            lambda *qkv: on_shards(ring_attention, qkv, deal, **options),
            lambda *qkv: plain(*qkv, **options),
            problem(LENGTH, LENGTH, grad=True),
        )
        _, received = counts_of(deal, visible_tiles(options["mask"], LENGTH))
        # Keys and values go out in both passes, and their gradients come back.
        assert of_all_ranks(sum(bytes_sent)).sum() == 3 * sum(received) * 128 * 32 * 2


@pytest.mark.skipif(RANKS != 8 or DEVICE != "cpu", reason="counts the emulator's work on 8 ranks")
@pytest.mark.parametrize("make", MASKS)
def test_work_is_even_and_only_visible_keys_travel(make, bytes_sent):
    length = 1024 * RANKS
    mask = make(length)
    deal = Deal(mask, length)
    whole = inputs(length, length, batch=1, heads=1)
    qkv = [shard(x, 2, deal=deal).requires_grad_() for x in whole]
    start = emulator_counters().mma_flops
    out = ring_attention(*qkv, mask=mask, deal=deal)
    middle, forward_bytes = emulator_counters().mma_flops, sum(bytes_sent)
    out.sum().backward()

    tiles, received = counts_of(deal, visible_tiles(mask, length))
    forward, backward = map(of_all_ranks, (middle - start, emulator_counters().mma_flops - middle))
    assert forward.tolist() == [count * 128 * 128 * 4 * 16 for count in tiles]
    assert max(forward.max() / forward.mean(), backward.max() / backward.mean()) <= 1.05
    visible_bytes = sum(received) * deal.chunk * 32 * 2
    assert of_all_ranks(forward_bytes).sum() == visible_bytes
    assert of_all_ranks(sum(bytes_sent) - forward_bytes).sum() == 2 * visible_bytes


def by_sequences(q, k, v, q_offsets, k_offsets, functions_of, sinks):
    """Rows of no sequence see only their sink."""
    out = torch.zeros_like(q)
    lse = sinks.to(torch.promote_types(q.dtype, torch.float32))[:, None].repeat(1, 1, q.shape[2])
    spans = [list(itertools.starmap(slice, itertools.pairwise(x))) for x in (q_offsets, k_offsets)]
    for b, (rows, keys) in enumerate(zip(*spans, strict=True)):
        qkv = q[:, :, rows], k[:, :, keys], v[:, :, keys]
        out[:, :, rows], lse[:, :, rows] = plain(*qkv, **functions_of(b), sinks=sinks)
    return out, lse


@few_ranks
@pytest.mark.parametrize(
    ("attend", "is_dealt"),
    [
        (ring_attention, True),
        pytest.param(ring_attention, False, marks=thorough),
        pytest.param(all_to_all_attention, True, marks=thorough),
    ],
)
def test_packed_batches_with_sinks_and_a_learned_table(attend, is_dealt):
    length = 768
    # One sequence is empty, one has no keys, and some rows belong to none.
    offsets = [5, 90, 90, 120, 600, length - 9], [0, 130, 130, 130, 570, length]
    sequences = kiln.Sequences(
        *(torch.tensor(x, dtype=torch.int32, device=DEVICE) for x in offsets)
    )
    bias, sinks = (randn(*s, dtype=torch.float32, grad=True) for s in [(5, 7), (RANKS,)])

    def functions(bias, first=0):
        def score(s, b, h, i, j, q_len, kv_len):
            return s * (i / q_len + j / kv_len) + bias[b + first, (j + h) % 7]

        mask = lambda b, h, i, j, q_pos: j <= q_pos + b + first  # noqa: E731
        return {"mask": mask, "score": score, "return_lse": True}

    def spread(*qkv):
        options = functions(Replicated.apply(bias)) | {"sequences": sequences}
        deal = Deal(options["mask"], length, sequences=sequences) if is_dealt else None
        return on_shards(attend, qkv, deal, sinks=Replicated.apply(sinks), **options)

    check(
        spread,
        lambda *qkv: by_sequences(*qkv, *offsets, lambda b: functions(bias, b), sinks),
        inputs(length, length, batch=1, heads=RANKS, kv_heads=1, grad=True),
        [bias, sinks],
    )


@few_ranks
@thorough
def test_no_functions_and_rows_filled_with_a_huge_score():
    deal = Deal(skewed_documents(LENGTH), LENGTH)
    qkv = problem(LENGTH, LENGTH, grad=True)
    check(lambda *qkv: on_shards(ring_attention, qkv, deal), plain, qkv)

    def padded(hidden):
        return {"mask": causal, "score": lambda s, b, h, i, j: torch.where(i % 3 == 0, hidden, s)}

    check(
        lambda *qkv: on_shards(ring_attention, qkv, deal, **padded(-1e9)),
        lambda *qkv: plain(*qkv, **padded(0.0)),
        qkv,
    )


@few_ranks
@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_every_rank_raises_if_one_ranks_launch_does(failing, monkeypatch):
    def fail(*_):
        raise kiln.ArgumentError("an index is out of range")

    ids = torch.arange(LENGTH, dtype=torch.int32, device=DEVICE) // 200
    mask = lambda b, h, i, j: (j <= i) & (ids[i] == ids[j])  # noqa: E731
    deal = Deal(mask, LENGTH)
    qkv = [shard(x, 2, deal=deal) for x in problem(LENGTH, LENGTH, grad=True)]
    if RANK == 1:
        monkeypatch.setattr(_launch if failing == "forward" else _backward, failing, fail)
    with pytest.raises(kiln.ArgumentError, match="an index is out of range"):
        ring_attention(*qkv, mask=mask, deal=deal).sum().backward()


def test_every_rank_names_a_mistake():
    qkv = problem(LENGTH // RANKS, LENGTH // RANKS)
    offsets = torch.tensor([0, LENGTH + 1], dtype=torch.int32, device=DEVICE)
    for arguments, message in [
        (
            {"deal": Deal(causal if RANK else None, LENGTH)},
            r"disagree on the deal: rank 0 has <Deal",
        ),
        ({"deal": Deal(None, 2 * LENGTH)}, f"this sequence has {LENGTH} and its group {RANKS}"),
        ({"deal": Deal(None, LENGTH, ranks=1)}, f"of {LENGTH} tokens to 1 ranks"),
        ({"deal": "balanced"}, "deal must be a kiln.distributed.Deal, not a str"),
        ({"sinks": torch.full((2,), RANK, device=DEVICE)}, "disagree on sinks"),
        ({"sinks": randn(3)}, r"sinks must have the shape \[2\]"),
        ({"sequences": kiln.Sequences(offsets, offsets)}, f"q_offsets.*{LENGTH + 1}"),
        ({"sequences": kiln.Sequences(k_lengths=offsets)}, "q_offsets and k_offsets, and nothing"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            ring_attention(*qkv, **arguments)
