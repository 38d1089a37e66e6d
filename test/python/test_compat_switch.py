"""kiln.compat.replace_sdpa. Without a GPU, the emulator takes the place of one."""

import contextlib
import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_accurate, capture, causal, check, inputs, needs_gpu, plain, randn
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as imported_early
from torch.utils.checkpoint import checkpoint

import kiln
from kiln import compat
from kiln.compat import replace_sdpa
from kiln.compat._switch import operators

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.versions,
    pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype"),
    pytest.mark.filterwarnings("error:(?s).*Overriding a previously registered"),
]


@pytest.fixture(autouse=True)
def on_this_device(monkeypatch):
    monkeypatch.setattr(operators, "DEVICE_TYPES", {DEVICE})


@contextlib.contextmanager
def counting(on_kiln=0, on_pytorch=0):
    before = kiln.stats()
    yield
    counts = [kiln.stats()[name] - before[name] for name in ("sdpa_on_kiln", "sdpa_on_pytorch")]
    assert counts == [on_kiln, on_pytorch]


def runs_kiln(function, *arguments):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    return any(event.name.startswith("kiln::") for event in profile.events())


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_every_way_to_call_goes_to_kiln(mode):
    qkv, mask = inputs(), randn(2, 1, 40, 40) > 0
    expected = compat.scaled_dot_product_attention(*qkv, mask, scale=0.3)
    with replace_sdpa(), mode(), counting(on_kiln=3):
        for attend in (
            F.scaled_dot_product_attention,
            imported_early,
            torch.ops.aten.scaled_dot_product_attention,
        ):
            assert torch.equal(attend(*qkv, attn_mask=mask, scale=0.3), expected)


def test_gradients_reach_a_learned_bias_with_grouped_heads():
    bias = randn(4, 40, 40, grad=True)
    with replace_sdpa(), counting(on_kiln=1):
        check(
            lambda *x: imported_early(*x, bias, enable_gqa=True),
            lambda *x: plain(*x, score=lambda s, b, h, i, j: s + bias[h, i, j]),
            inputs(heads=4, kv_heads=2, grad=True),
            (bias,),
        )


def test_a_causal_bias_goes_to_kiln():
    with replace_sdpa(), counting(on_kiln=1):
        check(
            lambda *x: imported_early(*x, causal_lower_right(9, 30)),
            lambda *x: plain(*x, mask=lambda b, h, i, j: j <= i + 21),
            inputs(9, 30),
        )


def test_a_subclass_that_only_watches_functions_goes_to_kiln():
    class Tagged(torch.Tensor):
        pass

    qkv, mask = inputs(), randn(2, 1, 40, 40) > 0
    with replace_sdpa(), counting(on_kiln=1):
        out = imported_early(*(x.as_subclass(Tagged) for x in (*qkv, mask)))
    assert type(out) is Tagged and torch.equal(out, compat.scaled_dot_product_attention(*qkv, mask))


@pytest.mark.parametrize(
    "call",
    [
        lambda: imported_early(*inputs(dtype=torch.float64)),
        lambda: imported_early(*inputs(4, 4, dim=520, grad=True)),
        lambda: imported_early(*inputs(4, 4, dim=640)),
        lambda: torch.func.grad(lambda *x: imported_early(*x).sum())(*inputs()),
    ],
)
def test_what_kiln_lacks_stays_with_pytorch(call):
    torch.manual_seed(0)
    expected = call()
    torch.manual_seed(0)
    with replace_sdpa(), counting(on_pytorch=1):
        torch.testing.assert_close(call(), expected)


def test_cpu_calls_stay_with_pytorch(monkeypatch):
    monkeypatch.undo()
    qkv = [x.cpu() for x in inputs()]
    expected = imported_early(*qkv)
    with replace_sdpa(), counting(on_pytorch=1):
        assert torch.equal(imported_early(*qkv), expected)


def test_a_wrong_call_gets_pytorchs_error():
    with replace_sdpa(), pytest.raises(RuntimeError) as raised:
        imported_early(*inputs(heads=4, kv_heads=2))
    assert not isinstance(raised.value, kiln.Error)


def test_leaving_undoes_everything():
    def pytorch_as_it_is():
        names = "scaled_dot_product_attention", "_native_multi_head_attention"
        classes = type(causal_lower_right(1, 1)), torch.utils.checkpoint._CheckpointFrame
        return [torch._C._dispatch_dump(f"aten::{n}") for n in names], [
            dict(vars(c)) for c in classes
        ]

    before, qkv = pytorch_as_it_is(), inputs()
    with counting(on_kiln=2):
        with pytest.raises(ZeroDivisionError), replace_sdpa():
            with replace_sdpa():
                imported_early(*qkv)
            with replace_sdpa(False):
                imported_early(*qkv)
            imported_early(*qkv)
            raise ZeroDivisionError
        imported_early(*qkv)
    assert pytorch_as_it_is() == before


def test_a_plain_call_switches_every_thread_until_the_next():
    with counting(on_kiln=1):
        for enabled in (True, False):
            replace_sdpa(enabled)
            thread = threading.Thread(target=imported_early, args=inputs())
            thread.start()
            thread.join()


