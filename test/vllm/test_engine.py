"""A whole vLLM 0.26 on the emulator, against transformers."""

import functools

import pytest
import torch
import transformers
import vllm
import vllm_attention as example
from support import kernels_loaded
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.models.deepseek_v2 import DeepseekV3ForCausalLM
from vllm.model_executor.models.gemma2 import Gemma2ForCausalLM
from vllm.platforms.interface import DeviceCapability
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.gpu_model_runner import GPUModelRunner

import kiln
from kiln.vllm._latent import KilnLatentBuilder
from kiln.vllm._steps import KilnBuilder

NEW_TOKENS, DRAFTS = 6, 2
OWN_LAYERS = [1, 3]
ERROR = 0.1  # Of a log-probability, since vLLM rounds every layer's results to bfloat16.


class Drafter:
    """Its first draft is the reference's choice, and its second is nearly always wrong."""

    reference = None

    def __init__(self, config):
        pass

    def load_model(self, model):
        pass

    def propose(self, sampled, lengths, tokens, **_):
        def drafts(row):
            logits = self.reference(torch.tensor(tokens[row : row + 1, : lengths[row]])).logits
            return [int(logits[0, -1].argmax()), 3]

        return [drafts(row) if new else [] for row, new in enumerate(sampled)]


def make_model(folder):
    """Its layers take turns at a window, and all cap their scores."""
    config = transformers.Gemma2Config(
        vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=4,
        num_attention_heads=4, num_key_value_heads=1, head_dim=32, query_pre_attn_scalar=16,
        sliding_window=24, attn_logit_softcapping=4.0, max_position_embeddings=160,
        initializer_range=0.2,
    )  # fmt: skip
    model = transformers.Gemma2ForCausalLM(config).requires_grad_(False)
    # Otherwise a token's own embedding, which is also its logit's weight, would choose it again.
    model.model.embed_tokens.weight /= 4
    model.model.norm.weight += 3
    model.bfloat16().save_pretrained(folder)
    model = transformers.Gemma2ForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    for index in OWN_LAYERS:
        attention = model.model.layers[index].self_attn
        attention.register_forward_pre_hook(add_example, with_kwargs=True)
    return model


def add_example(attention, arguments, keywords):
    """The example's score function only adds, so transformers can take it as a mask."""
    given = keywords["attention_mask"]
    h, q_idx, kv_idx = torch.meshgrid(*map(torch.arange, (4, *given.shape[2:])), indexing="ij")
    bias = example.score(given, 0, h, q_idx, kv_idx)
    keywords["attention_mask"] = bias.masked_fill(~example.mask(0, h, q_idx, kv_idx), -torch.inf)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts an engine on the model in `tmp_path`."""
    # A store in a file listens on no port.
    store = f"file://{tmp_path}/store", 0, 0
    monkeypatch.setattr(UniProcExecutor, "_distributed_args", lambda self: store)
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "0")  # The other needs Triton.
    monkeypatch.setattr(GPUModelRunner, "_dummy_sampler_run", lambda *_: None)  # It needs C++.
    # Otherwise vLLM imports itself again, in another process, to inspect these classes.
    for kind in DeepseekV3ForCausalLM, Gemma2ForCausalLM:
        vllm.ModelRegistry.register_model(kind.__name__, kind)
    return functools.partial(
        vllm.LLM,
        str(tmp_path),
        attention_backend="CUSTOM",
        enable_prefix_caching=True,
        block_size=16,
        dtype="bfloat16",
        skip_tokenizer_init=True,
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
    )


def watch_steps(builder, monkeypatch):
    """Each step's new tokens, by request."""
    steps, build = [], builder.build

    def watched_build(self, common_prefix_len, common_attn_metadata):
        steps.append(common_attn_metadata.query_start_loc.diff().tolist())
        return build(self, common_prefix_len, common_attn_metadata)

    monkeypatch.setattr(builder, "build", watched_build)
    return steps


def tokens(count):
    return torch.randint(3, 256, (count,)).tolist()


