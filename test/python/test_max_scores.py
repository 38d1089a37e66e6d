"""Each row's largest score, on each path that a call may take."""

import pytest
import torch
from support import DEVICE, check, evaluate, inputs, plain

import kiln
from kiln import compat


def earlier(b, h, q_idx, kv_idx):
    return kv_idx < q_idx


def halved(s, b, h, q_idx, kv_idx):
    return s / 2 - h


def expected(q, k, v):
    s = q.detach().float() @ k.detach().float().mT / 4
    return evaluate(halved, s.shape, s).where(evaluate(earlier, s.shape), -torch.inf).amax(-1)


ATTEND = kiln.Attention(earlier, halved)


@pytest.mark.parametrize("compiled", [False, True])
def test_they_come_last_and_have_no_gradient(compiled):
    def both(*x):
        return ATTEND(*x, return_lse=True, return_max_scores=True)

    def attend(*x):
        run = torch.compile(both, fullgraph=True, backend="aot_eager") if compiled else both
        out, lse, max_scores = run(*x)
        assert not max_scores.requires_grad
        torch.testing.assert_close(max_scores, expected(*x))
        return out, lse.nan_to_num(neginf=0)

    def reference(*x):
        out, lse = plain(*x, mask=earlier, score=halved, return_lse=True)
        return out, lse.nan_to_num(neginf=0)

    check(attend, reference, inputs(grad=True))


def test_each_call_has_its_own_also_through_copies():
    calls = [inputs(), inputs(), [x.mT.contiguous().mT for x in inputs()]]
    out = torch.empty_like(calls[0][0])
    results = [ATTEND(*qkv, return_max_scores=True, out=out) for qkv in calls]
    for qkv, (result, max_scores) in zip(calls, results, strict=True):
        assert result is out
        torch.testing.assert_close(max_scores, expected(*qkv))


def test_flex_attention_gives_them():
    qkv, blocks = inputs(), compat.create_block_mask(earlier, None, None, 40, 40, device=DEVICE)
    request = compat.AuxRequest(max_scores=True)
    _, aux = compat.flex_attention(*qkv, halved, blocks, return_aux=request)
    assert aux.lse is None
    torch.testing.assert_close(aux.max_scores, expected(*qkv))


def test_a_prefix_is_refused():
    q, k, v = inputs()
    with pytest.raises(kiln.ArgumentError, match="gives no max_scores"):
        ATTEND(q, k, v, prefix=kiln.Prefix(k[:1], v[:1]), return_max_scores=True)
