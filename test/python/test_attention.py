"""kiln.attention and kiln.Attention: results, gradients, layouts and errors."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    DEVICE,
    capture,
    causal,
    check,
    check_attention,
    inputs,
    kernels_loaded,
    needs_gpu,
    plain,
    randn,
)
from torch.utils.checkpoint import checkpoint

import kiln


@pytest.mark.gpu
def test_gradients_flow_through_lse_sinks_and_captured_tensors():
    bias = randn(4, 9, dtype=torch.float32, grad=True)
    gain = torch.tensor(0.7, device=DEVICE, requires_grad=True)
    sinks = randn(4, dtype=torch.float32, grad=True)

    def score(s, b, h, q_idx, kv_idx, *, q_pos):
        return s * gain.exp() + bias[h, (kv_idx - q_pos).clamp(-4, 4)]

    check_attention(
        inputs(70, 150, heads=4, kv_heads=2, grad=True),
        (bias, gain, sinks),
        mask=lambda b, h, q_idx, kv_idx, q_pos: kv_idx <= q_pos,
        score=score,
        sinks=sinks,
        return_lse=True,
    )


def test_a_loss_of_lse_alone_and_a_sum_have_gradients():
    qkv = inputs(grad=True)
    for loss in (lambda out, lse: lse.sum(), lambda out, lse: out.sum()):
        actual = torch.autograd.grad(loss(*kiln.attention(*qkv, return_lse=True)), qkv[:2])
        exact = torch.autograd.grad(loss(*plain(*qkv, return_lse=True)), qkv[:2])
        torch.testing.assert_close(actual, exact, atol=0.05, rtol=0.02)


def test_a_table_read_through_another_is_learned():
    weights, distance = randn(2, 5, dtype=torch.float32, grad=True), torch.randint(5, (2, 40, 40))
    distance = distance.to(DEVICE)
    check_attention(
        inputs(), [weights], score=lambda s, b, h, i, j: s + weights[h, distance[b, i, j]]
    )


def test_a_tensor_that_is_only_compared_gets_no_gradient():
    q, k, v = inputs()
    level = randn(40, grad=True)
    out = kiln.attention(q, k, v, mask=lambda b, h, i, j: level[j] > 0)
    assert torch.autograd.grad(out.sum(), level, allow_unused=True) == (None,)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[..., :16].transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x[..., 1:17],
        lambda x: x[..., ::2],
        lambda x: x[..., :13],
        lambda x: x[:1, ..., :16].expand(2, -1, -1, -1),
    ],
    ids=["length first", "misaligned", "strided rows", "odd head dim", "broadcast"],
)
def test_any_layout_works(view):
    check_attention([view(x) for x in inputs(dim=32, grad=True)], mask=causal)


@pytest.mark.gpu
def test_a_misaligned_tensor_of_a_known_layout_is_copied():
    _, k, v = inputs()
    memory = randn(k.numel() + 1)
    for q in (memory[:-1], memory[1:]):
        check_attention((q.view(k.shape), k, v), mask=causal)


@pytest.mark.gpu
def test_a_backward_of_a_known_layout_follows_its_tensors_and_scale():
    _, k, v = inputs(grad=True)
    memory = randn(k.numel() + 8, grad=True)
    for start, scale in (0, None), (8, 0.4), (1, None), (0, 0.1):
        bias = randn(2, 40, dtype=torch.float32, grad=True)
        q = memory[start : start + k.numel()].view(k.shape)
        check_attention((q, k, v), [bias], score=add_by_key(bias), scale=scale)


def add_by_key(bias):
    return lambda s, b, h, i, j: s + bias[h, j]


def test_float16_with_another_value_dim():
    q, k, _ = inputs(dtype=torch.float16)
    check_attention((q, k, randn(2, 2, 40, 20, dtype=torch.float16)), scale=0.3)


@pytest.mark.parametrize(("batch", "q_len", "kv_len"), [(2, 5, 0), (2, 0, 5), (0, 5, 5)])
def test_empty_inputs(batch, q_len, kv_len):
    qkv = inputs(q_len, kv_len, batch=batch, grad=True)
    out, lse = kiln.attention(*qkv, return_lse=True)
    assert out.shape == qkv[0].shape
    assert (out == 0).all() and (lse == -math.inf).all()
    assert all((gradient == 0).all() for gradient in torch.autograd.grad(out.sum(), qkv))


@pytest.mark.gpu
def test_dropout_follows_the_generator_and_the_backward_repeats_it():
    def attend(*qkv):
        torch.manual_seed(1)
        return kiln.attention(*qkv, dropout_p=0.25)

    q, k, v = inputs(64, 16, grad=True)
    identity = torch.eye(16, device=DEVICE, dtype=v.dtype).expand_as(v)
    keep = attend(q, k, identity) != 0
    assert abs(keep.float().mean() - 0.75) < 0.03
    assert not torch.equal(kiln.attention(q, k, identity, dropout_p=0.25) != 0, keep)
    check(attend, lambda *x: plain(*x, keep=keep / 0.75), (q, k, v))


@pytest.mark.gpu
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_dropout(reentrant):
    def gradients(run):
        torch.manual_seed(1)
        qkv = inputs(grad=True)
        run(lambda *x: kiln.attention(*x, dropout_p=0.5), *qkv).square().sum().backward()
        return [x.grad for x in qkv]

    torch.testing.assert_close(
        gradients(lambda f, *x: checkpoint(f, *x, use_reentrant=reentrant)),
        gradients(lambda f, *x: f(*x)),
    )


def test_the_deterministic_backward_gives_equal_bits():
    qkv = inputs(300, 300, batch=1, grad=True)
    attend = kiln.Attention(deterministic=True)
    check(attend, plain, qkv)
    first, second = (torch.autograd.grad(attend(*qkv).sum(), qkv) for _ in range(2))
    assert all(map(torch.equal, first, second))

    loss = kiln.attention(*qkv).sum()
    torch.use_deterministic_algorithms(True)
    try:
        assert all(map(torch.equal, torch.autograd.grad(loss, qkv), first))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
def test_autocast_casts_the_inputs():
    qkv = inputs(dtype=torch.float32, grad=True)
    with torch.autocast(DEVICE, torch.bfloat16):
        out = kiln.attention(*qkv, mask=causal)
    assert torch.equal(out, kiln.attention(*(x.bfloat16() for x in qkv), mask=causal))
    assert torch.autograd.grad(out.sum(), qkv)[0].dtype == torch.float32


@pytest.mark.gpu
def test_new_threads_share_a_prepared_variant():
    attend = kiln.Attention(causal)
    problems = [inputs() for _ in range(16)]
    expected = [attend(*qkv) for qkv in problems]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(lambda qkv: attend(*qkv), problems), expected))


@needs_gpu
@pytest.mark.gpu
def test_a_graph_captured_on_another_stream_follows_its_inputs_and_tables():
    documents = torch.arange(200, device=DEVICE) // 70
    attend, plan = kiln.Attention(lambda b, h, i, j: documents[i] == documents[j]), kiln.Plan()
    q, k, v = inputs(200, 200)
    attend(q, k, v, plan=plan)
    graph, out = capture(lambda: attend(q, k, v, plan=plan))
    q.normal_()
    documents.zero_()
    graph.replay()
    check(lambda *_: out, plain, (q, k, v))


@needs_gpu
@pytest.mark.gpu
def test_a_graph_holds_the_backward():
    qkv = inputs(grad=True)

    def step():
        leaves = [x.detach().requires_grad_() for x in qkv]
        return torch.autograd.grad(kiln.attention(*leaves, mask=causal).square().sum(), leaves)

    step()
    graph, gradients = capture(step)
    qkv[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(gradients, step())


def test_a_prepared_variant_can_be_copied_and_pickled():
    attend, qkv = kiln.Attention(causal), inputs()
    out, loaded = attend(*qkv), kernels_loaded()
    for twin in (copy.deepcopy(attend), pickle.loads(pickle.dumps(attend))):
        assert torch.equal(twin(*qkv), out)
    assert kernels_loaded() == loaded


@pytest.mark.parametrize("attend", [kiln.attention, kiln.Attention()], ids=["plain", "prepared"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k: {"q": q.double()}, r"q is torch.float64.*\.to\(torch.bfloat16\)"),
        (lambda q, k: {"k": k.half()}, "'k' must be bf16"),
        (lambda q, k: {"q": q[0]}, r"q must be \[batch, heads, length, dim\]"),
        (lambda q, k: {"k": k[..., :13]}, "one head dim, not 16 and 13"),
        (lambda q, k: {"k": k[:, :, :7]}, "'v' must be"),
        (lambda q, k: {"k": k.to("meta")}, "k is on meta"),
        (lambda q, k: {"v": [1.0]}, "one is a list"),
        (lambda q, k: {"dropout_p": 1.0}, "dropout probability"),
        (lambda q, k: {"scale": math.nan}, "scale must be finite"),
        (lambda q, k: {"scale": q.sum()}, "scale must be a number"),
        (lambda q, k: {"sinks": q.new_zeros(3)}, "'sinks' must be"),
    ],
)
def test_bad_arguments_are_named(attend, change, message):
    q, k, v = inputs()
    with pytest.raises(kiln.ArgumentError, match=message):
        attend(**{"q": q, "k": k, "v": v} | change(q, k))


@pytest.mark.gpu
@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min])
def test_rows_filled_with_a_huge_score_merge(fill):
    def filled(value):
        return lambda s, b, h, i, j: torch.where(i % 3 == 0, value, s)

    def in_halves(q, k, v):
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        parts = [kiln.attention(q, *kv, score=filled(fill), return_lse=True) for kv in halves]
        return kiln.merge(*parts)[0]

    check(in_halves, lambda *qkv: plain(*qkv, score=filled(0.0)), inputs(grad=True))
