"""Serves a model in vLLM with a mask and a score function of your own.

usage: vllm_attention.py MODEL PROMPT
"""

import sys

import torch
from torch import Tensor

FIRST_TOKENS, WINDOW = 4, 32
FADING = 0.1


def mask(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    """A token sees the first few and the latest, as in StreamingLLM. Kiln reads no others."""
    return (kv_idx < FIRST_TOKENS) | (q_idx - kv_idx < WINDOW)


def score(s: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    """Distant tokens fade, and the more so for each later head."""
    return s - FADING * (h + 1) * torch.log1p((q_idx - kv_idx).abs())


# Each of vLLM's workers imports the functions by these names.
CONFIG = {"kiln": {"mask": "vllm_attention:mask", "score": "vllm_attention:score"}}

if __name__ == "__main__":
    from vllm import LLM

    model, prompt = sys.argv[1:]
    engine = LLM(model, attention_backend="CUSTOM", additional_config=CONFIG)
    print(engine.generate(prompt)[0].outputs[0].text)
