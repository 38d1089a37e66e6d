"""attn_implementation="kiln", beside "sdpa"."""

import copy
import subprocess
import sys

import pytest
import torch
from support import DEVICE

import kiln

transformers = pytest.importorskip("transformers")

SMALL = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def random_model(config, implementation):
    torch.manual_seed(0)
    make = transformers.AutoModelForCausalLM.from_config
    return make(copy.deepcopy(config), attn_implementation=implementation).to(DEVICE)


def assert_errs_at_most_twice_as_much(ours, theirs, exact):
    assert (ours - exact).abs().max() <= 2 * (theirs - exact).abs().max()
    assert (ours - exact).abs().mean() <= 2 * (theirs - exact).abs().mean()


@pytest.mark.gpu
def test_a_small_llama_trains_along_sdpas_loss_curve():
    batch, length = (4, 192) if DEVICE == "cuda" else (1, 32)
    # At the higher rate one short sequence trains chaotically: eager and SDPA part ways too.
    rate, fall, tolerance = (3e-3, 0.5, 0.02) if DEVICE == "cuda" else (1e-3, 0.75, 0.004)

    def losses(implementation):
        model = random_model(transformers.LlamaConfig(**SMALL), implementation)
        optimizer, curve = torch.optim.AdamW(model.parameters(), lr=rate), []
        for _ in range(50):
            # The step between tokens differs by sequence, so only attention can find it.
            start, step = torch.randint(64, (batch, 1)), torch.randint(1, 3, (batch, 1))
            tokens = ((start + step * torch.arange(length)) % 64).to(DEVICE)
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            curve.append(loss.detach())
        return torch.stack(curve)

    before = sum(kiln.stats().values())
    ours, theirs = losses("kiln"), losses("sdpa")
    assert sum(kiln.stats().values()) - before >= 50 * 2 * 2
    assert ours[-1] < fall * ours[0]
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


@torch.no_grad()
def test_a_float32_model_has_float32s_accuracy():
    config = transformers.LlamaConfig(**SMALL, initializer_range=0.2)
    tokens = torch.randint(64, (2, 20), device=DEVICE)
    ours, theirs = (random_model(config, name)(tokens).logits for name in ("kiln", "sdpa"))
    exact = random_model(config, "sdpa").double()(tokens).logits
    assert_errs_at_most_twice_as_much(ours, theirs, exact)


@pytest.mark.parametrize("family", ["Gemma2", "GptOss"])
def test_windows_soft_caps_and_sinks(family):
    special = {"attn_logit_softcapping": 0.5} if family == "Gemma2" else {"num_local_experts": 4}
    config = getattr(transformers, f"{family}Config")(
        **SMALL, **special, head_dim=16, sliding_window=5, initializer_range=0.2
    )
    tokens = torch.randint(64, (2, 20), device=DEVICE)

    @torch.no_grad()
    def logits(implementation, dtype):
        return random_model(config, implementation).to(dtype).eval()(tokens).logits.float()

    assert_errs_at_most_twice_as_much(
        logits("kiln", torch.bfloat16),
        logits("eager", torch.bfloat16),
        logits("eager", torch.float32),
    )


@pytest.fixture(scope="module")
def distilgpt2():
    """The tokens of a batch padded on the left, and a function that loads the model."""
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["January, February, March, April, May, June,", "1, 2, 3, 4, 5, 6, 7, 8,"]

    def load(implementation, dtype=torch.bfloat16):
        make = transformers.AutoModelForCausalLM.from_pretrained
        return make(name, attn_implementation=implementation, dtype=dtype).to(DEVICE)

    return tokenizer(prompts, padding=True, return_tensors="pt").to(DEVICE), load


@torch.no_grad()
def test_distilgpt2_errs_at_most_twice_as_much_as_with_sdpa(distilgpt2):
    batch, load = distilgpt2
    models = load("kiln"), load("sdpa"), load("sdpa", torch.float32)
    real = batch.attention_mask.bool()
    assert_errs_at_most_twice_as_much(*(model(**batch).logits[real].float() for model in models))
    assert_errs_at_most_twice_as_much(*(m(batch.input_ids[:1]).logits.float() for m in models))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_distilgpt2_generates_from_a_padded_batch(distilgpt2, cache):
    batch, load = distilgpt2
    options = {"max_new_tokens": 3, "cache_implementation": cache, "disable_compile": True}
    exact = load("sdpa", torch.float32).generate(
        **batch, **options, output_logits=True, return_dict_in_generate=True
    )
    # Any attention in bf16 moves these logits by up to 1, which must not decide a token.
    best, second = torch.stack(exact.logits).topk(2).values.unbind(-1)
    assert (best - second).min() > 2
    assert not batch.attention_mask.all()
    assert torch.equal(load("kiln").generate(**batch, **options), exact.sequences)


def test_the_weights_are_refused():
    model = random_model(transformers.LlamaConfig(**SMALL), "kiln").bfloat16()
    with pytest.raises(kiln.ArgumentError, match="output_attentions"):
        model(torch.zeros(1, 4, dtype=torch.long, device=DEVICE), output_attentions=True)


def test_kiln_may_be_imported_after_transformers():
    program = "from transformers import AttentionInterface as A; import kiln; assert 'kiln' in A()"
    subprocess.run([sys.executable, "-c", program], check=True)
