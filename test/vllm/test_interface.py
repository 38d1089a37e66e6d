"""Each feature through vLLM's own attention layers, against float64."""

import importlib
import operator
import sys
from unittest import mock

import numpy
import pytest
import torch
import transformers
import vllm
from harness import (
    BLOCK,
    DIM,
    E4M3,
    HEADS,
    LATENT_DIM,
    LONGEST,
    PLAIN_DIM,
    ROTARY_DIM,
    SCALE,
    LatentRunner,
    Runner,
    make_cache,
    make_latent_layer,
    make_layer,
)
from support import TEST_ALL, assert_accurate, kernels_loaded, plain
from vllm.config import AttentionConfig, CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.model_executor.layers.attention import (
    Attention,
    ChunkedLocalAttention,
    CrossAttention,
    EncoderOnlyAttention,
    mla_attention,
)
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.v1.attention.backends import registry
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

import kiln
import kiln_vllm_plugin
from kiln.vllm import _calls
from kiln.vllm._latent import KilnLatentBuilder

# Prompts; then a chunk beside a decode and a draft's check; then only decodes.
STEPS = [22, 5, 2], [1, 25, 3], [1, 1, 1]
# Only a budget above 32 tokens needs the kernels for many rows, which would double the compiling.
SMALL_BUDGET, LARGE_BUDGET = 32, 256
SLOPES = torch.tensor([0.4, 0.2, 0.1, 0.05])
SINKS = torch.nn.Parameter(torch.tensor([2.0, -1.0, 0.5, 4.0]).bfloat16())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Otherwise vLLM imports itself again, in another process, to inspect this class.
    vllm.ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    vllm.plugins.load_general_plugins()
    path = tmp_path_factory.mktemp("model")
    transformers.LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(path)
    return str(path)


@pytest.fixture
def config(folder):
    return VllmConfig(
        model_config=ModelConfig(
            folder, dtype="bfloat16", max_model_len=LONGEST, skip_tokenizer_init=True,
            enforce_eager=True,
        ),
        attention_config=AttentionConfig(backend="CUSTOM"),
        cache_config=CacheConfig(block_size=BLOCK),
        scheduler_config=SchedulerConfig(
            max_model_len=LONGEST, max_num_seqs=4, is_encoder_decoder=False,
            max_num_batched_tokens=LARGE_BUDGET if TEST_ALL else SMALL_BUDGET,
        ),
    )  # fmt: skip


def causal(b, h, q_idx, kv_idx, q_pos):
    return kv_idx <= q_pos


def near(b, h, q_idx, kv_idx, q_pos):
    return (kv_idx - q_pos).abs() < 20


def recent(b, h, q_idx, kv_idx, q_pos):
    return (kv_idx <= q_pos) & (q_pos - kv_idx < 20)


def assert_attends(out, q, k, v, expand=lambda k, v: (k, v), **options):
    """They are one sequence's [tokens, heads, dim], once `k` and `v` have been through `expand`."""

    def reference(dtype):
        tensors = q.to(dtype), *expand(k.to(dtype), v.to(dtype))
        return plain(*(x.transpose(0, 1)[None] for x in tensors), scale=SCALE, **options)

    assert_accurate(out.transpose(0, 1)[None], reference(torch.float64), reference(torch.bfloat16))


def check_step(runner, common, step=None, *, stored=lambda k, v: (k, v), each=None, **options):
    """`stored` gives keys and values as the cache holds them, and `each` a layer's own options."""
    offsets = common.query_start_loc.tolist()
    for index, (q, k, v, out) in enumerate(runner.run(common, step)):
        layer = runner.layers[index]
        for request, rows in zip(runner.requests, map(slice, offsets, offsets[1:-1]), strict=False):
            if layer.kv_sharing_target_layer_name is None:
                request.seen.setdefault(layer.layer_name, []).append(stored(k[rows], v[rows]))
            seen = request.seen[layer.kv_sharing_target_layer_name or layer.layer_name]
            keys, values = map(torch.cat, zip(*seen, strict=True))
            assert_attends(
                out[rows], q[rows], keys, values, **options | (each or {}).get(index, {})
            )
        assert not out[offsets[-1] :].any()


def check_steps(runner, fields=(), **options):
    at_start = kernels_loaded()
    is_large = runner.config.scheduler_config.max_num_batched_tokens == LARGE_BUDGET
    for counts in (*STEPS, [100, 1]) if is_large else STEPS:
        check_step(runner, runner.describe(counts, **dict(fields)), **options)
    kiln.check()
    assert kernels_loaded() == at_start