def test_blocks_may_end_in_any_order():
    first, second = replace_sdpa(), replace_sdpa()
    with counting(on_kiln=1):
        for switch in (first, second):
            switch.__exit__()
            imported_early(*inputs())


def test_autocast_casts_float32_calls():
    qkv = inputs(dtype=torch.float32)
    expected = compat.scaled_dot_product_attention(*(x.bfloat16() for x in qkv))
    with replace_sdpa(), torch.autocast(DEVICE, torch.bfloat16), counting(on_kiln=2):
        assert torch.equal(imported_early(*qkv), expected)
        assert imported_early(*qkv, causal_lower_right(40, 40)).dtype == torch.bfloat16


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize(("forward", "backward"), [(True, True), (True, False), (False, True)])
def test_a_checkpoint_is_recomputed_as_it_was_computed(reentrant, forward, backward):
    def gradient(run):
        torch.manual_seed(0)
        qkv = inputs(grad=True)
        with replace_sdpa(forward):
            out = run(lambda *x: imported_early(*x, dropout_p=0.5), *qkv)
        with replace_sdpa(backward):
            out.sum().backward()
        return qkv[2].grad

    expected = gradient(lambda f, *x: f(*x))
    with counting(on_kiln=2 * forward):
        torch.testing.assert_close(
            gradient(lambda *x: checkpoint(*x, use_reentrant=reentrant)), expected
        )


def check_module(module, run, calls):
    """`run` takes the module and its dtype."""
    module.to(DEVICE, torch.bfloat16)
    exact, rounded = run(copy.deepcopy(module).double(), torch.float64), run(module, torch.bfloat16)
    with replace_sdpa(), counting(on_kiln=calls):
        assert_accurate(run(module, torch.bfloat16), exact, rounded)


PADDING = torch.arange(12, device=DEVICE) >= torch.tensor([[12], [7]], device=DEVICE)
FUTURE = torch.ones(12, 12, dtype=torch.bool, device=DEVICE).triu(1)


@pytest.mark.parametrize("is_fast", [True, False])
@pytest.mark.parametrize(
    "masks", [{}, {"key_padding_mask": PADDING}, {"key_padding_mask": PADDING, "attn_mask": FUTURE}]
)
def test_multi_head_attention(is_fast, masks):
    x = randn(2, 12, 32)

    def run(module, dtype):
        y = x.to(dtype)
        with torch.set_grad_enabled(not is_fast):
            return module(y, y, y, need_weights=False, **masks)[0]

    check_module(nn.MultiheadAttention(32, 2, batch_first=True).train(not is_fast), run, calls=1)


@pytest.mark.parametrize("is_nested", [True, False])
def test_the_fused_encoder(is_nested):
    x, layer = randn(2, 12, 32), nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=is_nested).eval()
    run = torch.no_grad()(lambda module, dtype: module(x.to(dtype), src_key_padding_mask=PADDING))
    check_module(encoder, run, calls=2)


def test_attention_weights_stay_with_pytorch():
    module = nn.MultiheadAttention(32, 2, batch_first=True).to(DEVICE, torch.bfloat16).eval()
    x = randn(2, 12, 32)
    with replace_sdpa(), torch.no_grad(), counting(on_pytorch=1):
        assert module(x, x, x)[1].shape == (2, 12, 12)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_compiled_code_follows_the_switch(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    counter, qkv, mask = CompileCounterWithBackend("inductor"), inputs(), randn(2, 1, 40, 40)
    attend = torch.compile(lambda *x: imported_early(*x, mask), fullgraph=True, backend=counter)
    with replace_sdpa(False), replace_sdpa(True):
        pass  # The first use discards what was compiled before it.
    for enabled in (False, True, False, True):
        with replace_sdpa(enabled), mode():
            assert runs_kiln(attend, *qkv) == enabled
    assert counter.frame_count == 2 and not torch.compiler.config.cache_key_tag


def test_compiled_training_with_a_checkpoint():
    def block(*qkv):
        return checkpoint(lambda *x: imported_early(*x, is_causal=True), *qkv, use_reentrant=False)

    attend = torch.compile(block, fullgraph=True, backend="aot_eager")
    with replace_sdpa():
        check(attend, lambda *x: plain(*x, mask=causal), inputs(grad=True))
        assert runs_kiln(attend, *inputs(grad=True))


def test_a_compiled_causal_bias():
    qkv, bias = inputs(9, 30), causal_lower_right(9, 30)
    attend = torch.compile(lambda *x: imported_early(*x, bias), backend="aot_eager")
    with replace_sdpa():
        check(attend, lambda *x: plain(*x, mask=lambda b, h, i, j: j <= i + 21), qkv)


@needs_gpu
def test_a_cuda_graph_holds_kilns_kernels():
    qkv, mask = inputs(), randn(2, 1, 40, 40) > 0
    with replace_sdpa(), counting(on_kiln=2):
        imported_early(*qkv, mask)
        graph, out = capture(lambda: imported_early(*qkv, mask))
    qkv[0].normal_()
    graph.replay()
    assert torch.equal(out, compat.scaled_dot_product_attention(*qkv, mask))
