"""The mask that transformers composes is traced, and means what eager's does."""

import copy
import pickle

import pytest
import torch
from support import DEVICE, inputs, kernels_loaded, needs_gpu, plain
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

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
from transformers import masking_utils  # noqa: E402

from kiln._huggingface import pattern, tables, variants  # noqa: E402

PADDING = {
    "left": lambda i: i >= 5,
    "right": lambda i: i < 11,
    "both sides": lambda i: (i >= 3) & (i < 12),
    "holes": lambda i: i % 3 != 1,
}


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    round_only_attention(monkeypatch)


def models(family, head="AutoModelForCausalLM", **options):
    config = tiny_config(family, **options)
    return [tiny_model(config, implementation, head) for implementation in ("kiln", "eager")]


def random_tokens(batch=2, length=16):
    return torch.randint(8, VOCABULARY, (batch, length), device=DEVICE)


def real_tokens(padding="left", length=16):
    """The first of two sequences has no padding."""
    places = torch.arange(length, device=DEVICE)
    return torch.stack([places >= 0, PADDING[padding](places)])


def flattened(*lengths):
    """What DataCollatorWithFlattening returns, apart from the tokens."""
    offsets = torch.tensor([0, *lengths], device=DEVICE).cumsum(0).int()
    return {
        "position_ids": torch.cat([torch.arange(n, device=DEVICE) for n in lengths])[None],
        **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], offsets),
        **dict.fromkeys(["max_length_q", "max_length_k"], max(lengths)),
    }


def masks(make=masking_utils.create_causal_mask, real=None, length=16, **options):
    """Kiln's mask and eager's."""
    embeddings = torch.empty(2, length, 0, device=DEVICE)
    configs = [transformers.LlamaConfig(attn_implementation=each) for each in ("kiln", "eager")]
    return [make(config, embeddings, real, None, **options) for config in configs]


def attend(*arguments, **options):
    forward = transformers.AttentionInterface()["kiln"]
    return forward(torch.nn.Module(), *arguments, **options)[0].transpose(1, 2)


def attend_densely(q, k, v, bias):
    bias = bias.expand(*q.shape[:3], k.shape[2])
    return plain(q.float(), k.float(), v.float(), score=lambda s, b, h, i, j: s + bias[b, h, i, j])


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by each trace of a step's mask."""
    made, record = [], variants.record
    monkeypatch.setattr(variants, "record", lambda *x: made.append(record(*x)) or made[-1])
    return made


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, kinds, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            held = result.untyped_storage().nbytes() // result.element_size()
            self.elements = max(self.elements, held)
        return result


@pytest.mark.gpu
@pytest.mark.parametrize("padding", PADDING)
def test_a_padded_batch_has_eagers_gradients(padding):
    tokens, real = random_tokens(), real_tokens(padding)

    def gradients(model):
        logits = model(tokens, attention_mask=real).logits[real]
        torch.nn.functional.cross_entropy(logits, tokens[real]).backward()
        return [weight.grad.flatten() for weight in model.parameters()]

    for ours, theirs in zip(*map(gradients, models("gemma2")), strict=True):
        assert_close_by_token(ours, theirs)


def test_a_position_bias_that_layers_share_has_eagers_gradient():
    tokens, real = random_tokens(), real_tokens("right")

    def gradient(model):
        # T5 keeps the softmax's scale in its queries' weights. Without it the scores are so large
        # that rounding q and k to float16 moves this gradient by 1%, with any exact attention.
        for name, weight in model.named_parameters():
            if name.endswith(".q.weight"):
                weight.detach().mul_(model.config.d_kv**-0.5)
        model(tokens, attention_mask=real, labels=tokens).loss.backward()
        biases = [x for name, x in model.named_parameters() if "relative_attention_bias" in name]
        return torch.stack([bias.grad.flatten() for bias in biases])

    # ReLU's slope jumps, so any rounding that takes a unit past 0 would change the gradient.
    options = {"decoder_start_token_id": 0, "feed_forward_proj": "gelu"}
    assert_close_by_token(*map(gradient, models("t5", "AutoModelForSeq2SeqLM", **options)))