def test_a_plain_decoder(config):
    config.scheduler_config.max_num_batched_tokens = LARGE_BUDGET
    check_steps(Runner(config, make_layer(config), make_layer(config, 1)), mask=causal)


def test_a_window_a_soft_cap_alibi_and_sinks(config):
    def score(s, b, h, q_idx, kv_idx, q_pos):
        return 2 * (s / 2).tanh() - SLOPES[h] * (q_pos - kv_idx)

    options = {"per_layer_sliding_window": 20, "logits_soft_cap": 2.0, "sinks": SINKS}
    layers = [make_layer(config, i, alibi_slopes=SLOPES.tolist(), **options) for i in range(2)]
    check_steps(Runner(config, *layers), mask=recent, score=score, sinks=SINKS.detach())


def test_every_layout_of_the_cache(config):
    from vllm.v1.kv_cache_interface import KVCacheLayout

    layers = [make_layer(config, index) for index in range(len(KVCacheLayout))]
    runner = Runner(config, *layers)
    for layer, layout in zip(layers, KVCacheLayout, strict=True):
        layer.kv_cache = make_cache(torch.bfloat16, layout.stride_order)
    check_step(runner, runner.describe([20, 1]), mask=causal)


def rounded_to_fp8(*scales):
    return lambda *pair: [(x / s).to(E4M3).float() * s for x, s in zip(pair, scales, strict=True)]


def test_a_shared_fp8_cache_has_the_scales_of_its_writer(config):
    config.cache_config.cache_dtype = "fp8"
    writer = make_layer(config)
    reader = make_layer(config, 1, kv_sharing_target_layer_name=writer.layer_name)
    writer._k_scale = torch.tensor([2**-4, 2**-6])
    writer._v_scale.fill_(2**-5)
    stored = rounded_to_fp8(writer._k_scale[:, None], writer._v_scale)
    check_steps(Runner(config, writer, reader), stored=stored, mask=causal)


def test_an_fp8_cache_of_the_widest_heads(config, monkeypatch):
    monkeypatch.setattr("harness.DIM", 512)
    config.cache_config.cache_dtype = "fp8"
    runner = Runner(config, make_layer(config))
    check_step(runner, runner.describe([20, 1]), stored=rounded_to_fp8(1, 1), mask=causal)


def test_a_drafter_may_look_ahead(config):
    config.attention_config.use_non_causal = True
    check_steps(Runner(config, make_layer(config)), {"causal": False})


def test_an_encoder(config):
    options = {"alibi_slopes": SLOPES.tolist(), "use_alibi_sqrt": True}
    options["per_layer_sliding_window"] = 20
    runner = Runner(config, make_layer(config, kind=EncoderOnlyAttention, **options))
    at_start = kernels_loaded()

    def score(s, b, h, q_idx, kv_idx):
        return s - SLOPES[h] * (q_idx - kv_idx).abs().sqrt()

    for counts in [24, 1, 4], [1, 2]:
        check_step(runner, runner.describe(counts), mask=near, score=score)
        for request in runner.requests:
            request.seen, request.length = {}, 0
    assert kernels_loaded() == at_start


def test_cross_attention(config):
    runner = Runner(config, make_layer(config, kind=CrossAttention))
    lengths = numpy.array([30, 50, 0], dtype=numpy.int32)
    fields = {"encoder_seq_lens": torch.from_numpy(lengths), "encoder_seq_lens_cpu": lengths}
    [(q, k, v, out)] = runner.run(runner.describe([4, 2], **fields), new_keys=80)
    assert_attends(out[:4], q[:4], k[:30], v[:30])
    [(q, _, _, out)] = runner.run(runner.describe([1, 1], **fields), new_keys=0)
    assert_attends(out[1:2], q[1:2], k[30:], v[30:])


def advance_in_place(runner, common, counts):
    later = runner.describe(counts)
    for name in ("query_start_loc", "seq_lens", "slot_mapping"):
        getattr(common, name).copy_(getattr(later, name))


def test_each_pass_plans_once_for_the_lengths_that_it_finds(config):
    runner = Runner(config, *(make_layer(config, index) for index in range(3)))
    common = runner.describe([4, 4, 4])
    step = runner.builder.build_for_cudagraph_capture(common)
    with mock.patch.object(_calls, "StepPlan", side_effect=_calls.StepPlan) as plan:
        check_step(runner, common, step, mask=causal)
        advance_in_place(runner, common, [1, 10, 1])
        check_step(runner, common, step, mask=causal)
    assert plan.call_count == 2

    # A drafter may have another layer for each of its steps.
    del runner.layers[0]
    advance_in_place(runner, common, [6, 3, 3])
    runner.builder.update_draft_decode_metadata(step)
    check_step(runner, common, step, mask=causal)
    kiln.check()


