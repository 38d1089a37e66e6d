"""The drop-ins, against PyTorch's own functions and FlashAttention's documented rules."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, causal, check, inputs, plain, randn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.bias import causal_lower_right

import kiln
from kiln import compat

pytestmark = pytest.mark.filterwarnings("ignore:.*(flex_attention called without|return_lse is)")


@pytest.fixture(autouse=True)
def sdpa_in_the_inputs_dtype():
    """Errors are measured against those of plain attention, which rounds at each step."""
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    yield
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)


def check_sdpa(qkv, mask=None, **options):
    def original(*x):
        cast = mask.to(x[0].dtype) if mask is not None and mask.is_floating_point() else mask
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(*x, cast, **options)

    learned = () if mask is None else (mask,)
    check(
        lambda *x: compat.scaled_dot_product_attention(*x, mask, **options), original, qkv, learned
    )


@pytest.mark.gpu
def test_sdpa_is_causal_from_the_top_left():
    check_sdpa(inputs(9, 30), is_causal=True, scale=0.3)


@pytest.mark.parametrize("shape", [(9, 30), (2, 1, 1, 30), (2, 9, 30), (2, 2, 9, 30)])
def test_sdpa_broadcasts_a_boolean_mask(shape):
    check_sdpa(inputs(9, 30), randn(*shape) > 0)


def test_sdpa_learns_a_float_mask():
    check_sdpa(inputs(9, 30, grad=True), randn(2, 9, 30, grad=True))


def test_sdpa_treats_rows_of_the_least_float_and_of_minus_infinity_as_pytorch_does():
    mask = randn(9, 30)
    mask[0], mask[1], mask[2, 5:] = torch.finfo(mask.dtype).min, -math.inf, -1e9
    check_sdpa(inputs(9, 30), mask)


@pytest.mark.parametrize(
    ("q", "kv"),
    [
        ((), ()),
        ((3,), (3,)),
        ((2, 3, 2), (2, 3, 2)),
        ((2, 2), (1, 2)),
        ((2, 1), (2, 2)),
        ((2, 2), (2,)),
    ],
)
def test_sdpa_takes_any_batch_dimensions(q, kv):
    qkv = randn(*q, 9, 16), randn(*kv, 30, 16), randn(*kv, 30, 16)
    check_sdpa(qkv, randn(*q[:1], *[1] * len(q[1:]), 9, 30) > 0)


def test_sdpa_groups_heads():
    check_sdpa(inputs(heads=4, kv_heads=2), enable_gqa=True)


@pytest.mark.parametrize("is_boolean", [True, False])
def test_sdpa_is_causal_under_a_mask_too(is_boolean):
    mask = randn(9, 30) > -1 if is_boolean else randn(9, 30)
    hidden = torch.ones_like(mask, dtype=torch.bool).triu(1)
    both = mask.masked_fill(hidden, False if is_boolean else -math.inf)
    check(
        lambda *x: compat.scaled_dot_product_attention(*x, mask, is_causal=True),
        lambda *x: F.scaled_dot_product_attention(*x, both if is_boolean else both.to(x[0].dtype)),
        inputs(9, 30),
    )


def test_sdpa_can_drop_every_weight():
    qkv = inputs(grad=True)
    out = compat.scaled_dot_product_attention(*qkv, dropout_p=1.0)
    assert not out.any() and not any(x.any() for x in torch.autograd.grad(out.sum(), qkv))


def test_sdpa_gives_each_head_of_an_expanded_bias_its_gradient():
    check_sdpa(inputs(9, 30, grad=True), randn(2, 1, 9, 30).expand(2, 2, 9, 30).requires_grad_())


@pytest.fixture
def heads_read(monkeypatch):
    """For each call, whether its functions depend on `h`."""
    found, record = [], kiln._attention.recall_or_record

    def recording(*arguments):
        trace = record(*arguments)
        steps = kiln._program.program_of(trace.text()).steps
        head = next(i for i, step in enumerate(steps) if step.words == ["h"])
        found.append(any(head in step.operands for step in steps))
        return trace

    monkeypatch.setattr(kiln._attention, "recall_or_record", recording)
    return found


@pytest.mark.parametrize(
    ("make", "reads_head"),
    [
        (lambda x: x > 0, False),
        (lambda x: x, False),
        (lambda x: (x > 0).expand(2, 4, 1, 30), False),
        (lambda x: x[0, 0] > 0, False),
        (lambda x: x.repeat(1, 4, 1, 1) > 0, True),
    ],
)
def test_a_mask_for_all_heads_does_not_read_the_head(make, reads_head, heads_read):
    """Only then do grouped heads share a tile, and read their keys once."""
    check_sdpa(inputs(1, 30, heads=4, kv_heads=1), make(randn(2, 1, 1, 30)), enable_gqa=True)
    assert heads_read == [reads_head]


def test_lists_of_blocks_for_all_heads_do_not_read_the_head(heads_read):
    blocks = flex.create_block_mask(lambda b, h, i, j: j < 20, 2, None, 1, 30, DEVICE)
    check(
        lambda *x: compat.flex_attention(*x, block_mask=blocks, enable_gqa=True),
        lambda *x: plain(*x, mask=blocks.mask_mod),
        inputs(1, 30, heads=4, kv_heads=1),
    )
    assert heads_read == [False]


def test_sdpa_takes_a_causal_bias():
    check(
        lambda *x: compat.scaled_dot_product_attention(*x, causal_lower_right(9, 30)),
        lambda *x: plain(*x, mask=lambda b, h, i, j: j <= i + 21),
        inputs(9, 30),
    )


def test_sdpa_and_flash_attention_drop_weights():
    qkv = inputs()
    results = []
    for attend in (kiln.attention, compat.scaled_dot_product_attention, flash):
        torch.manual_seed(1)
        results.append(attend(*qkv, dropout_p=0.5))
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def flash(q, k, v, **options):
    result = compat.flash_attn_func(*(x.transpose(1, 2) for x in (q, k, v)), **options)
    return result.transpose(1, 2)


@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ({}, -99, 99),
        ({"causal": True}, -99, 0),
        ({"window_size": (5, 2)}, -5, 2),
        ({"window_size": (5, 2), "causal": True}, -5, 0),
        ({"window_size": (3, -1)}, -3, 99),
        ({"window_size": (-1, 3)}, -99, 3),
    ],
)
def test_flash_attention_aligns_to_the_bottom_right(options, low, high):
    def mask(b, h, i, j):
        return (low <= j - (i + 21)) & (j - (i + 21) <= high)

    check(lambda *x: flash(*x, **options), lambda *x: plain(*x, mask=mask), inputs(9, 30))


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_flash_attention_caps_and_then_adds_alibi(shape):
    slopes = torch.rand(shape, device=DEVICE)

    def score(s, b, h, i, j):
        return 1.5 * torch.tanh(s / 1.5) - slopes.expand(2, 2)[b, h] * (i + 21 - j).abs()

    check(
        lambda *x: flash(*x, softmax_scale=0.5, softcap=1.5, alibi_slopes=slopes),
        lambda *x: plain(*x, score=score, scale=0.5),
        inputs(9, 30),
    )


def test_flash_attention_is_deterministic_on_request():
    qkv = inputs(300, 300, batch=1, grad=True)
    results = flash(*qkv, deterministic=True), kiln.attention(*qkv, deterministic=True)
    assert all(map(torch.equal, *(torch.autograd.grad(out.sum(), qkv) for out in results)))


def test_flash_attention_gives_an_empty_row_an_lse_of_plus_infinity():
    q, k, v = (x.transpose(1, 2).contiguous() for x in inputs(5, 2))
    out, lse, _ = compat.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert out.shape == q.shape and out.is_contiguous() and (out[:, :3] == 0).all()
    assert lse.shape == (2, 2, 5) and (lse[..., :3] == math.inf).all()
    torch.testing.assert_close(
        lse[..., 3], (q[:, 3].float() * k[:, 0]).sum(-1) / 4, atol=1e-3, rtol=0
    )


SDPA, FLEX = compat.scaled_dot_product_attention, compat.flex_attention
MASK = torch.ones(40, 40, dtype=torch.bool, device=DEVICE)


@pytest.mark.parametrize(
    ("attend", "options", "message"),
    [
        (SDPA, {"attn_mask": causal_lower_right(40, 40), "is_causal": True}, "not both"),
        (SDPA, {"attn_mask": MASK[:, :39]}, "does not broadcast"),
        (SDPA, {"attn_mask": MASK.long()}, "boolean or floating"),
        (FLEX, {"return_aux": flex.AuxRequest(), "return_lse": True}, "not both"),
        (FLEX, {"block_mask": compat.create_block_mask(causal, 1, 1, 40, 41)}, "was made for"),
        (FLEX, {"block_mask": MASK}, "must be a BlockMask"),
        (flash, {"return_attn_probs": True, "dropout_p": 0.1}, "never stores"),
        (flash, {"alibi_slopes": MASK[0].float()}, "alibi_slopes must be"),
        (flash, {"cp_world_size": 2}, "cp_world_size is not supported"),
        (flash, {"mask_mod": causal}, "mask_mod is not supported"),
        (flash, {"casual": True}, "casual is not an argument"),
    ],
)
def test_unsupported_arguments_raise(attend, options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        attend(*inputs(), **options)


@pytest.mark.parametrize("attend", [SDPA, FLEX])
def test_grouped_heads_must_be_enabled(attend):
    with pytest.raises(kiln.ArgumentError, match="enable_gqa=True"):
        attend(*inputs(heads=4, kv_heads=2))


@pytest.mark.parametrize("attend", [SDPA, FLEX, flash])
def test_float64_is_refused_with_the_cast(attend):
    with pytest.raises(kiln.ArgumentError, match=r"\.to\(torch\.bfloat16\)"):
        attend(*inputs(dtype=torch.float64))