def check_generation(engine, model, prompts):
    at_start = kernels_loaded()
    greedy = vllm.SamplingParams(
        temperature=0, max_tokens=NEW_TOKENS, logprobs=1, ignore_eos=True, detokenize=False
    )
    results = engine.generate([{"prompt_token_ids": p} for p in prompts], greedy, use_tqdm=False)
    kiln.check()
    assert kernels_loaded() == at_start

    compared = 0
    for prompt, result in zip(prompts, results, strict=True):
        chosen, reported = list(result.outputs[0].token_ids), result.outputs[0].logprobs
        with torch.no_grad():
            logits = model(torch.tensor([prompt + chosen])).logits[0, len(prompt) - 1 : -1]
        for token, logprobs, expected in zip(chosen, reported, logits.log_softmax(1), strict=True):
            assert abs(logprobs[token].logprob - expected[token]) < ERROR
            (best, second), (best_token, _) = expected.topk(2)
            if best - second > 2 * ERROR:
                assert token == best_token
                compared += 1
    assert compared >= NEW_TOKENS * len(prompts) // 2
    return results


def test_an_engine_generates_what_transformers_does(start, tmp_path, monkeypatch):
    model, steps = make_model(tmp_path), watch_steps(KilnBuilder, monkeypatch)
    monkeypatch.setattr(Drafter, "reference", model)
    engine = start(
        additional_config={"kiln": example.CONFIG["kiln"] | {"layers": OWN_LAYERS}},
        speculative_config={"model": f"{__name__}.Drafter", "num_speculative_tokens": DRAFTS},
        max_num_batched_tokens=80,
        max_num_seqs=3,
        kv_cache_memory_bytes=1 << 20,
    )
    shared = tokens(40)
    prompts = [tokens(5), tokens(17), shared + tokens(80), shared + tokens(9)]
    results = check_generation(engine, model, prompts)
    assert [1 + DRAFTS, 1 + DRAFTS, 62] in steps, "drafts are checked beside a prompt's last chunk"
    assert results[3].num_cached_tokens == 32


def make_latent_model(folder):
    """Its heads have DeepSeek's dims, and it has no layer of experts."""
    config = transformers.DeepseekV3Config(
        vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2,
        first_k_dense_replace=2, num_attention_heads=4, num_key_value_heads=4, q_lora_rank=64,
        max_position_embeddings=512, initializer_range=0.1,
    )  # fmt: skip
    model = transformers.DeepseekV3ForCausalLM(config).requires_grad_(False)
    model.model.norm.weight += 1
    model.bfloat16().save_pretrained(folder)
    return transformers.DeepseekV3ForCausalLM.from_pretrained(folder, dtype=torch.float32)


def merge(output, prefix_output, prefix_lse, suffix_output, suffix_lse, **options):
    share = (prefix_lse - suffix_lse).sigmoid().T[..., None]
    if (count := options["prefill_tokens_with_context"]) is not None:
        share[count:] = 0
    output.copy_(share * prefix_output + (1 - share) * suffix_output)


@pytest.fixture
def latent_prefill(monkeypatch):
    """vLLM's prefill needs a GPU's capability, Triton and pinned memory."""

    def unpinned(make):
        return lambda *shape, pin_memory=False, **options: make(*shape, **options)

    capability = DeviceCapability(9, 0)
    monkeypatch.setattr(
        vllm.platforms.current_platform, "get_device_capability", lambda: capability
    )
    monkeypatch.setattr(mla_attention, "merge_attn_states", merge)
    monkeypatch.setattr(mla_attention, "mask_empty_context", lambda *_: None)
    monkeypatch.setattr(torch, "empty", unpinned(torch.empty))
    monkeypatch.setattr(torch, "zeros", unpinned(torch.zeros))


@pytest.mark.usefixtures("latent_prefill")
def test_an_engine_with_latent_attention(start, tmp_path, monkeypatch):
    model, steps = make_latent_model(tmp_path), watch_steps(KilnLatentBuilder, monkeypatch)
    # Nor does the other runner put the prompts that have a context first.
    monkeypatch.setattr(GPUModelRunner, "_may_reorder_batch", lambda *_: None)
    engine = start(max_num_batched_tokens=320, max_num_seqs=4, kv_cache_memory_bytes=1 << 22)
    shared = tokens(144)
    prompts = [tokens(5), shared + tokens(310), tokens(135), shared + tokens(50)]
    results = check_generation(engine, model, prompts)
    assert [1, 139, 135, 45] in steps, "a decode, a chunk, a whole prompt and a cached prefix"
    assert [1, 1, 1, 5] in steps, "a short chunk reads the cache in place"
    assert results[3].num_cached_tokens == len(shared)