def test_a_made_up_batch_may_be_longer_than_the_model(config):
    runner = Runner(config, make_layer(config))
    common = runner.describe([2])
    common.max_seq_len = common.seq_lens[0] = 4 * LONGEST
    runner.run(common)
    kiln.check()


def test_the_next_step_raises_a_fault(config):
    runner = Runner(config, make_layer(config))
    common = runner.describe([2])
    common.block_table_tensor[0, 0] = 777
    with pytest.raises(kiln.ArgumentError, match="777"):
        runner.run(common)
        runner.builder.build(0, common)


BIAS = torch.linspace(-2, 2, 2 * HEADS * LONGEST).view(2 * HEADS, LONGEST).sin()


def own_mask(b, h, q_idx, kv_idx):
    return (q_idx + kv_idx + b) % 3 != 1


def own_score(s, b, h, q_idx, kv_idx):
    return s * BIAS[h, q_idx] + BIAS[h, kv_idx]


def test_own_functions_see_the_whole_sequence_and_the_models_heads(config, monkeypatch):
    functions = {"mask": f"{__name__}:own_mask", "score": f"{__name__}.own_score"}
    config.additional_config = {"kiln": functions | {"layers": [1]}}
    config.parallel_config.tensor_parallel_size = 2
    monkeypatch.setattr("kiln.vllm._own.get_tensor_model_parallel_rank", lambda: 1)
    own = {
        "mask": lambda b, h, i, j, q_pos: (j <= q_pos) & own_mask(0, h, q_pos, j),
        "score": lambda s, b, h, i, j, q_pos: own_score(s, 0, HEADS + h, q_pos, j),
    }
    runner = Runner(config, make_layer(config), make_layer(config, 1))
    check_steps(runner, mask=causal, each={1: own})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("module:mask", "must be a dict"),
        ({"masks": "module:mask"}, "any of 'mask', 'score' and 'layers'"),
        ({"mask": own_mask}, "a name that workers can import"),
        ({"mask": "no_such_module:mask"}, "No module named 'no_such_module'"),
        ({"mask": f"{__name__}:own_masc"}, "no attribute 'own_masc'"),
        ({"mask": f"{__name__}:own_score"}, r"cannot be called as mask\(b, h, q_idx, kv_idx\)"),
        ({"score": f"{__name__}:own_score", "layers": [32]}, "numbers from 0 to 31"),
        ({"score": f"{__name__}:own_score", "layers": "1"}, "numbers from 0 to 31"),
    ],
)
def test_wrong_functions_are_refused_at_start(config, given, message):
    config.additional_config = {"kiln": given}
    with pytest.raises(kiln.ArgumentError, match=message):
        make_layer(config)


def test_own_functions_are_refused_in_sleep_mode(config):
    config.model_config.enable_sleep_mode = True
    make_layer(config)
    config.additional_config = {"kiln": {"mask": f"{__name__}:own_mask"}}
    with pytest.raises(kiln.ArgumentError, match="enable_sleep_mode"):
        make_layer(config)


def test_own_functions_need_the_tokens_own_numbers(config):
    config.additional_config = {"kiln": {"mask": f"{__name__}:own_mask"}}
    layer = make_layer(config, kind=ChunkedLocalAttention, attention_chunk_size=32)
    with pytest.raises(kiln.ArgumentError, match="renumbers the tokens"):
        Runner(config, layer)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("cache_config", "cache_dtype", "fp8_e5m2", "kv_cache_dtype not supported"),
        ("cache_config", "cache_dtype", "float16", "needs a model in that dtype"),
        ("cache_config", "block_size", 8, "block_size not supported"),
        ("parallel_config", "decode_context_parallel_size", 2, "DCP|decode context parallelism"),
        ("model_config.hf_config", "canvas_length", 256, "diffusion"),
        ("model_config.model_arch_config", "rswa_window", 64, "R-SWA|reference sliding"),
    ],
)
def test_what_kiln_cannot_serve_is_refused_at_start(config, part, field, value, message):
    setattr(operator.attrgetter(part)(config), field, value)
    with pytest.raises((ValueError, kiln.ArgumentError), match=message):
        make_layer(config)


@pytest.mark.parametrize(("dim", "cache"), [(DIM + 4, "auto"), (520, "auto"), (DIM + 8, "fp8")])
def test_a_head_size_is_refused_at_start(config, dim, cache):
    config.cache_config.cache_dtype = cache
    with pytest.raises(ValueError, match=r"head.size"):
        make_layer(
            config, kind=lambda heads, _, *rest, **more: Attention(heads, dim, *rest, **more)
        )


