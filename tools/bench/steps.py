"""Cells of whole steps of transformers' models, with random weights. SDPA is their reference."""

from functools import partial
from importlib import import_module

import torch
from torch import Tensor
from torch.nn import Module

from cell import Cell, Cells, Setup, Side, skewed

VOCABULARY = 8192
LIMIT = 0.03  # Both sides round every layer's results to bfloat16.

Config = dict[str, object]
LLAMA: Config = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
GEMMA: Config = {
    "model_type": "gemma3_text",
    "hidden_size": 3840,
    "intermediate_size": 15360,
    "num_hidden_layers": 3,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "sliding_window": 1024,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
}
BERT: Config = {
    "model_type": "bert",
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 4,
    "num_attention_heads": 12,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
TINY: Config = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 8,
}


def make_model(config: Config, setup: Setup) -> Module:
    transformers = import_module("transformers")
    if setup.is_tiny:
        config = {name: TINY.get(name, value) for name, value in config.items()}
    head = "AutoModelForMaskedLM" if config["model_type"] == "bert" else "AutoModelForCausalLM"
    described = transformers.AutoConfig.for_model(**config, vocab_size=VOCABULARY)
    with torch.device(setup.device):
        return getattr(transformers, head).from_config(described, dtype=torch.bfloat16)


def make_batch(batch: int, length: int, shortest: int, setup: Setup) -> tuple[Tensor, Tensor]:
    """Random tokens, and which of them are real. The padding is on the right."""
    batch, length = setup.size(batch, 2), setup.size(length, 32)
    lengths = torch.linspace(length, setup.size(shortest, 20) or length, batch)
    tokens, real = torch.randint(3, VOCABULARY, (batch, length)), torch.arange(length)
    return tokens.to(setup.device), (real < lengths[:, None]).to(setup.device)


def beside_sdpa(model: Module, logits: Side, row_count: int) -> Cell:
    def run(implementation: str) -> Tensor:
        if model.config._attn_implementation != implementation:
            model.set_attn_implementation(implementation)
        torch.backends.cuda.enable_cudnn_sdp(True)  # Importing vLLM turns it off.
        return logits()

    sides: dict[str, Side] = {name: partial(run, name) for name in ("kiln", "sdpa")}
    rows = torch.arange(row_count, device=model.device)
    return Cell(sides, sides["sdpa"], rows, clock="wall", limit=LIMIT)


def train(
    config: Config, batch: int, length: int, setup: Setup, shortest: int = 0, packed: bool = False
) -> Cell:
    model = make_model(config, setup).train()
    tokens, real = make_batch(batch, length, shortest, setup)
    inputs = {"input_ids": tokens, "labels": tokens.masked_fill(~real, -100)}
    if model.can_generate():
        inputs["use_cache"] = False
    if shortest:
        inputs["attention_mask"] = real
    if packed:
        documents = [torch.arange(setup.size(n, 12)) for n in skewed(60, 1200, 4096, 13)]
        inputs["position_ids"] = torch.cat(documents)[None, : tokens.shape[1]].to(setup.device)
    sample = real.flatten().nonzero()[::16, 0]

    def logits() -> Tensor:
        result = model(**inputs)
        result.loss.backward()
        model.zero_grad()
        return result.logits.detach().flatten(0, 1)[sample]

    return beside_sdpa(model, logits, len(sample))


def generate(setup: Setup) -> Cell:
    model = make_model(LLAMA, setup).eval()
    tokens, real = make_batch(16, 4096, 1024, setup)
    # Random weights leave tokens nearly tied, so both sides are made to choose the same ones.
    only_first = torch.full((VOCABULARY,), -torch.inf, device=setup.device)
    only_first[0] = 0

    def logits() -> Tensor:
        result = model.generate(
            tokens,
            attention_mask=real.flip(1),
            max_new_tokens=setup.size(16, 2),
            logits_processor=[lambda _, scores: scores + only_first],
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.stack(result.logits)

    return beside_sdpa(model, logits, len(tokens))


CELLS: Cells = {
    "steps/llama": partial(train, LLAMA, 1, 8192),
    "steps/llama-padded": partial(train, LLAMA, 2, 8192, shortest=5000),
    "steps/llama-packed": partial(train, LLAMA, 1, 32768, packed=True),
    "steps/gemma-window": partial(train, GEMMA, 1, 8192),
    "steps/bert-padded": partial(train, BERT, 64, 512, shortest=128),
    "steps/llama-generate": generate,
}
