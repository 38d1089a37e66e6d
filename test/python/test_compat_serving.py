"""The drop-ins for packed batches and caches, against FlashAttention's documented rules."""

import contextlib
import math

import pytest
import torch
from serving_support import angles, bottom_right, each, gathered, ints, offsets, paged, rotated
from support import DEVICE, capture, check, inputs, needs_gpu, randn

import kiln
from kiln import Rotary, Sequences
from kiln.compat import flash_attn_varlen_func, flash_attn_with_kvcache

SLOPES = torch.tensor([[0.5, 0.1], [0.2, 0.3]], device=DEVICE)
FEATURES = {"window_size": (5, 2), "softcap": 1.5, "alibi_slopes": SLOPES, "softmax_scale": 0.5}


def window(b, h, i, j, *, q_pos):
    return (q_pos - 5 <= j) & (j <= q_pos + 2)


def capped_alibi(s, b, h, i, j, *, q_pos):
    return 1.5 * torch.tanh(s / 1.5) - SLOPES[b, h] * (q_pos - j).abs()


PLAIN_FEATURES = {"mask": window, "score": capped_alibi, "scale": 0.5}


def varlen(q, k, v, q_lens, k_lens, **options):
    q, k, v = (x.transpose(1, 2).squeeze(0) for x in (q, k, v))
    bounds = offsets(q_lens), offsets(k_lens), max(q_lens), max(k_lens)
    out, lse, _ = flash_attn_varlen_func(q, k, v, *bounds, return_attn_probs=True, **options)
    return out.transpose(0, 1)[None], lse[None]


@pytest.mark.gpu
def test_varlen_has_every_feature_and_gradients():
    sequences = Sequences(offsets([9, 21]), offsets([20, 30]))
    check(
        lambda *x: varlen(*x, [9, 21], [20, 30], **FEATURES),
        lambda *x: each(*x, sequences, return_lse=True, **PLAIN_FEATURES),
        inputs(30, 50, batch=1, grad=True),
    )


def test_varlen_reads_pages_and_gives_an_empty_row_plus_infinity():
    q, (k, v, table) = randn(1, 2, 5, 16), paged([40, 2], 16)
    sequences = Sequences(offsets([2, 3]), None, ints([40, 2]), table)
    out, lse = varlen(q, k, v, [2, 3], [40, 2], causal=True, block_table=table)
    check(lambda *_: out, lambda *x: each(*x, sequences, mask=bottom_right), (q, k, v))
    assert (lse == math.inf).tolist() == [[[False, False, True, False, False]] * 2]


