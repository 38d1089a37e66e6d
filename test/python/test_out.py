"""Where results go: `out=`, and the order of strides."""

import itertools

import pytest
import torch
from support import DEVICE, capture, causal, inputs, needs_gpu, randn
from torch.profiler import ProfilerActivity, profile

import kiln

ATTEND = kiln.Attention(causal)


def stored_as(x, order):
    """`x`, with its dimensions in memory from the outermost to the innermost of `order`."""
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def copies_in(work):
    with profile(activities=[ProfilerActivity.CPU]) as record:
        work()
    return sum(event.name == "aten::copy_" for event in record.events())


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [16, 13])
def test_the_result_keeps_the_order_of_the_query(dim):
    q, k, v = inputs(dim=dim)
    expected = ATTEND(q, k, v)
    for order in itertools.permutations(range(4)):
        stored = stored_as(q, order)
        out = ATTEND(stored, k, v)
        assert out.stride() == stored.stride() and torch.equal(out, expected)
        assert ATTEND(*(x.to("meta") for x in (stored, k, v))).stride() == stored.stride()


@pytest.mark.parametrize("device", [DEVICE, "meta"])
def test_a_program_with_the_first_text_gets_the_strides_that_it_was_saved_with(device):
    q, k, v = (x.to(device) for x in inputs())
    for order, saved in [((2, 0, 1, 3), (0, 2, 1, 3)), ((1, 0, 2, 3), (0, 1, 2, 3))]:
        arguments = stored_as(q, order), k, v, None, [], None, "", [], [], None, 0.0, False
        out, _ = torch.ops.kiln.attention(*arguments)
        assert out.stride() == stored_as(q, saved).stride()
        assert out.is_meta or torch.equal(out, kiln.attention(q, k, v))


def test_extents_of_one_and_broadcasts_keep_the_order():
    q, k, v = inputs(heads=1)
    for stored in (q, stored_as(q, (0, 2, 1, 3)), q[:, :, :1].contiguous()):
        assert ATTEND(stored, k, v).stride() == stored.stride()
    assert ATTEND(q[:1].expand_as(q), k, v).is_contiguous()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "copies"),
    [
        (torch.empty_like, 0),
        (lambda q: stored_as(q, (2, 0, 1, 3)), 0),
        (lambda q: randn(2, 2, 50, 32)[:, :, 5:45, 16:], 0),
        (lambda q: randn(2, 2, 40, 17)[..., 1:], 1),
        (lambda q: stored_as(q, (0, 1, 3, 2)), 1),
        (lambda q: q, 1),
    ],
    ids=["dense", "length first", "a slice", "misaligned", "strided rows", "the query itself"],
)
def test_out_takes_the_result(make, copies):
    q, k, v = inputs()
    expected, lse = ATTEND(q, k, v, return_lse=True)
    out = make(q)
    version = out._version
    results = kiln.attention(q, k, v, mask=causal, out=out, return_lse=True)
    assert results[0] is out and out._version > version
    assert torch.equal(out, expected) and torch.equal(results[1], lse)
    assert copies_in(lambda: ATTEND(q, k, v, out=out)) == copies


def test_out_may_be_an_input_of_a_layout_seen_before():
    q, k, v = inputs(200, 200, batch=1, heads=1)
    expected = ATTEND(q, k, v, out=torch.empty_like(q))
    assert torch.equal(ATTEND(q, k, v, out=v), expected)


def test_out_with_padding_and_with_a_prefix():
    q, k, v = inputs(dim=13)
    assert torch.equal(ATTEND(q, k, v, out=torch.empty_like(q)), ATTEND(q, k, v))
    q, k, v = inputs()
    prefix, out = kiln.Prefix(k[:1], v[:1]), torch.empty_like(q)
    assert kiln.attention(q, k, v, prefix=prefix, out=out) is out
    assert torch.equal(out, kiln.attention(q, k, v, prefix=prefix))


def test_out_follows_pytorchs_rules():
    q, k, v = inputs()
    out, weight = torch.empty_like(q), randn(16, grad=True)
    with torch.inference_mode():
        inference = ATTEND(q, k, v, out=torch.empty_like(q))
    for arguments, message in [
        ({"out": out[:1]}, r"out must be torch.bfloat16 \[2, 2, 40, 16\]"),
        ({"out": out.half()}, "but it is torch.float16"),
        ({"out": out.to("meta")}, "on meta"),
        ({"out": [out]}, "but it is a list"),
        ({"out": out * weight}, "out= has no gradient"),
        ({"out": out, "q": q * weight}, "out= has no gradient"),
        ({"out": inference}, "only in inference mode"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            ATTEND(**{"q": q, "k": k, "v": v} | arguments)
    with pytest.raises(RuntimeError, match="single memory location"):
        ATTEND(q, k, v, out=out[:1].expand_as(out))

    loss = (out * weight).sum()
    with torch.no_grad():
        ATTEND(q.requires_grad_(), k, v, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
@pytest.mark.versions
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_out_and_the_order_of_strides_compile(backend):
    def model(q, k, v, out):
        ATTEND(q, k, v, out=out.transpose(1, 2))
        return ATTEND(q, k, v)

    q, k, v = inputs()
    q, out = stored_as(q, (2, 0, 1, 3)), torch.empty(2, 40, 2, 16, dtype=q.dtype, device=DEVICE)
    result = torch.compile(model, fullgraph=True, backend=backend, dynamic=True)(q, k, v, out)
    assert result.stride() == q.stride()
    assert torch.equal(result, ATTEND(q, k, v)) and torch.equal(out.transpose(1, 2), result)


@needs_gpu
@pytest.mark.gpu
def test_a_graph_writes_to_out():
    q, k, v = inputs()
    out = ATTEND(q, k, v, out=torch.empty_like(q))
    graph, _ = capture(lambda: ATTEND(q, k, v, out=out))
    q.normal_()
    graph.replay()
    assert torch.equal(out, ATTEND(q, k, v))
