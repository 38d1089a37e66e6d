"""Packed batches, caches, float8, merges and cascades, against plain PyTorch."""

import functools
import json
import weakref

import pytest
import torch
from serving_support import angles, bottom_right, each, gathered, ints, offsets, paged, rotated
from support import DEVICE, assert_accurate, check, inputs, plain, randn

import kiln
from kiln import Prefix, Rotary, Scales, Sequences

E4M3 = torch.float8_e4m3fn
compiled = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
both_ways = pytest.mark.parametrize("way", [lambda f: f, compiled], ids=["eager", "compiled"])


def check_sequences(attend, qkv, sequences, learned=(), **options):
    check(
        lambda *x: attend(*x, sequences=sequences, return_lse=True),
        lambda *x: each(*x, sequences, return_lse=True, **options),
        qkv,
        learned,
    )


@both_ways
@pytest.mark.gpu
def test_a_packed_batch_has_gradients(way):
    slopes = randn(3, dtype=torch.float32, grad=True)

    def score(s, b, h, i, j, *, q_pos):
        return s + 0.1 * slopes[b] * (j - q_pos)

    attend = way(kiln.Attention(bottom_right, score))
    qkv = inputs(30, 50, batch=1, grad=True)
    for q_lens, k_lens in (((9, 0, 21), (20, 5, 25)), ((1, 20, 9), (1, 40, 9))):
        sequences = Sequences(offsets(q_lens), offsets(k_lens))
        check_sequences(attend, qkv, sequences, [slopes], mask=bottom_right, score=score)


def test_keys_past_their_lengths_get_no_gradient():
    lengths = ints([17, 0, 40])[::2]
    check_sequences(kiln.attention, inputs(5, 40, grad=True), Sequences(k_lengths=lengths))


def test_lengths_that_change_before_the_backward_are_noticed():
    lengths = ints([17, 40])
    out = kiln.attention(*inputs(5, 40, grad=True), sequences=Sequences(k_lengths=lengths))
    lengths -= 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@both_ways
@pytest.mark.gpu
def test_packed_queries_read_split_pages(way):
    k, v, table = paged([150, 3], 16)
    sequences = Sequences(offsets([1, 3]), None, ints([150, 3]), table)
    attend = way(lambda *x, **options: kiln.attention(*x, mask=bottom_right, splits=2, **options))
    check_sequences(attend, (randn(1, 4, 4, 16), k, v), sequences, mask=bottom_right)


@both_ways
def test_splits_and_batch_invariance_reach_the_library(way):
    for attend in (kiln.attention, lambda *x, **options: kiln.Attention(**options)(*x)):
        with pytest.raises(kiln.ArgumentError, match="chooses its own splits"):
            way(attend)(*inputs(), splits=2, batch_invariant=True)


@pytest.mark.gpu
def test_a_steps_plan_serves_every_layer_until_the_lengths_change():
    k, v, table = paged([700, 3, 40], 16)
    q, lengths = inputs(24, batch=1)[0], ints([700, 3, 40])
    sequences = Sequences(offsets([1, 3, 20]), None, lengths, table)
    attend = kiln.Attention(bottom_right)
    plan = attend.plan(q, k, v, sequences=sequences)
    layer = functools.partial(attend, plan=plan)
    check_sequences(layer, (q, k, v), sequences, mask=bottom_right)

    lengths[0] = 100
    with pytest.raises(kiln.ArgumentError, match=r"100 keys.*made for 1 and 700; renew"):
        layer(q, k, v, sequences=sequences)
        kiln.check()
    assert attend.plan(q, k, v, sequences=sequences, out=plan) is plan
    check_sequences(layer, (q, k, v), sequences, mask=bottom_right)
    with pytest.raises(kiln.ArgumentError, match="plan was made"):
        layer(q[:, :2], k[:, :1], v[:, :1], sequences=sequences)
    with pytest.raises(kiln.ArgumentError, match=r"what Attention\.plan returned"):
        attend.plan(q, k, v, sequences=sequences, out=kiln.Plan())


