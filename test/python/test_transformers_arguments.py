"""Each argument that reaches the attention function is honoured, harmless or refused."""

import pytest
import torch
from support import DEVICE, TEST_ALL, causal, check, inputs, plain, randn

import kiln

transformers = pytest.importorskip("transformers")

from tiny_models import (  # noqa: E402
    VOCABULARY,
    assert_close_by_token,
    generated_logits,
    round_only_attention,
    tiny_config,
    tiny_model,
)

from kiln._huggingface.selection import Selection  # noqa: E402

pytestmark = pytest.mark.versions


def attend(*qkv, **options):
    forward = transformers.AttentionInterface()["kiln"]
    return forward(torch.nn.Module(), *qkv, None, **options)[0].transpose(1, 2)


@pytest.fixture(scope="module")
def llama():
    model = tiny_model(tiny_config("llama"), "kiln", dtype=torch.float16)
    tokens = torch.randint(VOCABULARY, (2, 16), device=DEVICE)
    return lambda **options: model(tokens, **options).logits


def test_what_eager_ignores_is_ignored(llama):
    transformers.LlavaForConditionalGeneration  # noqa: B018 Its inputs reach its language model.
    one = torch.ones((), device=DEVICE)
    ignored = dict.fromkeys(["num_items_in_batch", "token_type_ids", "image_sizes"], one)
    assert torch.equal(llama(**ignored, output_attentions=False, unheard_of=None), llama())


@pytest.mark.parametrize("name", ["unheard_of", "block_indices", "output_attentions", "head_mask"])
def test_any_other_argument_raises(llama, name):
    with pytest.raises(kiln.ArgumentError, match=f'{name}.*attn_implementation="eager"'):
        llama(**{name: True})


def test_what_a_layer_itself_passes_raises_though_a_model_takes_that_name(llama):
    class Layer(torch.nn.Module):
        def forward(self, *qkv):
            return transformers.AttentionInterface()["kiln"](self, *qkv, None, inputs_embeds=1)

    attend(*inputs(), inputs_embeds=1)
    with pytest.raises(kiln.ArgumentError, match="Layer was given 'inputs_embeds'"):
        Layer()(*inputs())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_causal_layer_that_is_given_no_mask_is_causal(compiled):
    layer = tiny_model(tiny_config("llama"), "kiln").model.layers[0].self_attn
    forward = transformers.AttentionInterface()["kiln"]

    def unmasked(*qkv):
        return forward(layer, *qkv, None)[0].transpose(1, 2)

    ours = torch.compile(unmasked, fullgraph=True, backend="aot_eager") if compiled else unmasked
    check(ours, lambda *qkv: plain(*qkv, mask=causal), inputs(16, 16))


@pytest.fixture(params=["masked", "listed"])
def listing(request, monkeypatch):
    """Inputs this small would rarely be listed."""
    monkeypatch.setattr(Selection, "is_worth_listing", lambda *_: request.param == "listed")


@pytest.mark.parametrize("heads", [(), (2,)])
def test_indices_select_keys(heads, listing):
    indices = torch.randint(-1, 18, (2, *heads, 16, 5), device=DEVICE)
    indices[..., 0] = 3
    chosen = (indices[..., None] == torch.arange(16, device=DEVICE)).any(-2).view(2, -1, 16, 16)
    chosen = chosen.repeat_interleave(4 // chosen.shape[1], dim=1)
    check(
        lambda *qkv: attend(*qkv, indices=indices),
        lambda *qkv: plain(*qkv, mask=lambda b, h, i, j: chosen[b, h, i, j]),
        inputs(16, 16, heads=4, kv_heads=2),
    )


def test_each_query_may_have_its_own_sink():
    sinks = randn(2, 2, 16, 1, dtype=torch.float32, grad=True)

    def reference(q, k, v):
        logits = torch.cat([q @ k.mT / 4, sinks.to(q.dtype)], dim=-1)
        return logits.softmax(-1)[..., :-1] @ v

    check(lambda *qkv: attend(*qkv, sinks=sinks), reference, inputs(16, 16, grad=True), [sinks])


@pytest.mark.parametrize(
    ("queries", "keys", "group", "is_listed"),
    [(1, 4096, 1, True), (4096, 4096, 1, False), (4096, 65536, 16, True), (1, 1024, 16, False)],
)
def test_keys_are_listed_where_that_reads_fewer(queries, keys, group, is_listed):
    q, k = (torch.empty(1, *n, 16, device="meta").half() for n in ((group, queries), (1, keys)))
    selection = Selection(torch.empty(1, 1, queries, 2048, device="meta"), 1)
    assert selection.is_worth_listing(q, k) == is_listed


@pytest.mark.parametrize("family", ["minimax_m3_vl_text", *["deepseek_v32"] * TEST_ALL])
def test_a_family_that_selects_keys_or_blocks_is_right(family, listing, monkeypatch):
    round_only_attention(monkeypatch)
    # A later indexer may choose by what padded tokens hold, which differs from eager's.
    kinds = {"layer_types": ["minimax_m3_sparse", "full_attention"], "index_n_heads": 2}
    config = tiny_config(family, **kinds if "minimax" in family else {})
    eager, model = tiny_model(config, "eager"), tiny_model(config, "sdpa")
    model.set_attn_implementation("kiln")
    tokens = torch.randint(8, VOCABULARY, (2, 14), device=DEVICE)
    real = torch.arange(14, device=DEVICE) >= tokens.new_tensor([[0], [3]])
    for cache in (None, "static")[: 1 + TEST_ALL]:
        options = {"attention_mask": real.long(), "cache_implementation": cache}
        ours, theirs = (generated_logits(each, tokens, 2, **options) for each in (model, eager))
        assert_close_by_token(ours, theirs)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_continuous_batching_is_right_or_refused_by_transformers(family, monkeypatch):
    model = tiny_model(tiny_config(family), "kiln", dtype=torch.float16)
    prompts = [torch.randint(8, VOCABULARY, (n,)).tolist() for n in (3, 14, 9)]
    generation = transformers.GenerationConfig(max_new_tokens=5, do_sample=False, eos_token_id=-1)
    sizes = {"num_blocks": 32, "max_batch_tokens": 8}
    batching = transformers.ContinuousBatchingConfig(**sizes)
    if hasattr(batching, "auto_switch_to_flash"):  # These versions take only their own names.
        batching.auto_switch_to_flash = False
        with pytest.raises(ValueError, match="kiln is not supported for continuous batching"):
            model.generate_batch(prompts, generation, batching)
        return

    # Without psutil, transformers finds no memory on a CPU.
    sizing = transformers.generation.continuous_batching.cache.PagedAttentionMemoryHandler
    monkeypatch.setattr(sizing, "get_available_memory", lambda _: 2**30)
    model.set_attn_implementation("paged|kiln")  # Or it would prefer any FlashAttention it finds.
    results = model.generate_batch(prompts, generation, batching, progress_bar=False)
    eager = tiny_model(tiny_config(family), "eager")
    assert len(results) == len(prompts)
    for result in results.values():
        tokens = torch.tensor([result.prompt_ids + result.generated_tokens], device=DEVICE)
        logits = eager(tokens).logits[0, -6:-1]
        chosen = logits.gather(1, tokens[0, -5:, None])[:, 0]
        assert len(result.generated_tokens) == 5
        assert (logits.amax(1) - chosen).max() < 0.02  # Rounding may break a tie.
