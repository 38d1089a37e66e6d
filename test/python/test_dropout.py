"""Where dropout's pattern comes from."""

import pytest
import torch
from support import DEVICE, capture, check, inputs, needs_gpu, plain

import kiln

pytestmark = pytest.mark.gpu


def attend(q, k, v):
    return kiln.attention(q, k, v, dropout_p=0.5)


def revealing_inputs(**options):
    """The values are the identity, so the result is zero just where a weight is dropped."""
    q, k, v = inputs(64, 16, **options)
    return q, k, torch.eye(16).to(v).expand_as(v).clone().requires_grad_(v.requires_grad)


def as_operator(qkv, seed):
    return torch.ops.kiln.attention(*qkv, None, [], seed, "", [], [], None, 0.5, False)[0]


@needs_gpu
def test_the_cuda_generator_alone_decides_the_pattern():
    def pattern(cpu_seed, cuda_seed):
        torch.manual_seed(cpu_seed)
        torch.cuda.manual_seed(cuda_seed)
        before = torch.get_rng_state()
        kept = attend(*qkv) != 0
        assert torch.equal(torch.get_rng_state(), before)
        return kept

    qkv = revealing_inputs()
    assert torch.equal(pattern(1, 1), pattern(2, 1))
    assert not torch.equal(pattern(1, 1), pattern(1, 2))


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_each_replay_of_a_graph_drops_other_weights_in_both_passes(compiled):
    qkv = revealing_inputs()
    run = torch.compile(attend, fullgraph=True) if compiled else attend

    def step():
        leaves = [x.detach().requires_grad_() for x in qkv]
        out = run(*leaves)
        return out.detach(), torch.autograd.grad(out.sum(), leaves[2])[0]

    step()
    graph, (out, dv) = capture(step)
    patterns = []
    for _ in range(3):
        graph.replay()
        patterns.append(keep := out != 0)
        assert abs(keep.float().mean() - 0.5) < 0.05
        check(lambda *_: out, lambda *x, keep=keep: plain(*x, keep=keep * 2.0), qkv)
        # A value's gradient is the sum of the weights that it kept, which is a column of `out`.
        torch.testing.assert_close(dv[..., 0].float(), out.float().sum(2), atol=0.02, rtol=0.02)
    assert len(torch.stack(patterns).flatten(1).to(torch.uint8).unique(dim=0)) == 3


@needs_gpu
def test_the_graphs_of_reduce_overhead_drop_other_weights():
    run, qkv = torch.compile(attend, mode="reduce-overhead"), revealing_inputs()
    patterns = [(run(*qkv) != 0).flatten().to(torch.uint8) for _ in range(5)]
    assert len(torch.stack(patterns).unique(dim=0)) == 5


@pytest.mark.parametrize("seed", [0, 7])
def test_the_operator_takes_a_seed_on_the_host_or_on_the_device(seed):
    qkv, on_host = revealing_inputs(), torch.tensor(seed)
    assert torch.equal(as_operator(qkv, on_host), as_operator(qkv, on_host.to(DEVICE)))
    assert not torch.equal(as_operator(qkv, on_host), as_operator(qkv, on_host + 1))


def test_dropout_without_a_seed_is_refused_and_breaks_nothing():
    qkv, seed = revealing_inputs(), torch.tensor(7, device=DEVICE)
    before = as_operator(qkv, seed)
    with pytest.raises(kiln.ArgumentError, match="seed"):
        as_operator(qkv, None)
    assert torch.equal(as_operator(qkv, seed), before)


@needs_gpu
def test_a_seed_on_the_host_is_refused_in_a_graph():
    qkv, seed = revealing_inputs(), torch.tensor(7)
    as_operator(qkv, seed)

    def work():
        with pytest.raises(kiln.ArgumentError, match="seed"):
            as_operator(qkv, seed)
        return qkv[0] + 1

    capture(work)