def test_multiprocessors_can_be_reserved():
    assert kiln.reserve_multiprocessors(2) == 0
    try:
        check(kiln.attention, plain, inputs(1, 600))
    finally:
        assert kiln.reserve_multiprocessors(0) == 2
    with pytest.raises(kiln.ArgumentError, match="cannot reserve -1"):
        kiln.reserve_multiprocessors(-1)


def test_a_batch_invariant_sequence_gives_the_same_bits_alone():
    attend, (q, k, v) = kiln.Attention(batch_invariant=True), inputs(1, 600)
    assert torch.equal(attend(q, k, v)[:1], attend(q[:1], k[:1], v[:1]))


def test_a_shared_plan_follows_the_lengths():
    keep, lengths, plan = torch.arange(300, device=DEVICE) != 2, ints([9, 20]), kiln.Plan()
    attend = functools.partial(kiln.attention, mask=lambda b, h, i, j: keep[j], plan=plan)
    qkv = inputs(1, 300)
    for _ in range(2):
        check_sequences(attend, qkv, Sequences(k_lengths=lengths), mask=lambda b, h, i, j: j != 2)
        lengths += 280


def restored(x, scales):
    by_token = (
        scales.repeat_interleave(128, 2)[:, :, : x.shape[2]] if scales.shape[2] > 1 else scales
    )
    return x.float() * by_token[..., None]


@pytest.mark.parametrize(
    ("per", "shape"), [("block", (2, 2, 2)), ("head", (2, 2, 1)), ("tensor", (1, 1, 1))]
)
def test_quantize_rounds_to_three_bits(per, shape):
    x = randn(2, 130, 2, 16).transpose(1, 2)
    x8, scales = kiln.quantize(x, per=per)
    assert (x8.dtype, x8.stride(), scales.shape) == (E4M3, x.stride(), shape)
    torch.testing.assert_close(scales.max(), x.float().abs().max() / 448)
    torch.testing.assert_close(restored(x8, scales), x.float(), rtol=2**-4, atol=1e-4)


@both_ways
@pytest.mark.gpu
def test_a_float8_cache_is_scaled(way):
    q, k, v = inputs(2, 130)
    (k8, k_scales), (v8, v_scales) = way(lambda *xs: [kiln.quantize(x) for x in xs])(k, v)
    with torch.autocast(DEVICE, torch.bfloat16):
        out = way(kiln.attention)(q, k8, v8, scales=Scales(k=k_scales, v=v_scales))
    exact = q.double(), restored(k8, k_scales).double(), restored(v8, v_scales).double()
    assert_accurate(out, plain(*exact), plain(*(x.to(q.dtype) for x in exact)))


def test_float8_queries_give_bfloat16():
    q, k, v = inputs(9, 130, dim=32)
    (q8, q_scales), (k8, k_scales) = (kiln.quantize(x, hadamard=True) for x in (q, k))
    v8, v_scales = kiln.quantize(v)
    assert (restored(q8, q_scales) - q).abs().max() > 1
    out = kiln.attention(q8, k8, v8, scales=Scales(q_scales, k_scales, v_scales))
    exact = plain(q.double(), k.double(), v.double())
    # Each of q, k, v and the weights is off by up to 2^-4.
    assert out.dtype == torch.bfloat16 and (out - exact).norm() < 2**-3 * exact.norm()


@both_ways
@pytest.mark.gpu
def test_append_and_rotate_queries_take_packed_tokens(way):
    k, v, table = paged([5, 9], 3)
    sequences = Sequences(offsets([1, 2]), None, ints([6, 9]), table)
    rotary, (q, new_k, new_v) = Rotary(*angles()), inputs(3, 3, batch=1)
    expected = gathered(k, table), gathered(v, table)
    positions = ints([[5, 7, 8]])
    for cache, new in zip(expected, (rotated(new_k, rotary, positions), new_v), strict=True):
        cache[[0, 1, 1], :, [5, 7, 8]] = new[0].transpose(0, 1)

    def step(k, v):
        kiln.append(new_k, new_v, k, v, sequences, rotary=rotary)
        return kiln.rotate_queries(q, rotary, sequences)

    k, v = k.clone(), v.clone()
    torch.testing.assert_close(way(step)(k, v), rotated(q, rotary, positions))
    torch.testing.assert_close((gathered(k, table), gathered(v, table)), expected, equal_nan=True)