class Step:
    """One call's tensors, with heads first, for a cache of four pages of 16."""

    def __init__(self, q_len=2, new=2, dim=16):
        self.q, self.k, self.v = inputs(q_len, new, dim=dim)
        self.caches = [randn(4, 16, 2, dim).transpose(1, 2) for _ in range(2)]

    def run(self, attend=flash_attn_with_kvcache, rotary=None, **options):
        if rotary:
            options |= {"rotary_cos": rotary.cos, "rotary_sin": rotary.sin}
            options["rotary_interleaved"] = rotary.interleaved
        tensors = (x.transpose(1, 2) for x in (self.q, *self.caches, self.k, self.v))
        out, lse = attend(*tensors, return_softmax_lse=True, **options)
        return out.transpose(1, 2), lse

    def check(self, run, before, table, rotary=None, **options):
        q, k, caches = self.q, self.k, [x.clone() for x in self.caches]
        places = before[:, None] + torch.arange(k.shape[2], device=DEVICE)
        if rotary:
            steps = torch.arange(q.shape[2], device=DEVICE) * ("mask" in options)
            q, k = rotated(q, rotary, before[:, None] + steps), rotated(k, rotary, places)
        for cache, new in zip(caches, (k, self.v), strict=True):
            cache[table.gather(1, places // 16).long(), :, places % 16] = new.transpose(1, 2)
        sequences = Sequences(k_lengths=before + k.shape[2], page_table=table)
        result = run()
        torch.testing.assert_close(self.caches, caches)
        check(
            lambda *_: result,
            lambda *x: each(*x, sequences, return_lse=True, **options),
            (q, *self.caches),
        )


@pytest.mark.parametrize(
    ("options", "plain_options", "interleaved"),
    [({}, {}, False), ({"causal": True}, {"mask": bottom_right}, True)],
)
@pytest.mark.parametrize("dim", [16, 11])
def test_kvcache_appends_and_rotates_from_the_old_lengths(options, plain_options, interleaved, dim):
    step, before, table = Step(q_len=3, dim=dim), ints([15, 4]), ints([[2, 0], [3, 1]])
    rotary = Rotary(*angles(), interleaved)
    options = options | {"rotary": rotary, "cache_seqlens": before, "block_table": table}
    step.check(lambda: step.run(**options), before, table, rotary, **plain_options)
    assert before.tolist() == [15, 4]


def test_kvcache_takes_batch_indices_splits_and_every_feature():
    step, before, rows = Step(), ints([14, 4]), ints([3, 1])
    options = {"cache_seqlens": before, "cache_batch_idx": rows, "num_splits": 2, **FEATURES}
    step.check(lambda: step.run(**options), before, rows[:, None], **PLAIN_FEATURES)


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_kvcache_takes_one_length_and_a_larger_cache(backend):
    step, attend = Step(), flash_attn_with_kvcache
    attend = torch.compile(attend, fullgraph=True, backend=backend) if backend else attend
    for length in (7, 8):
        step.k.normal_()
        before = ints([length] * 2)
        step.check(lambda: step.run(attend, cache_seqlens=length), before, ints([[0], [1]]))  # noqa: B023


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [1, 59, 251])
def test_kvcache_is_written_in_place_at_any_dim(dim):
    step, before = Step(dim=dim), ints([14, 0])
    step.check(lambda: step.run(cache_seqlens=before), before, ints([[0], [1]]))


@pytest.mark.parametrize("dim", [16, 11])
def test_kvcache_reports_an_append_past_its_end_and_spoils_nothing(dim):
    step = Step(dim=dim)
    expected = step.caches[0].clone()
    expected[0, :, 15], expected[1, :, 3:5] = step.k[0, :, 0], step.k[1]
    with pytest.raises(kiln.Error, match="17"):
        step.run(cache_seqlens=ints([15, 3]))
        kiln.check()
    assert torch.equal(step.caches[0], expected)


@pytest.mark.parametrize("before", [-1, -2, -3])
@pytest.mark.parametrize("dim", [16, 11])
def test_kvcache_reports_a_negative_length_and_writes_only_the_other_sequence(dim, before):
    step = Step(dim=dim)
    expected = step.caches[0].clone()
    expected[1, :, 3:5] = step.k[1]
    with pytest.raises(kiln.ArgumentError, match=rf"k_lengths\[0\] is {before},"):
        step.run(cache_seqlens=ints([before, 3]))
        kiln.check()
    with contextlib.suppress(kiln.ArgumentError):  # A later kernel may have met the length too.
        kiln.check()
    assert torch.equal(step.caches[0], expected)


@pytest.mark.parametrize(("before", "length"), [(-1, -1), (15, 17)])
@pytest.mark.parametrize("dim", [16, 11])
def test_kvcache_reports_tokens_that_it_drops_for_a_sequence_with_no_queries(dim, before, length):
    (q, k, v), caches = randn(3, 4, 2, dim), randn(2, 2, 16, 2, dim)
    packing = {"cu_seqlens_q": offsets([0, 4]), "cu_seqlens_k_new": offsets([2, 2])}
    with pytest.raises(kiln.ArgumentError, match=rf"k_lengths\[0\] is {length},"):
        flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=ints([before, 3]), **packing)
        kiln.check()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "where", [{}, {"cache_batch_idx": ints([3, 1])}, {"block_table": ints([[2], [0]])}]
)
def test_kvcache_never_reads_a_left_pad(where):
    step, before, pads = Step(), ints([14, 6]), [9, 0]
    rows = next(iter(where.values()), ints([0, 1])).flatten().tolist()
    for cache in step.caches:
        cache[rows[0], :, :9] = math.nan
    rotary = Rotary(*angles(), True)
    result = step.run(
        rotary=rotary, cache_seqlens=before, cache_leftpad=ints(pads), **where, **FEATURES
    )
    places = before[:, None] + torch.arange(2, device=DEVICE)
    torch.testing.assert_close(step.caches[0][rows[1], :, 6:8], rotated(step.k, rotary, places)[1])
    moved = [
        torch.stack([x[r].roll(-p, 1) for r, p in zip(rows, pads, strict=True)])
        for x in step.caches
    ]
    sequences = Sequences(k_lengths=before + 2 - ints(pads))
    check(
        lambda *_: result,
        lambda *x: each(*x, sequences, return_lse=True, **PLAIN_FEATURES),
        (rotated(step.q, rotary, places), *moved),
    )


