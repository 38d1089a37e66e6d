"""float32 inputs, against float64 and beside PyTorch's own float32."""

import pytest
import torch
from support import DEVICE, TEST_ALL, causal, check, check_attention, inputs, plain, randn

import kiln
from kiln import compat

FLOAT32 = {"dtype": torch.float32}
thorough = pytest.mark.skipif(not TEST_ALL, reason="slow: set KILN_TEST_ALL")


@pytest.fixture
def tf32():
    before = torch.get_float32_matmul_precision()
    yield lambda is_on: torch.set_float32_matmul_precision("high" if is_on else "highest")
    torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("dim", [16, 12])
def test_outputs_and_gradients(dim):
    qkv = inputs(70, 70, dim=dim, grad=True, **FLOAT32)
    check_attention(qkv, mask=causal, return_lse=True)


@pytest.mark.parametrize("lengths", [(0, 40), (40, 0)])
def test_no_queries_or_no_keys(lengths):
    qkv = inputs(*lengths, grad=True, **FLOAT32)
    out = kiln.attention(*qkv, mask=causal)
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), qkv)))


def test_the_drop_ins():
    def flash(*qkv):
        return compat.flash_attn_func(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)

    for attend in compat.scaled_dot_product_attention, compat.flex_attention, flash:
        check(attend, plain, inputs(**FLOAT32))


def test_each_call_follows_the_tf32_switch(tf32):
    attend, qkv = kiln.Attention(), inputs(**FLOAT32)
    exact = plain(*(x.double() for x in qkv))
    errors = []
    for is_on in False, True, False:
        tf32(is_on)
        errors.append((attend(*qkv) - exact).abs().max())
    assert errors[0] == errors[2] < 1e-6 < 1e-5 < errors[1] < 2e-3


@thorough
def test_a_cache_is_appended_to_and_shared():
    q, k, v = inputs(1, 41, **FLOAT32)
    prefix = kiln.Prefix(randn(1, 2, 30, 16, **FLOAT32), randn(1, 2, 30, 16, **FLOAT32))
    sequences = kiln.Sequences(k_lengths=torch.full((2,), 41, dtype=torch.int32, device=DEVICE))

    def attend(q, k, v):
        caches = [torch.nn.functional.pad(x[:, :, :40], (0, 0, 0, 1)) for x in (k, v)]
        kiln.append(k[:, :, 40:], v[:, :, 40:], *caches, sequences)
        return kiln.attention(q, *caches, sequences=sequences, prefix=prefix)

    def reference(q, *own):
        pairs = zip(prefix[:2], own, strict=True)
        return plain(q, *(torch.cat([x.to(q).expand(2, -1, -1, -1), y], 2) for x, y in pairs))

    check(attend, reference, (q, k, v))


@thorough
def test_a_merge_has_gradients():
    def attend(q, k, v):
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        return kiln.merge(*(kiln.attention(q, *x, return_lse=True) for x in halves))[0]

    check(attend, plain, inputs(grad=True, **FLOAT32))


@pytest.mark.parametrize("hadamard", [False, True])
def test_quantize_takes_it(hadamard):
    x = randn(1, 2, 40, 64)
    ours, of_16_bits = (kiln.quantize(y, hadamard=hadamard) for y in (x.float(), x))
    torch.testing.assert_close(ours[1], of_16_bits[1])
    torch.testing.assert_close(ours[0].float(), of_16_bits[0].float(), rtol=2**-3, atol=2**-9)