def test_append_divides_keys_alone_by_their_scale():
    cache, new = torch.zeros(1, 2, 4, 16, device=DEVICE).to(E4M3), randn(1, 2, 1, 16)
    scales = Scales(k=torch.full((1, 1, 1), 0.25, device=DEVICE))
    version = cache._version
    kiln.append(new, None, cache, None, Sequences(k_lengths=ints([3])), scales=scales)
    assert torch.equal(cache.float()[:, :, 2:3], (new * 4).to(E4M3).float())
    assert cache._version > version


@both_ways
@pytest.mark.gpu
def test_merging_halves_gives_the_whole_and_its_gradients(way):
    sinks = randn(2, dtype=torch.float32, grad=True)

    def halves(q, k, v):
        a = kiln.attention(q, k[:, :, :15], v[:, :, :15], return_lse=True)
        b = kiln.attention(q, k[:, :, 15:], v[:, :, 15:], return_lse=True)
        return kiln.merge(a, b, sinks=sinks)

    whole = functools.partial(plain, sinks=sinks, return_lse=True)
    check(way(halves), whole, inputs(9, 40, dim=13, grad=True), [sinks])


@both_ways
@pytest.mark.gpu
def test_a_prefix_comes_before_every_sequence(way):
    shared_k, shared_v, table = paged([21], 16)
    prefix, lengths = Prefix(shared_k, shared_v, ints([21]), table), ints([9, 4])

    def whole(q, k, v):
        shared = (gathered(x, table)[:, :, :21].expand(2, -1, -1, -1) for x in prefix[:2])
        k, v = (torch.cat([a.to(q.dtype), b], 2) for a, b in zip(shared, (k, v), strict=True))
        return each(q, k, v, Sequences(k_lengths=lengths + 21), mask=bottom_right, return_lse=True)

    def attend(*qkv):
        own = Sequences(k_lengths=lengths)
        return kiln.attention(
            *qkv, mask=bottom_right, sequences=own, prefix=prefix, return_lse=True
        )

    check(way(attend), whole, inputs(3, 9))


def test_a_gradient_that_does_not_exist_is_an_error():
    q, k, v = inputs(1, 16, grad=True)
    lengths, pages = Sequences(k_lengths=ints([9, 4])), ints([[1], [0]])
    k8, scale = k.detach().to(E4M3), torch.ones(1, 1, 1, device=DEVICE, requires_grad=True)
    results = {
        "no pages": kiln.attention(q, k, v, sequences=lengths._replace(page_table=pages)),
        "no e4m3": kiln.attention(q.detach(), k8, k8, scales=Scales(k=scale)),
        "a prefix has no gradient": kiln.attention(q, k, v, prefix=Prefix(k[:1], v[:1])),
        "rotate_queries has no gradient": kiln.rotate_queries(q, Rotary(*angles()), lengths),
        "quantize has no gradient": kiln.quantize(k)[1],
    }
    for message, result in results.items():
        with pytest.raises(kiln.ArgumentError, match=message):
            result.sum().backward()
    with pytest.raises(kiln.ArgumentError, match="append has no gradient"):
        kiln.append(q, None, k.detach(), None, lengths)
    with pytest.raises(Exception, match="quantize has no gradient"):
        compiled(kiln.quantize)(k)


