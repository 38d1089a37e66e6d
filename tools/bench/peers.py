"""The kernels that Kiln is compared with. Each writes LSE, as Kiln does."""

import importlib
import importlib.util
from typing import Literal

import torch
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

from cells import Problem
from timing import Work

FlexMode = Literal["default", "max-autotune"]

# Recorded by this method on an H100 SXM with cuDNN 9.19, FlashAttention-3 of August 2026, and
# PyTorch 2.11 with Triton 3.6. They stand in for a peer that is not run, scaled by cuDNN's speed in
# this run over its speed here.
RECORDED_TFLOPS = {  # Dense cell: (cuDNN, FA3)
    "d64-full-1024": (445, 405),
    "d64-full-4096": (480, 544),
    "d64-full-16384": (469, 539),
    "d64-causal-1024": (347, 301),
    "d64-causal-4096": (448, 491),
    "d64-causal-16384": (465, 571),
    "d128-full-1024": (617, 656),
    "d128-full-4096": (668, 757),
    "d128-full-16384": (638, 737),
    "d128-causal-1024": (476, 467),
    "d128-causal-4096": (576, 707),
    "d128-causal-16384": (602, 693),
    "d256-full-1024": (644, 672),
    "d256-full-4096": (685, 748),
    "d256-full-16384": (669, 799),
    "d256-causal-1024": (497, 501),
    "d256-causal-4096": (615, 676),
    "d256-causal-16384": (673, 832),
}
RECORDED_FLEX_MS = {  # Under max-autotune, with the block mask built beforehand.
    "causal": 4.83,
    "window1024": 0.774,
    "prefix2048": 4.89,
    "documents": 1.05,
    "natten13": 1.68,
    "alibi": 5.58,
    "softcap": 10.38,
    "relbias": 13.59,
}
# cuDNN is timed on at least these, to find that scale.
CALIBRATION_CELLS = ("d128-full-4096", "d128-full-16384", "d128-causal-4096", "d128-causal-16384")


def tracked(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.requires_grad else tensor.detach().requires_grad_()


def sdpa(problem: Problem, backend: SDPBackend) -> Work:
    # cuDNN writes LSE only where a gradient may be wanted.
    q, k, v = map(tracked, (problem.q, problem.k, problem.v))
    causal = problem.cell.variant == "causal"

    def work() -> object:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=problem.cell.heads_per_key_head > 1
            )

    return work


def cudnn(problem: Problem) -> Work:
    return sdpa(problem, SDPBackend.CUDNN_ATTENTION)


def fa2(problem: Problem) -> Work:
    return sdpa(problem, SDPBackend.FLASH_ATTENTION)


def has_fa3() -> bool:
    return importlib.util.find_spec("flash_attn_interface") is not None


def fa3(problem: Problem) -> Work:
    attention = importlib.import_module("flash_attn_interface").flash_attn_func
    q, k, v = (tensor.transpose(1, 2) for tensor in (problem.q, problem.k, problem.v))
    return lambda: attention(q, k, v, causal=problem.cell.variant == "causal")


def flex(problem: Problem, mode: FlexMode) -> Work:
    torch.compiler.reset()
    attention = torch.compile(
        flex_attention.flex_attention,
        mode="max-autotune-no-cudagraphs" if mode == "max-autotune" else None,
        dynamic=False,
    )
    length = problem.cell.length
    # FlexAttention tells the two kinds of function apart by counting their parameters.
    block_mask = flex_attention.create_block_mask(
        lambda b, h, q, k: problem.mask(b, h, q, k), None, None, length, length, problem.q.device
    )

    def score(
        s: torch.Tensor, b: torch.Tensor, h: torch.Tensor, q: torch.Tensor, k: torch.Tensor
    ) -> torch.Tensor:
        return problem.score(s, b, h, q, k)

    wanted = flex_attention.AuxRequest(lse=True)
    return lambda: attention(problem.q, problem.k, problem.v, score, block_mask, return_aux=wanted)