@pytest.mark.versions
@pytest.mark.parametrize("case", ["padded", "packed", "offsets", "last logits"])
@torch.no_grad()
def test_nothing_of_length_by_length_is_built(case):
    length = 384
    family = "gemma4_text" if case == "last logits" else "gemma3_text"
    shared = {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
    shared["layer_types"] = ["sliding_attention", "full_attention"] * 2
    model = tiny_model(tiny_config(family, **(shared if case == "last logits" else {})), "kiln")
    options = {
        "padded": {"attention_mask": real_tokens("holes", length)[1:]},
        "packed": {"position_ids": flattened(100, 284)["position_ids"], "use_cache": False},
        "offsets": flattened(100, 284),
        "last logits": {"logits_to_keep": 4},
    }[case]
    with LargestTensor() as largest:
        model(random_tokens(1, length), **options)
    assert length * 64 <= largest.elements < length * length


@torch.no_grad()
def test_each_kind_of_layer_traces_once_a_step(traces):
    kinds = ["sliding_attention", "full_attention"] * 3
    model = tiny_model(tiny_config("gemma2", num_hidden_layers=6, layer_types=kinds), "kiln")
    model(random_tokens(), attention_mask=real_tokens())
    assert len(traces) == 2


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_decoding_compiles_nothing_after_its_first_step(cache, traces):
    # The padding leaves the window, which then fills, while the tokens are generated.
    model = tiny_model(tiny_config("gemma2", sliding_window=9), "kiln")
    loaded = []
    model.register_forward_hook(lambda *_: loaded.append(kernels_loaded()))
    options = {"cache_implementation": cache, "disable_compile": True}
    generated_logits(model, random_tokens(2, 7), 9, attention_mask=real_tokens(length=7), **options)
    assert len(set(loaded[1:])) == 1
    assert len(traces) == 2 * 9


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_generate_with_each_cache(family, cache):
    ours, eager = models(family)
    for length, real in (4, None), (16, real_tokens("left")), (16, real_tokens("holes")):
        tokens = random_tokens(2, length)
        options = {"attention_mask": real, "cache_implementation": cache, "disable_compile": True}
        assert_close_by_token(*(generated_logits(m, tokens, 5, **options) for m in (ours, eager)))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["gemma2", "llama4_text"])
@torch.no_grad()
def test_a_prompt_may_come_in_parts(family, cache):
    tokens, real = random_tokens(), real_tokens()
    model, eager = models(family)
    make = transformers.StaticCache if cache == "static" else transformers.DynamicCache
    kept = make(config=model.config, **({"max_cache_len": 20} if cache == "static" else {}))
    parts = [
        model(tokens[:, start:end], real[:, :end], past_key_values=kept).logits
        for start, end in [(0, 4), (4, 9), (9, 15), (15, 16)]
    ]
    assert_close_by_token(torch.cat(parts, 1)[real], eager(tokens, real).logits[real])


@pytest.mark.versions
@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("family", ["llama", "gemma2", "modernbert"])
@torch.no_grad()
def test_flattened_documents_do_not_see_each_other(family, use_cache):
    model, eager = models(family, "AutoModel")
    tokens, lengths = random_tokens(1, 24), [9, 2, 13]
    alone = torch.cat([eager(each)[0] for each in tokens.split(lengths, 1)], 1)
    options = flattened(*lengths)
    assert_close_by_token(model(tokens, use_cache=use_cache, **options)[0], alone)
    if family != "modernbert" and not use_cache:  # Only there do positions mark documents.
        found = model(tokens, use_cache=False, position_ids=options["position_ids"])
        assert_close_by_token(found[0], alone)


@pytest.mark.parametrize("lengths", [(9, 2), (9, 20), (12, -3, 7)])
def test_offsets_that_do_not_divide_the_row_raise(lengths):
    offsets = torch.tensor([0, *lengths], device=DEVICE).cumsum(0)
    with pytest.raises(kiln.ArgumentError, match="cu_seq_lens_q must rise from 0 to 16"):
        attend(*inputs(16, 16, batch=1), None, cu_seq_lens_q=offsets, cu_seq_lens_k=offsets)


