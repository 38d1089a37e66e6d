"""Each of transformers' families, shrunk, gives eager's results or is refused as it is built.

KILN_TEST_ALL=1 tries every text family, and KILN_TEST_SHARD=3/16 the fourth sixteenth of them.
"""

import os
import re

import pytest
import torch
from support import DEVICE, TEST_ALL
from torch.overrides import TorchFunctionMode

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
from transformers.models.auto import modeling_auto  # noqa: E402

LENGTH = 16
# A family that is in several of these takes the head of the last.
HEADS = {
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModel": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES
    | {name: None for name in modeling_auto.MODEL_MAPPING_NAMES if "_text" in name},
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
HEAD_OF = {family: head for head, families in HEADS.items() for family in families}
SAMPLE = [
    *("llama", "gpt2", "bert", "modernbert", "t5", "bart", "gemma2", "gemma3_text", "gpt_oss"),
    *("llama4_text", "deepseek_v3", "deepseek_v32", "deepseek_v4", "doge", "jamba", "gemma4_text"),
    *("bloom", "mpnet", "nllb-moe", "pegasus_x", "splinter", "deberta-v2", "gpt_neo"),
]
# Each of these picks a class by the implementation's name, in some version of transformers.
MAY_BE_REFUSED = {"deepseek_ocr2", "deepseek_vl_hybrid", "falcon", "git", "gpt_neo", "gptj"}
MAY_BE_REFUSED |= {"unlimited_ocr"}


def families():
    chosen = sorted(HEAD_OF) if TEST_ALL else SAMPLE
    shard, count = map(int, os.environ.get("KILN_TEST_SHARD", "0/1").split("/"))
    return chosen[shard::count]


@pytest.fixture(autouse=True)
def in_float32_without_gradients(monkeypatch):
    round_only_attention(monkeypatch)
    with torch.no_grad():
        yield


def text_cases(model):
    """Functions from a model to its results at the real tokens, by name."""
    tokens = torch.randint(8, VOCABULARY, (2, LENGTH), generator=torch.Generator().manual_seed(0))
    tokens = tokens.to(DEVICE)
    other_future = torch.cat([tokens[:, :10], tokens[:, 10:].flip(0)], 1)
    right = torch.arange(LENGTH, device=DEVICE) < tokens.new_tensor([[LENGTH], [11]])

    def run(model, ids, real=None):
        if real is None and model.config.model_type == "moshi":
            real = torch.ones_like(right)  # Without a mask, its eager attention sees the future.
            return model(input_ids=ids, attention_mask=real.long())[0]
        inputs = {"input_ids": ids} | ({} if real is None else {"attention_mask": real.long()})
        if model.config.is_encoder_decoder:
            inputs |= {"input_ids": tokens, "decoder_input_ids": ids}
        if real is not None and hasattr(model.config, "canvas_length"):  # It has a second mask.
            inputs["decoder_attention_mask"] = torch.cat([real, torch.ones_like(real)], 1)
        torch.manual_seed(0)  # Some families hash or route at random.
        out = model(**inputs)[0]
        return out if real is None or out.shape[:2] != real.shape else out[real]

    def generate(model):
        torch.manual_seed(0)
        return generated_logits(model, tokens, 2, attention_mask=right.flip(1).long(), num_beams=1)

    return {
        "plain": lambda model: run(model, tokens),
        "another future": lambda model: run(model, other_future),
        "padded on the right": lambda model: run(model, tokens, right),
        "padded on the left": lambda model: run(model, tokens, right.flip(1)),
    } | ({"generate": generate} if model.can_generate() else {})


class SameChoices(TorchFunctionMode):
    """Makes a second run choose the keys and experts of the first, whatever was nearly tied."""

    def __init__(self, earlier=None):
        super().__init__()
        self.choices, self.earlier = [], earlier and iter(earlier.choices)

    def __torch_function__(self, func, kinds, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk):
            if self.earlier:
                dim = (kwargs or {}).get("dim", args[2] if len(args) > 2 else -1)
                indices = next(self.earlier)
                return type(result)((args[0].gather(dim, indices), indices))
            self.choices.append(result.indices.clone())
        return result


def if_it_works(case, model):
    try:
        result = case(model)
        return result if result.isfinite().all() else None
    except Exception:
        return None


@pytest.mark.versions
@pytest.mark.parametrize("family", families())
def test_a_text_family_is_right_or_refused(family):
    head = HEAD_OF[family]
    try:
        config = tiny_config(family)
        eager = tiny_model(config, "eager", head)
        cases = text_cases(eager)
        assert cases["plain"](eager).isfinite().all()
    except Exception as error:
        if family in SAMPLE:
            raise
        pytest.skip(f"{family} cannot be shrunk: {error!r}"[:200])

    try:
        model = tiny_model(config, "kiln", head)
    except kiln.ArgumentError as error:
        assert family in MAY_BE_REFUSED
        instead = re.search(r'; use attn_implementation="(\w+)"', str(error))[1]
        cases["plain"](tiny_model(config, instead, head))
        return

    expected, actual = {}, {}
    for name, case in cases.items():
        with SameChoices() as choices:
            expected[name] = if_it_works(case, eager)
        if expected[name] is not None:
            print(name)  # A failure then shows its case.
            with SameChoices(choices):
                actual[name] = case(model)
            assert_close_by_token(actual[name], expected[name])

    def past_moves(results):
        return (results["plain"] - results["another future"])[:, :10].abs().max() > 1e-4

    assert past_moves(actual) == past_moves(expected)
    if if_it_works(cases["padded on the right"], eager.half()) is not None:
        assert cases["padded on the right"](model.half()).isfinite().all()


IMAGES = {"image_size": 32, "patch_size": 8}
OTHER_FAMILIES = {
    "vit": (IMAGES, "pixel_values", (2, 3, 32, 32)),
    "dinov2": (IMAGES, "pixel_values", (2, 3, 32, 32)),
    "clip_vision_model": (IMAGES, "pixel_values", (2, 3, 32, 32)),
    "siglip_vision_model": (IMAGES, "pixel_values", (2, 3, 32, 32)),
    "beit": (IMAGES | {"use_relative_position_bias": True}, "pixel_values", (2, 3, 32, 32)),
    "wav2vec2": ({"conv_dim": [16] * 7}, "input_values", (2, 6400)),
    "hubert": ({"conv_dim": [16] * 7}, "input_values", (2, 6400)),
    "wavlm": ({"conv_dim": [16] * 7}, "input_values", (2, 6400)),
    "whisper": ({"max_source_positions": 16}, "input_features", (2, 80, 32)),
    "speech_to_text": ({"conv_channels": 16}, "input_features", (2, 64, 80)),
}


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_a_vision_or_audio_family_is_right(family):
    options, name, shape = OTHER_FAMILIES[family]
    config = tiny_config(family, **options)
    eager, model = (tiny_model(config, each, "AutoModel") for each in ("eager", "kiln"))
    inputs = {name: torch.randn(shape, device=DEVICE)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.randint(8, VOCABULARY, (2, LENGTH), device=DEVICE)
    assert_close_by_token(model(**inputs)[0], eager(**inputs)[0])
    if name != "pixel_values":
        inputs["attention_mask"] = torch.ones(shape[:2], dtype=torch.long, device=DEVICE)
        inputs["attention_mask"][1, shape[1] // 2 :] = 0
        assert_close_by_token(model(**inputs)[0], eager(**inputs)[0])


@pytest.mark.versions
@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_a_family_with_images_and_text_is_right(family):
    config = tiny_config(family)
    config.vision_config.image_size, config.vision_config.patch_size = 32, 8
    config.image_token_id = 7
    tokens = torch.randint(8, VOCABULARY, (2, 24), device=DEVICE)
    real = torch.arange(24, device=DEVICE) >= tokens.new_tensor([[0], [2]])
    inputs = {"attention_mask": real.long(), "pixel_values": torch.randn(2, 3, 32, 32).to(DEVICE)}
    tokens[:, 3 : 19 if family == "llava" else 7] = 7
    if family == "qwen2_vl":  # Its images come as one row of patches, and four make a token.
        inputs["pixel_values"] = torch.randn(32, 3 * 2 * 8 * 8, device=DEVICE)
        inputs["image_grid_thw"] = tokens.new_tensor([[1, 4, 4]] * 2)
        inputs["mm_token_type_ids"] = (tokens == 7).int()
    both = [tiny_model(config, each, "AutoModelForImageTextToText") for each in ("kiln", "eager")]
    assert_close_by_token(*(generated_logits(model, tokens, **inputs) for model in both))


def test_a_family_with_only_eager_attention_may_have_wrong_causal_flags():
    config = tiny_config("bridgetower")  # Its layers that join text and image set the flag wrongly.
    config.vision_config.image_size, config.vision_config.patch_size = 32, 8
    inputs = {"input_ids": torch.randint(8, VOCABULARY, (2, LENGTH), device=DEVICE)}
    inputs["pixel_values"] = torch.randn(2, 3, 32, 32, device=DEVICE)
    both = [tiny_model(config, each, "AutoModel") for each in ("kiln", "eager")]
    assert_close_by_token(*(model(**inputs)[0] for model in both))
