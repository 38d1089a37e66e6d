"""FlashAttention's packed forms, and its calls as vLLM, SGLang and nano-vllm make them."""

import inspect
import math

import pytest
import torch
from serving_support import angles, bottom_right, each, ints, offsets, paged, rotated
from support import DEVICE, check, inputs, plain, randn

import kiln
from kiln import Rotary, Sequences, compat

E4M3 = torch.float8_e4m3fn
COMMON = "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic "
COMMON += "return_attn_probs"
BOUNDS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
# The positional parameters of flash-attn 2.8.
PARAMETERS = {
    "func": f"q k v {COMMON}",
    "kvpacked_func": f"q kv {COMMON}",
    "qkvpacked_func": f"qkv {COMMON}",
    "varlen_func": f"q k v {BOUNDS} {COMMON} block_table",
    "varlen_kvpacked_func": f"q kv {BOUNDS} {COMMON}",
    "varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {COMMON}",
    "with_kvcache": "q k_cache v_cache k v rotary_cos rotary_sin cache_seqlens cache_batch_idx "
    "cache_leftpad block_table softmax_scale causal window_size softcap rotary_interleaved "
    "alibi_slopes num_splits return_softmax_lse",
}


def rows(x):
    """Kiln's layout as FlashAttention's, and back."""
    return x.transpose(1, 2)


def tokens(x):
    return rows(x).flatten(0, 1)


def untokens(out, lse=None):
    return rows(out[None]) if lse is None else (rows(out[None]), lse[None])


@pytest.mark.parametrize("name", PARAMETERS)
def test_positional_parameters_are_flash_attention_2s(name):
    parameters = inspect.signature(getattr(compat, f"flash_attn_{name}")).parameters.values()
    positional = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert positional == PARAMETERS[name].split()


CU = offsets([20, 20])
PACKED_FORMS = {
    "qkvpacked_func": lambda q, k, v: [torch.stack([rows(x) for x in (q, k, v)], 2)],
    "kvpacked_func": lambda q, k, v: [rows(q).contiguous(), torch.stack([rows(k), rows(v)], 2)],
    "varlen_qkvpacked_func": lambda *x: [torch.stack([*map(tokens, x)], 1), CU, 20],
    "varlen_kvpacked_func": lambda q, *x: [
        tokens(q),
        torch.stack([*map(tokens, x)], 1),
        CU,
        CU,
        20,
        20,
    ],
}


@pytest.mark.parametrize("name", PACKED_FORMS)
def test_packed_forms_have_gradients_at_an_odd_dim(name):
    def attend(*qkv):
        out = getattr(compat, f"flash_attn_{name}")(*PACKED_FORMS[name](*qkv), 0.0, None, True)
        assert out.is_contiguous()
        return rows(out.view(2, 20, 2, 11))

    check(attend, lambda *x: plain(*x, mask=bottom_right), inputs(20, 20, dim=11, grad=True))