@pytest.mark.versions
@torch.no_grad()
def test_cut_queries_keep_their_places():
    kinds = ["sliding_attention", "full_attention"] * 2
    both = models("gemma4_text", num_hidden_layers=4, num_kv_shared_layers=2, layer_types=kinds)
    tokens = random_tokens()
    assert_close_by_token(both[0](tokens, logits_to_keep=4).logits, both[1](tokens).logits[:, -4:])


@torch.no_grad()
def test_an_images_tokens_see_each_other():
    config = tiny_config("gemma3", mm_tokens_per_image=4)
    config.vision_config.image_size, config.vision_config.patch_size = 32, 8
    tokens, real = random_tokens(), real_tokens()
    tokens[:, 7:11] = config.image_token_id
    given = {"pixel_values": torch.randn(2, 3, 32, 32, device=DEVICE), "attention_mask": real}
    given["token_type_ids"] = (tokens == config.image_token_id).long()
    both = [tiny_model(config, each, "AutoModelForImageTextToText") for each in ("kiln", "eager")]
    assert_close_by_token(*(model(tokens, **given).logits[real] for model in both))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
@pytest.mark.parametrize("heads", [1, 4])
@torch.no_grad()
def test_a_users_own_mask(dtype, heads):
    model, eager = models("llama")
    tokens = random_tokens()
    visible = (torch.rand(2, heads, 16, 16) < 0.5).logical_or(torch.eye(16)).to(DEVICE)
    bias = torch.where(visible, 0, torch.finfo(torch.float32).min)
    ours = model(tokens, attention_mask=visible if dtype == torch.bool else bias)
    assert_close_by_token(ours.logits, eager(tokens, attention_mask=bias).logits)


@pytest.mark.parametrize("expanded", [False, True])
def test_a_table_that_heads_share_is_read_without_the_head(expanded):
    table = torch.randn(2, 1, 16, 16)
    read = tables.reader("mask", table.expand(2, 4, 16, 16) if expanded else table, (2, 4, 16, 16))
    assert read(1, "no head", 5, 7) == table[1, 0, 5, 7]


def test_a_composed_mask_is_asked_only_about_the_first_head():
    qkv = inputs(16, 16, heads=4, kv_heads=2)
    ours, theirs = masks(and_mask_function=lambda b, h, q_idx, kv_idx: kv_idx >= h)
    assert_close_by_token(attend(*qkv, ours), attend_densely(*qkv, theirs))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("padding", ["both sides", "holes"])
def test_only_padding_with_holes_needs_planning_kernels(padding, on_device, tmp_path):
    given = transformers.AttentionMaskInterface()["kiln"](
        batch_size=2,
        q_length=256,
        kv_length=256,
        q_offset=torch.tensor(0, device=DEVICE) if on_device else 0,
        mask_function=masking_utils.sliding_window_causal_mask_function(6),
        attention_mask=real_tokens(padding, 256),
        device=DEVICE,
    )
    kiln.Attention(given.mask.function).export(tmp_path / "kernels", *inputs(256, 256))
    assert (b"attention_classify" in (tmp_path / "kernels").read_bytes()) == (padding == "holes")


def test_a_mask_of_the_wrong_shape_raises():
    with pytest.raises(kiln.ArgumentError, match=r"\[2, 1, 16, 16\] does not broadcast"):
        attend(*inputs(16, 20), masks()[0])


@pytest.mark.versions
def test_a_model_that_reads_the_mask_finds_eagers():
    ours, theirs = masks(real=real_tokens())
    assert isinstance(ours, torch.Tensor)
    for read in [
        lambda mask: mask + 1,
        lambda mask: torch.ones(16, device=DEVICE).add_(mask[1, 0, 7]),
        lambda mask: torch.cat([mask, mask], dim=-1),
        lambda mask: torch.add(theirs[0], other=mask) == 0,
        lambda mask: mask[:, :, 3:9][:, :, -2:].clone(),
        lambda mask: mask[:, :, ::2, :5],
        lambda mask: mask.to(torch.float64).mT,
        lambda mask: mask.to(torch.bool),
        lambda mask: copy.deepcopy(mask) * 1,
        lambda mask: pickle.loads(pickle.dumps(mask)) * 1,
    ]:
        assert torch.equal(read(ours), read(theirs))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_may_write_to_the_mask(mode):
    qkv = inputs(16, 16)
    with mode():
        ours, theirs = masks()
        attend(*qkv, ours)
        for mask in ours, theirs:
            mask[:, :, :4][..., 9] = 0
        assert_close_by_token(attend(*qkv, ours), attend_densely(*qkv, theirs))