@pytest.fixture
def latent_config(config, monkeypatch):
    """A request with more than four new tokens is a prompt."""
    monkeypatch.setattr(KilnLatentBuilder, "reorder_batch_threshold", 4)
    model = config.model_config.model_arch_config
    model.is_deepseek_mla, model.head_size = True, LATENT_DIM + ROTARY_DIM
    return config


def check_latent_steps(runner, steps=STEPS, each=(), **options):
    def options_of(index, layer):
        def expand(latent, rotated):
            weight = layer.kv_b_proj.weight.detach().to(latent.dtype)
            k, v = (latent @ weight.T).view(-1, HEADS, 2, PLAIN_DIM).unbind(2)
            return torch.cat([k, rotated.expand(-1, HEADS, -1)], 2), v

        return {"mask": causal, "expand": expand} | dict(each).get(index, {})

    at_start, by_layer = (
        kernels_loaded(),
        {i: options_of(i, x) for i, x in enumerate(runner.layers)},
    )
    for counts in steps:
        check_step(runner, runner.describe(counts), each=by_layer, **options)
    kiln.check()
    assert kernels_loaded() == at_start


def test_latent_attention_with_a_context_in_several_chunks(latent_config, monkeypatch):
    size = staticmethod(lambda config: 2 * BLOCK)
    monkeypatch.setattr(KilnLatentBuilder, "determine_chunked_prefill_workspace_size", size)
    runner = LatentRunner(latent_config, *(make_latent_layer(latent_config, i) for i in range(2)))
    check_latent_steps(runner, [[22, 5], [1, 25, 6], [20, 6, 3], [4, 7, 9], [7, 20], [1, 3, 1]])


def test_latent_attention_with_own_functions_and_an_fp8_cache(latent_config):
    functions = {"mask": f"{__name__}:own_mask", "score": f"{__name__}:own_score"}
    latent_config.additional_config = {"kiln": functions}
    latent_config.cache_config.cache_dtype = "fp8"
    layer = make_latent_layer(latent_config)
    layer._k_scale.fill_(2**-4)
    own = {
        "mask": lambda b, h, i, j, q_pos: (j <= q_pos) & own_mask(0, h, q_pos, j),
        "score": lambda s, b, h, i, j, q_pos: own_score(s, 0, h, q_pos, j),
    }
    stored = rounded_to_fp8(2**-4, 2**-4)
    check_latent_steps(LatentRunner(latent_config, layer), each={0: own}, stored=stored)


def test_latent_attention_keeps_a_chosen_prefill_back_end(latent_config, monkeypatch):
    monkeypatch.setattr(mla_attention, "get_mla_prefill_backend", mock.Mock())  # It needs a GPU.
    latent_config.attention_config.mla_prefill_backend = MLAPrefillBackendEnum.FLASH_ATTN
    make_latent_layer(latent_config)
    assert latent_config.attention_config.mla_prefill_backend == MLAPrefillBackendEnum.FLASH_ATTN


@pytest.mark.parametrize(
    ("cache", "options", "message"),
    [
        ("auto", {"use_sparse": True}, "sparse not supported"),
        ("auto", {"sliding_window": 32}, "sliding window not supported"),
        ("fp8_ds_mla", {}, "kv_cache_dtype not supported"),
        ("fp8_e5m2", {}, "kv_cache_dtype not supported"),
    ],
)
def test_latent_attention_that_kiln_cannot_serve(latent_config, cache, options, message):
    latent_config.cache_config.cache_dtype = cache
    with pytest.raises(ValueError, match=message):
        make_latent_layer(latent_config, **options)


def test_the_plugin_loads_no_kiln_and_takes_no_name_from_another(monkeypatch):
    monkeypatch.setitem(sys.modules, "kiln", None)
    monkeypatch.setattr(registry, "_ATTN_OVERRIDES", {})
    plugin, custom = importlib.reload(kiln_vllm_plugin), registry.AttentionBackendEnum.CUSTOM
    plugin.register()
    assert custom.get_path() == "kiln.vllm.ModelBackend"
    registry.register_backend(custom, "another.Backend")
    plugin.register()
    assert custom.get_path() == "another.Backend"


def test_batch_invariance_gives_vllms_prefill_no_latent_request(latent_config, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    runner = LatentRunner(latent_config, make_latent_layer(latent_config))
    assert runner.builder.build(0, runner.describe([22, 5])).num_prefills == 0
