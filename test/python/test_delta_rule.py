"""The gated delta rule, against its recurrence in float64."""

import itertools
import os
import subprocess
import sys

import pytest
import torch
from support import DEVICE, TEST_ALL, randn
from torch.nn.functional import logsigmoid, normalize, softplus

import kiln
from kiln.linear import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

thorough = pytest.mark.skipif(not TEST_ALL, reason="only under KILN_TEST_ALL")


def recurrence(q, k, v, g, beta, initial_state, offsets=None):
    scale, finals, outs = q.shape[3] ** -0.5, [], []
    offsets = offsets or range(0, q.shape[0] * q.shape[1] + 1, q.shape[1])
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    tokens = list(zip(*(x.flatten(0, 1) for x in (q, k, v, g, beta)), strict=True))
    for state, (first, end) in zip(initial_state, itertools.pairwise(offsets), strict=True):
        for query, key, value, gate, strength in tokens[first:end]:
            state = state * gate.exp()[:, None, None]
            update = strength[:, None] * (value - (key[:, None] @ state)[:, 0])
            state = state + key[:, :, None] * update[:, None]
            outs.append(scale * (query[:, None] @ state)[:, 0])
        finals.append(state)
    return torch.stack(outs).view(v.shape), torch.stack(finals)


def problem(batch, length, *, sequences=None, heads=(1, 1), dims=(64, 64), dtype=torch.bfloat16):
    rows, f32 = (batch, length, heads[0], dims[0]), torch.float32
    return {
        "q": randn(*rows, dtype=dtype),
        "k": normalize(randn(*rows, dtype=f32), dim=-1).to(dtype),
        "v": randn(batch, length, heads[1], dims[1], dtype=dtype),
        "g": logsigmoid(randn(batch, length, heads[1], dtype=f32)) / 16,
        "beta": randn(batch, length, heads[1], dtype=f32).sigmoid(),
        "initial_state": randn(sequences or batch, heads[1], *dims, dtype=f32),
    }


def assert_close(name, actual, exact, dtype, roundings=2):
    """The RMS error is at most that many times the largest error of one rounding."""
    assert actual.shape == exact.shape, name
    assert (actual - exact).norm() <= roundings * torch.finfo(dtype).eps / 2 * exact.norm(), name


def with_gradients(function, given, dtype=None, **options):
    """The results and the gradients by name, for the same incoming gradients at each call."""
    leaves = {name: x.to(dtype).detach().requires_grad_() for name, x in given.items()}
    results, generator = function(**leaves, **options), torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in results]
    results += torch.autograd.grad(results, leaves.values(), seeds)
    return dict(zip(("out", "final", *given), results, strict=True))


def check(given, offsets=None):
    options = {"cu_seqlens": offsets and torch.tensor(offsets), "output_final_state": True}
    exact = with_gradients(recurrence, given, torch.double, offsets=offsets)
    for name, x in with_gradients(chunk_gated_delta_rule, given, **options).items():
        assert_close(name, x, exact[name], given["q"].dtype)


class Rounded(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x.bfloat16().double())


def rounded_chunks(q, k, v, g, beta, initial_state):
    """One head by chunks, with an exact inverse, and with products' operands in bfloat16."""
    state, outs, r = initial_state[0, 0], [], Rounded.apply
    chunks = (x[0, :, 0].split(64) for x in (q, k, v, g, beta))
    for queries, keys, values, gates, strengths in zip(*chunks, strict=True):
        total = gates.cumsum(0)[:, None]
        decay, identity = (total - total.T).exp().tril(), torch.eye(len(total)).to(total)
        t = (identity + (strengths[:, None] * keys @ keys.T * decay).tril(-1)).inverse() * strengths
        u = r(r(t) @ values - r(r(t * total.T.exp()) @ keys) @ r(state))
        outs.append(r((total.exp() * queries @ r(state) + r(queries @ keys.T * decay) @ u) / 8))
        state = total[-1].exp() * state + keys.T @ r((total[-1] - total).exp() * u)
    return torch.cat(outs).view(v.shape), state[None, None]


def test_a_batch_with_grouped_heads_and_padded_dims():
    check(problem(2, 70, heads=(1, 2), dims=(48, 40)))


def test_packed_sequences():
    check(problem(1, 200, sequences=5), offsets=[0, 1, 1, 65, 200, 200])


@pytest.mark.parametrize("most_beta", [1, 1.9])
def test_strongly_correlated_keys(most_beta):
    """These magnify any rounding, so the error is held against that of the plain algorithm."""
    given = problem(1, 130)
    given["k"] = normalize(given["k"][:, :1] + 0.05 * given["k"], dim=-1)
    given["beta"], given["g"] = most_beta - given["beta"] / 20, given["g"] / 100
    exact, rounded = (with_gradients(f, given, torch.double) for f in (recurrence, rounded_chunks))
    for name, x in with_gradients(chunk_gated_delta_rule, given, output_final_state=True).items():
        errors = [
            ((y - exact[name]).norm() / exact[name].norm()).item() for y in (x, rounded[name])
        ]
        assert errors[0] <= 2 * errors[1], name


