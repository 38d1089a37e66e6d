"""The section `vllm`: offline jobs in vLLM, on eight layers of Llama-3-8B's width.

An engine takes minutes to start and holds much memory. So each side keeps one, in a process of its
own, for all of these cells. They start side by side, and then each has the GPU alone.
"""

import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import torch

import clocks
from cell import Setup, skewed
from results import Result, Timing
from steps import LLAMA, TINY
from worker import Worker

# How many requests there are, and their median prompt.
JOBS = {"vllm/chat": (192, 600), "vllm/long": (96, 3000)}
BACKENDS = {"kiln": "CUSTOM", "fa3": "FLASH_ATTN"}
VOCABULARY, NEW_TOKENS = 32000, 256
LIMIT = 0.5  # Of a log-probability. Wrong attention is off by several.
TIMEOUT = 600

Engine: TypeAlias = Any  # A vllm.LLM.


def save_model(folder: str, setup: Setup) -> Result:
    transformers = import_module("transformers")
    sizes = LLAMA | (TINY if setup.is_tiny else {}) | {"num_hidden_layers": setup.size(8, 1)}
    config = transformers.AutoConfig.for_model(
        **sizes, vocab_size=VOCABULARY, max_position_embeddings=setup.size(65536, 128)
    )
    torch.manual_seed(0)
    with torch.device(setup.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return {}


@cache
def engine_of(side: str, folder: str, setup: Setup) -> Engine:
    os.environ.update(
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
        VLLM_CACHE_ROOT=f"{folder}/{side}",
        VLLM_CONFIG_ROOT=f"{folder}/{side}",
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_USE_FLASHINFER_SAMPLER="0",
    )
    import_module("kiln_vllm_plugin").register()  # A checkout has no entry points.
    executor = import_module("vllm.v1.executor.uniproc_executor").UniProcExecutor
    executor._distributed_args = lambda _: (
        f"file://{folder}/{side}.store",
        0,
        0,
    )  # It has no port.
    return import_module("vllm").LLM(
        folder,
        attention_backend=BACKENDS[side],
        skip_tokenizer_init=True,
        max_num_seqs=64,
        max_num_batched_tokens=2048,
        block_size=16,
        kv_cache_memory_bytes=setup.size(16 << 30, 1 << 20),
        gpu_memory_utilization=0.3,
        enable_prefix_caching=False,
    )


def make_prompts(count: int, median: int, setup: Setup) -> list[list[int]]:
    torch.manual_seed(0)
    lengths = setup.lengths(skewed(count, median, 60000, seed=1), 40)
    return [torch.randint(3, VOCABULARY, (length,)).tolist() for length in lengths]


def generate(engine: Engine, prompts: list[list[int]], **options: int) -> list[Any]:
    greedy = import_module("vllm").SamplingParams(
        temperature=0, ignore_eos=True, detokenize=False, **options
    )
    results = engine.generate([{"prompt_token_ids": p} for p in prompts], greedy, use_tqdm=False)
    return [result.outputs[0] for result in results]


@torch.no_grad()
def start(side: str, folder: str, setup: Setup) -> Result:
    """Warms an engine up. Its error is the farthest that a token's log-probability is from
    transformers', or that the token is behind transformers' own choice."""
    prompts, errors = make_prompts(70, 300, setup), []
    outputs = generate(engine_of(side, folder, setup), prompts, max_tokens=8, logprobs=0)
    model = import_module("transformers").AutoModelForCausalLM.from_pretrained(folder)
    model.to(setup.device)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile anew for each length.
    for prompt, output in zip(prompts, outputs, strict=True):
        tokens = torch.tensor([[*prompt, *output.token_ids[:-1]]], device=setup.device)
        rows = model(tokens, logits_to_keep=len(output.token_ids)).logits[0].float().log_softmax(1)
        for token, got, want in zip(output.token_ids, output.logprobs, rows, strict=True):
            errors += [(got[token].logprob - want[token]).abs(), want.max() - want[token]]
    error = float(torch.stack(errors).max())
    timing: Timing = {"error": round(error, 5)} if math.isfinite(error) else {}
    if not error <= LIMIT:
        timing["wrong"] = True
    return {"sides": {side: timing}}


def time_job(name: str, side: str, folder: str, setup: Setup) -> Result:
    engine, prompts = engine_of(side, folder, setup), make_prompts(*JOBS[name], setup)
    time = clocks.once(partial(generate, engine, prompts, max_tokens=setup.size(NEW_TOKENS, 2)))
    return {"sides": {side: {"forward": round(time, 1)}}}


def timing_of(side: str, result: Result) -> Timing:
    return {"failure": result["failure"]} if "failure" in result else result["sides"][side]


def time_jobs(
    names: list[str], setup: Setup, peers: Collection[str] | None
) -> Iterator[tuple[str, Result]]:
    if not names:
        return
    sides = [side for side in BACKENDS if side == "kiln" or peers is None or side in peers]
    workers = {side: Worker(TIMEOUT) for side in sides}
    try:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

            def run(job: Callable[..., Result], side: str) -> Timing:
                return timing_of(side, workers[side].run(partial(job, side, folder, setup)))

            saved = workers["kiln"].run(partial(save_model, folder, setup))
            if "failure" in saved:
                yield from ((name, saved.copy()) for name in names)
                return
            started = dict(zip(sides, pool.map(partial(run, start), sides), strict=True))
            for name in names:
                timings = {
                    side: first
                    if "failure" in first
                    else first | run(partial(time_job, name), side)
                    for side, first in started.items()
                }
                yield name, {"work": {}, "sides": timings}
    finally:
        for worker in workers.values():
            worker.stop()