def test_the_checks_name_a_wrong_value():
    q, (k, v, table) = randn(2, 2, 1, 16), paged([20, 3], 16)
    sequences = Sequences(k_lengths=ints([20, 3]), page_table=table)
    table[1, 1] = 99
    kiln.check_sequences(q, k, v, sequences)
    table[0, 1] = 4
    with pytest.raises(kiln.ArgumentError, match=r"page_table\[0, 1\] is 4"):
        kiln.check_sequences(q, k, v, sequences)

    bias = randn(16)
    attend = kiln.Attention(score=lambda s, b, h, i, j: s + bias[j])
    attend.check_indices(q, k, v, sequences=sequences._replace(k_lengths=ints([16, 3])))
    with pytest.raises(kiln.ArgumentError, match="extent 16"):
        attend.check_indices(q, k, v, sequences=sequences)


class Elsewhere(torch.Tensor):
    """As if on a GPU, it is copied to reach the host. A copy is overwritten when it is dropped."""

    def to(self, device):
        memory = self.as_subclass(torch.Tensor).to(device, copy=True)
        copy = memory.detach()
        weakref.finalize(copy, memory.fill_, -1)
        return copy


def test_the_checks_keep_their_copies_on_the_host_alive():
    (q, k, v), bias = inputs(1, 20), randn(16)
    attend = kiln.Attention(score=lambda s, b, h, i, j: s + bias[j])
    fitting, too_long = (Sequences(k_lengths=ints([n, 3]).as_subclass(Elsewhere)) for n in (16, 17))
    kiln.check_sequences(q, k, v, fitting)
    attend.check_indices(q, k, v, sequences=fitting)
    with pytest.raises(kiln.ArgumentError, match="extent 16"):
        attend.check_indices(q, k, v, sequences=too_long)


def test_opcheck():
    (q, k, v), lengths, ops = inputs(2, 2), ints([3, 0, 2])[::2], torch.ops.kiln
    parts = [x.requires_grad_() for _ in range(2) for x in kiln.attention(q, k, v, return_lse=True)]
    caches, nothing = inputs()[1:], [None] * 6
    torch.library.opcheck(ops.merge, (*parts, None))
    torch.library.opcheck(ops.quantize, (q, "block", False), test_utils="test_faketensor")
    torch.library.opcheck(ops.append, (k, v, *caches, lengths, *nothing, False))
    torch.library.opcheck(ops.rotate_queries, (q, lengths, None, *angles(), False, False))


def test_an_export_records_the_sequences_and_splits(tmp_path):
    sequences = Sequences(k_lengths=ints([1, 2]))
    kiln.Attention(splits=2).export(tmp_path / "kernels", *inputs(1, 40), sequences=sequences)
    (recipes,) = json.loads((tmp_path / "kernels").read_text().partition("\n")[2])[
        "targets"
    ].values()
    (forward,) = recipes
    assert "k_lengths" in forward["name"] and "few queries" in forward["name"]
    (splits,) = (value for value in forward["values"] if value["name"] == "split_count")
    assert splits["sizes"] == [{"steps": [{"op": "constant", "value": 2, "dim": 0}]}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequences": (None, None, ints([1, 2]), None)}, "must be a kiln.Sequences"),
        ({"sequences": Sequences(k_lengths=[1, 2])}, "k_lengths must be a tensor"),
        ({"sequences": Sequences(k_lengths=ints([1, 2]).long())}, "i32"),
        ({"sequences": Sequences(k_lengths=ints([1, 2]).short())}, "torch.int16"),
        ({"sequences": Sequences(k_lengths=ints([1, 2]).to("meta"))}, "k_lengths is on meta"),
        ({"sequences": Sequences(page_table=ints([[0], [1]]))}, "needs 'k_lengths'"),
        ({"scales": Scales(k=torch.ones(1, 1, 1, device=DEVICE))}, "only an e4m3 tensor"),
        ({"prefix": Prefix(*inputs(batch=1, dim=13)[1:])}, "head dims"),
        ({"prefix": Prefix(*inputs(batch=1)[1:]), "dropout_p": 0.5}, "dropout"),
        ({"splits": -1}, "splits must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.attention(*inputs(), **options)