def test_gates_that_forget_everything_or_write_nothing():
    given = problem(1, 130)
    given["beta"][:, ::7] = 0
    given["g"][:, [5, 20, 64, 100]] = torch.tensor([[-torch.inf], [-1e6], [-30], [-torch.inf]]).to(
        DEVICE
    )
    check(given)


@pytest.mark.parametrize(
    ("dims", "dtype"),
    [
        pytest.param(*case, marks=thorough)
        for case in [((128, 128), torch.half), ((256, 192), torch.bfloat16)]
    ],
)
def test_larger_dims(dims, dtype):
    if dims[0] > 128 and os.environ.get("KILN_TARGET") in ("sm86", "sm100"):
        pytest.skip("the target has too little memory on chip")
    check(problem(1, 130, heads=(2, 2), dims=dims, dtype=dtype))


@pytest.mark.parametrize("dims", [(64, 64), pytest.param((256, 100), marks=thorough)])
def test_one_token_is_exact_in_float32(dims):
    given = problem(3, 1, heads=(1, 2), dims=dims)
    out, final = fused_recurrent_gated_delta_rule(**given, output_final_state=True)
    wanted = recurrence(**{name: x.double() for name, x in given.items()})
    assert_close("out", out, wanted[0], torch.bfloat16, roundings=1)
    assert_close("final", final, wanted[1], torch.float32, roundings=8)


def test_the_options_are_what_they_stand_for():
    q, k, v, g, beta, state = problem(1, 9, dims=(64, 32)).values()
    a_log, bias = randn(2, 1, dtype=torch.float32)
    out, final = chunk_gated_delta_rule(
        q, 3 * k, v, g, beta, 0.25, state.mT, True, True, state_v_first=True,
        use_beta_sigmoid_in_kernel=True, allow_neg_eigval=True,
        use_gate_in_kernel=True, A_log=a_log, dt_bias=bias, chunk_size=32, head_first=False,
    )  # fmt: skip
    q, k, v, g, beta, state = (x.double() for x in (q, 3 * k, v, g, beta, state))
    gates = -a_log.exp() * softplus(g + bias), 2 * beta.sigmoid()
    wanted = recurrence(2 * normalize(q, dim=-1), normalize(k, dim=-1), v, *gates, state)
    assert_close("out", out, wanted[0], torch.bfloat16)
    assert_close("final", final.mT, wanted[1], torch.bfloat16)


@thorough
def test_it_is_one_graph_to_torch_compile():
    given = problem(1, 70, sequences=2)
    options = {"cu_seqlens": torch.tensor([0, 3, 70]), "output_final_state": True}
    eager = with_gradients(chunk_gated_delta_rule, given, **options)
    compiled = torch.compile(chunk_gated_delta_rule, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(with_gradients(compiled, given, **options), eager)


def test_no_tokens_leave_the_state():
    given = problem(2, 0)
    out, final = chunk_gated_delta_rule(**given, output_final_state=True)
    assert out.shape == (2, 0, 1, 64) and torch.equal(final, given["initial_state"])


@pytest.mark.parametrize(
    "offsets", [[1, 5, 9], [0, 5, 8], [0, 500, 9], [0, -5, 9], [0, 5, 2**32 + 9]]
)
def test_wrong_offsets_are_a_fault(offsets):
    with pytest.raises(kiln.ArgumentError, match="cu_seqlens"):
        chunk_gated_delta_rule(**problem(1, 9, sequences=2), cu_seqlens=torch.tensor(offsets))
        kiln.check()


def test_a_wrong_argument_is_named():
    given = problem(2, 9)
    gate = {"use_gate_in_kernel": True, "A_log": randn(1)}
    for change, message in [
        ({"v": given["v"].float()}, "v is torch.float32"),
        ({"g": given["g"][:1]}, r"g must be \[batch, length, value heads\], which is \[2, 9, 1\]"),
        ({"initial_state": given["initial_state"][:1]}, "initial_state must be"),
        ({"cu_seqlens": torch.tensor([0, 9])}, "the batch must be 1"),
        (gate | {"A_log": randn(9, 1)}, r"A_log must be \[value heads\]"),
        (gate | {"dt_bias": randn(9, 1)}, r"dt_bias must be \[value heads\]"),
        ({"q": None}, "must be tensors"),
        ({n: x[:1] for n, x in given.items()} | {"cu_seqlens": [0, 9]}, "1-D tensor"),
        ({"gk": given["k"]}, "does not take 'gk'"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            chunk_gated_delta_rule(**given | change)


@pytest.mark.skipif(DEVICE != "cpu" or "KILN_TARGET" in os.environ, reason="the target is set")
@pytest.mark.parametrize("target", ["sm80", "sm86", "sm100"])
@thorough
def test_the_other_targets(target):
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__
    subprocess.run(command, env=os.environ | {"KILN_TARGET": target}, check=True)