def test_a_function_that_cannot_be_traced_is_evaluated():
    def untraceable(b, h, q_idx, kv_idx):
        return torch.special.i0((q_idx - kv_idx).float()) < 5

    qkv = inputs(16, 16)
    with pytest.raises(kiln.TraceError):
        kiln.attention(*qkv, mask=untraceable)
    ours, theirs = masks(and_mask_function=untraceable)
    assert_close_by_token(attend(*qkv, ours), attend_densely(*qkv, theirs))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    tokens, real = random_tokens(), real_tokens("right")

    def gradient(model):
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(tokens, attention_mask=real).logits[real].square().sum().backward()
        return model.get_input_embeddings().weight.grad.flatten()

    no_dropout = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    assert_close_by_token(*map(gradient, models("gpt2", **no_dropout)))


@pytest.mark.parametrize(
    ("family", "case"), [("llama", "padded"), ("gemma2", "offsets"), ("bloom", "padded")]
)
def test_a_model_compiles_to_one_graph(family, case):
    torch.compiler.reset()
    model = tiny_model(tiny_config(family), "kiln")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for length in (16, 20) if family == "llama" else (16,):  # The second makes lengths symbolic.
        tokens, real = random_tokens(2, length), real_tokens(length=length)
        options = {"attention_mask": real, "start_positions": tokens}  # Another head's input.
        if case == "offsets":
            tokens, real, options = tokens[:1], real[:1], flattened(7, length - 7)
        with torch.no_grad():
            both = [each(tokens, use_cache=False, **options).logits for each in (compiled, model)]
        assert_close_by_token(*(logits[real] for logits in both))


def test_a_checkpointed_model_compiles_and_trains():
    torch.compiler.reset()
    tokens, real = random_tokens(), real_tokens("right")
    no_dropout = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    model, eager = models("gpt2", **no_dropout)
    model.train().gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()
    for each in torch.compile(model, fullgraph=True, backend="aot_eager"), eager:
        each(tokens, attention_mask=real, use_cache=False).logits[real].square().sum().backward()
    assert_close_by_token(*(m.get_input_embeddings().weight.grad.flatten() for m in (model, eager)))


@pytest.mark.versions
def test_generate_compiles_one_graph_for_all_its_steps(monkeypatch):
    torch.compiler.reset()
    monkeypatch.delattr(pattern.Pattern, "dense")
    model, eager = models("llama")
    counter = CompileCounterWithBackend("aot_eager")
    model.forward = torch.compile(model.forward, fullgraph=True, backend=counter)
    tokens = random_tokens()
    options = {"attention_mask": real_tokens(), "cache_implementation": "static"}
    both = [generated_logits(m, tokens, 5, disable_compile=True, **options) for m in (model, eager)]
    assert_close_by_token(*both)
    assert counter.frame_count == 2  # The prompt has the other.


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_generate_replays_cuda_graphs(family):
    torch.compiler.reset()
    model, eager = models(family)
    tokens, real = random_tokens(), real_tokens()
    ours = generated_logits(model, tokens, 8, attention_mask=real, cache_implementation="static")
    assert_close_by_token(ours, generated_logits(eager, tokens, 8, attention_mask=real))


@torch.no_grad()
def test_a_model_exports():
    model, eager = models("llama")
    options = {"attention_mask": real_tokens(), "use_cache": False}
    program = torch.export.export(model, (random_tokens(),), options).module()
    tokens, real = random_tokens(), real_tokens("holes")
    options["attention_mask"] = real
    assert_close_by_token(*(each(tokens, **options).logits[real] for each in (program, eager)))