def test_chunks_and_sinks():
    sinks = randn(2)
    check(
        lambda *x: rows(
            compat.flash_attn_func(*map(rows, x), causal=True, attention_chunk=8, sinks=sinks)
        ),
        lambda *x: plain(
            *x, mask=lambda b, h, i, j: (j <= i + 21) & (j // 8 == (i + 21) // 8), sinks=sinks
        ),
        inputs(9, 30),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("used_q", [None, [5, 21]])
def test_tokens_past_seqused_are_never_read(used_q):
    q_lens, k_lens, used_k = [9, 21], [20, 30], [13, 25]
    slopes = torch.rand(2, 2, device=DEVICE)
    in_use_q, in_use_k = (
        torch.cat([torch.arange(n, device=DEVICE) < u for n, u in zip(lens, used, strict=True)])
        for lens, used in ((q_lens, used_q or q_lens), (k_lens, used_k))
    )

    def attend(q, k, v):
        k, v = (x + torch.where(in_use_k, 0, math.nan).to(x.dtype)[:, None] for x in (k, v))
        out = compat.flash_attn_varlen_func(
            *map(tokens, (q, k, v)), offsets(q_lens), offsets(k_lens), 21, 30, causal=True,
            seqused_q=used_q and ints(used_q), seqused_k=ints(used_k), alibi_slopes=slopes,
        )  # fmt: skip
        assert not out[~in_use_q].any()
        return untokens(out[in_use_q])

    def reference(q, k, v):
        return each(
            q[:, :, in_use_q], k[:, :, in_use_k], v[:, :, in_use_k],
            Sequences(offsets(used_q or q_lens), offsets(used_k)), mask=bottom_right,
            score=lambda s, b, h, i, j, q_pos: s - slopes[b, h] * (q_pos - j).abs(),
        )  # fmt: skip

    check(attend, reference, inputs(30, 50, batch=1, grad=True))


def as_vllm_does(q, k, v, table, lengths, q_lens, **options):
    out = torch.full_like(tokens(q), math.nan, dtype=torch.bfloat16).contiguous()
    one = torch.ones((), device=DEVICE).expand(len(q_lens), k.shape[1])
    metadata = compat.get_scheduler_metadata(
        batch_size=len(q_lens), max_seqlen_q=3, max_seqlen_k=40, num_heads_q=4, num_heads_kv=2,
        headdim=16, cache_seqlens=lengths, page_size=16, causal=True, num_splits=32,
    )  # fmt: skip
    result, lse = compat.flash_attn_varlen_func(
        q=tokens(q), k=rows(k), v=rows(v), out=out, cu_seqlens_q=offsets(q_lens), max_seqlen_q=3,
        seqused_k=lengths, max_seqlen_k=40, softmax_scale=0.25, causal=True, alibi_slopes=None,
        window_size=None, block_table=table, softcap=0, scheduler_metadata=metadata, num_splits=32,
        s_aux=None, return_softmax_lse=True, cp_world_size=1, cp_rank=0, cp_tot_seqused_k=None,
        **{"fa_version": 3, "q_descale": one * 7, "k_descale": one, "v_descale": one, **options},
    )  # fmt: skip
    assert result is out
    return untokens(out, lse)


@pytest.mark.gpu
def test_vllms_call_with_a_slot_of_length_0():
    q, (k, v, table), lengths = randn(1, 4, 4, 16), paged([40, 5, 0], 16), ints([40, 5, 0])
    table[2], table[1, 1:] = -1, -1
    sequences = Sequences(offsets([1, 3]), None, lengths[:2], table[:2])
    check(
        lambda *x: as_vllm_does(*x, table, lengths, [1, 3, 0]),
        lambda *x: each(*x, sequences, mask=bottom_right, return_lse=True),
        (q, k, v),
    )
    kiln.check()


@pytest.mark.parametrize(("version", "expected"), [(2, math.inf), (3, -math.inf)])
def test_an_empty_rows_lse_is_that_of_the_version(version, expected):
    q, (k, v, table) = randn(1, 4, 4, 16), paged([40, 2], 16)
    _, lse = as_vllm_does(q, k, v, table, ints([40, 2]), [1, 3], fa_version=version)
    assert (lse[0, :, 1] == expected).all() and lse[0, :, 2].isfinite().all()


def descales():
    return {f"{x}_descale": 2.0 ** torch.randint(-1, 2, (2, 2), device=DEVICE) for x in "qkv"}


@pytest.mark.parametrize(("dtype", "dim"), [(torch.bfloat16, 16), (E4M3, 16), (E4M3, 512)])
def test_a_paged_8_bit_cache_has_descales_and_so_do_8_bit_queries(dtype, dim):
    q, lengths, factors = randn(1, 4, 4, dim, dtype=dtype), ints([32, 32]), descales()
    (k, v), table = (randn(4, 2, 16, dim, dtype=E4M3) for _ in "kv"), ints([[2, 0], [3, 1]])
    owner = table.flatten().argsort() // 2
    true = [
        x.bfloat16() * factors[f"{n}_descale"][owner, :, None, None].bfloat16()
        for n, x in (("k", k), ("v", v))
    ]
    of_q = factors["q_descale"][[0, 1, 1, 1]].repeat_interleave(2, 1).T[..., None].bfloat16()
    sequences = Sequences(offsets([1, 3]), None, lengths, table)
    check(
        lambda *_: as_vllm_does(q, k, v, table, lengths, [1, 3], **factors)[0],
        lambda *x: each(*x, sequences, mask=bottom_right, scale=0.25),
        (q.bfloat16() * of_q if dtype == E4M3 else q, *true),
    )


def test_8_bit_queries_take_dropout():
    qkv = [rows(x).to(E4M3) for x in inputs(20, 20)]

    def dropped(q):
        torch.manual_seed(1)
        return compat.flash_attn_func(q, *qkv[1:], dropout_p=0.5)

    torch.testing.assert_close(dropped(qkv[0]), dropped(qkv[0].bfloat16()))


@pytest.mark.parametrize("is_packed", [False, True])
def test_8_bit_queries_have_a_descale_for_each_head_of_the_keys(is_packed):
    qkv, factors = [x.to(E4M3) for x in inputs(20, 20, heads=4, kv_heads=2, dim=64)], descales()
    true = [
        x.double() * f.repeat_interleave(x.shape[1] // 2, 1)[..., None, None]
        for x, f in zip(qkv, factors.values(), strict=True)
    ]
    if is_packed:
        out = compat.flash_attn_varlen_func(*map(tokens, qkv), CU, CU, 20, 20, **factors)
    else:
        out = compat.flash_attn_func(*map(rows, qkv), **factors)
    expected = plain(*true)
    error = rows(out.view(2, 20, 4, 64)) - expected
    # The weights have three bits of mantissa in the 8-bit kernel.
    assert out.dtype == torch.bfloat16 and error.norm() < 2**-4 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [16, 11])
def test_sglangs_call_appends_packed_tokens_rotated_at_their_own_positions(dim):
    (q, k, v), cu = inputs(6, 6, batch=1, dim=dim), offsets([1, 3])  # Two rows are padding.
    caches, table = [randn(4, 16, 2, dim) for _ in "kv"], ints([[2, 0], [3, 1]])
    rotary, positions = Rotary(*angles(), False), ints([[40, 7, 8, 9, 0, 0]])
    expected = [x.clone() for x in caches]
    for cache, new in zip(expected, (rotated(k, rotary, positions), v), strict=True):
        cache[[0, 3, 3, 1], [4, 14, 15, 0]] = tokens(new)[:4]
    out, lse, *_ = compat.flash_attn_with_kvcache(
        q=tokens(q), k_cache=caches[0], v_cache=caches[1], k=tokens(k), v=tokens(v), qv=None,
        page_table=table, cache_seqlens=ints([20, 14]), cu_seqlens_q=cu, cu_seqlens_k_new=cu,
        max_seqlen_q=3, rotary_cos=rotary.cos, rotary_sin=rotary.sin, rotary_interleaved=False,
        rotary_seqlens=ints([40, 7]), causal=True, k_descale=None, v_descale=None, num_splits=1,
        attention_chunk=None, only_qv=False, return_softmax_lse=True, sinks=None, ver=3,
    )  # fmt: skip
    torch.testing.assert_close(caches, expected)
    check(
        lambda *_: untokens(out[:4], lse[:, :4]),
        lambda *x: each(
            *x, Sequences(cu, None, ints([21, 17]), table), mask=bottom_right, return_lse=True
        ),
        (rotated(q, rotary, positions)[:, :, :4], *map(rows, caches)),
    )


@pytest.mark.parametrize("is_one_buffer", [True, False])
def test_qv_meets_the_values_as_in_latent_attention(is_one_buffer):
    def attend(q, cache):
        k, v = rows(cache[..., 32:]), rows(cache[..., :32])
        k, q = k if is_one_buffer else k.clone(), rows(q)
        return rows(compat.flash_attn_with_kvcache(q[..., 32:], k, v, qv=q[..., :32]))

    check(attend, lambda q, k: plain(q, k, k[..., :32]), inputs(1, 30, kv_heads=1, dim=48)[:2])


def test_a_step_with_an_odd_dim_and_left_pads_compiles():
    def step(attend):
        torch.manual_seed(0)
        q, k, v, *caches = map(rows, (*inputs(1, 1, dim=11), *inputs(1, 16, dim=11)[1:]))
        out = attend(
            q, *caches, k, v, cache_seqlens=ints([9, 4]), cache_leftpad=ints([2, 1]), ver=3
        )
        return out, caches

    attend = compat.flash_attn_with_kvcache
    torch.testing.assert_close(
        step(torch.compile(attend, fullgraph=True, backend="aot_eager")), step(attend)
    )


@pytest.mark.parametrize("is_paged", [True, False])
def test_seqused_q_with_a_cache(is_paged):
    q, (k, v, table), lengths = randn(1, 2, 6, 16), paged([16, 5], 16), ints([16, 5])
    caches = (k, v) if is_paged else (k[table.flatten()], v[table.flatten()])
    out = compat.flash_attn_varlen_func(
        tokens(q), *map(rows, caches), offsets([3, 3]), seqused_q=ints([2, 3]), seqused_k=lengths,
        page_table=table if is_paged else None, causal=True,
    )  # fmt: skip
    used = [0, 1, 3, 4, 5]
    check(
        lambda *_: untokens(out[used]),
        lambda *x: each(*x, Sequences(offsets([2, 3]), None, lengths, table), mask=bottom_right),
        (q[:, :, used], k, v),
    )


def test_varlen_without_offsets_is_a_plain_batch():
    qkv = [*map(rows, inputs(9, 30))]
    out = compat.flash_attn_varlen_func(*qkv, None, None)
    assert torch.equal(out, compat.flash_attn_func(*qkv))


@pytest.mark.parametrize("is_packed", [True, False])
def test_left_pads_with_an_8_bit_cache_and_out(is_packed):
    (q, k, v), factors, pads = inputs(2, 2), descales(), ints([3, 0])
    caches = [randn(2, 16, 2, 16).to(E4M3) for _ in "kv"]
    q_rows = tokens(q) if is_packed else rows(q)
    out = torch.empty_like(q_rows)
    result = compat.flash_attn_with_kvcache(
        q_rows, *caches, rows(k), rows(v), cache_seqlens=9, cache_leftpad=pads, out=out,
        cu_seqlens_q=offsets([2, 2]) if is_packed else None, **factors,
    )  # fmt: skip
    true = [
        rows(x).bfloat16()[:, :, :11] * factors[f"{name}_descale"][..., None, None].bfloat16()
        for name, x in zip("kv", caches, strict=True)
    ]
    assert result is out
    torch.testing.assert_close(true[1][:, :, 9:], v, rtol=2**-4, atol=2**-9)
    check(
        lambda *_: rows(out.view(2, 2, 2, 16)),
        lambda *x: plain(*x, mask=lambda b, h, i, j: j >= pads[b]),
        (q, *true),
    )


def test_8_bit_tokens_are_appended_as_they_are_and_8_bit_queries_can_be_rotated():
    (q, k, v), factors = (rows(x).to(E4M3) for x in inputs(1, 1)), descales()
    caches, (cos, sin) = [randn(2, 16, 2, 16).to(E4M3) for _ in "kv"], angles()

    def step(q, **changed):
        options = {"cache_seqlens": 9, "causal": True, **factors, **changed}
        return compat.flash_attn_with_kvcache(q, *caches, k, v, cos, sin, **options)

    widened = step(q.bfloat16(), k_descale=factors["q_descale"] * factors["k_descale"])
    assert torch.equal(step(q), widened) and torch.equal(caches[1][:, 9:10].float(), v.float())