def test_batch_indices_choose_rows_of_a_page_table():
    step, before, table = Step(), ints([15, 4]), ints([[2, 0], [-1, -1], [3, 1]])
    options = {"cache_seqlens": before, "cache_batch_idx": ints([2, 0]), "page_table": table}
    step.check(lambda: step.run(**options), before, table[[2, 0]])


def test_kvcache_without_lengths_reads_every_page():
    q, (k, v, table) = randn(2, 2, 1, 16), paged([32, 32], 16)
    out = flash_attn_with_kvcache(*(x.transpose(1, 2) for x in (q, k, v)), block_table=table)
    whole = q, gathered(k, table), gathered(v, table)
    check(lambda *_: out.transpose(1, 2), lambda *x: each(*x, Sequences()), whole)


def test_kvcache_reads_no_tensor_on_the_host():
    step = Step()
    step.q, step.k, step.v = (x.to("meta") for x in (step.q, step.k, step.v))
    step.caches = [x.to("meta") for x in step.caches]
    rotary = Rotary(*(x.to("meta") for x in angles()))
    lengths, table = ints([1, 2]).to("meta"), ints([[0], [1]]).to("meta")
    out, _ = step.run(rotary=rotary, cache_seqlens=lengths, block_table=table, causal=True)
    assert out.shape == step.q.shape


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("splits", [0, 2])
def test_a_captured_step_follows_its_lengths_and_pages(splits):
    step, before, table = Step(), ints([3, 9]), ints([[0, 1], [2, 3]])
    rotary = Rotary(*angles(), True)
    options = {"cache_seqlens": before, "block_table": table, "num_splits": splits}
    step.run(rotary=rotary, causal=True, **options)
    graph, result = capture(lambda: step.run(rotary=rotary, causal=True, **options))

    def replay():
        graph.replay()
        return result

    for lengths, pages in (([15, 30], [[3, 0], [1, 2]]), ([22, 0], [[2, 1], [0, 3]])):
        before.copy_(ints(lengths))
        table.copy_(ints(pages))
        for x in (step.q, step.k, step.v):
            x.normal_()
        step.check(replay, before, table, rotary, mask=bottom_right)


def test_kvcache_has_no_gradient():
    step = Step()
    step.k.requires_grad_()
    out, _ = step.run(cache_seqlens=3)
    with pytest.raises(kiln.ArgumentError, match="flash_attn_with_kvcache has no gradient"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_leftpad": ints([0, 0, 0])}, "cache_leftpad has 3 values"),
        ({"cache_seqlens": 15}, "the cache holds from 0 to 16"),
        ({"cache_seqlens": -1}, "the cache holds from 0 to 16"),
        ({"rotary": Rotary(*angles(4))}, "position 4 is to be rotated"),
        ({"only_qv": True}, "only_qv is not supported"),
        ({"cache_seqlens": None}, "need cache_seqlens"),
        ({"cache_seqlens": ints([1, 2]).long()}, "cache_seqlens must be an int32"),
        ({"page_table": ints([[0], [1]]), "block_table": ints([[0], [1]])}, "not both"),
        ({"rotary_cos": angles()[0]}, "go together"),
        ({"alibi_slopes": SLOPES[0, :1]}, "alibi_slopes must be"),
    ],
)
def test_kvcache_refuses_before_it_writes(options, message):
    step = Step()
    caches = [x.clone() for x in step.caches]
    with pytest.raises(kiln.ArgumentError, match=message):
        step.run(**{"cache_seqlens": 3, **options})
    assert all(map(torch.equal, step.caches, caches))
