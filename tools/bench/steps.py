"""Times whole steps of transformers' models, with Kiln and with SDPA, and checks their logits.

It needs only the Python package and transformers. The models' weights are random.
"""

import argparse
import gc
import importlib
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from from_python import import_kiln
from timing import Clock, GpuClock, HostClock, Method

VOCABULARY = 8192
ROUNDS = 3  # The two sides take turns, so that neither always has the cooler card.
LARGEST_DISTANCE = 0.03  # Between the two sides' logits, relative, and both in bfloat16.

LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
GEMMA = {
    "hidden_size": 3840,
    "intermediate_size": 15360,
    "num_hidden_layers": 3,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "sliding_window": 1024,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
}
BERT = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 4,
    "num_attention_heads": 12,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 8,
}


@dataclass(frozen=True)
class Step:
    """A training step, or with `new_tokens` a call of generate, whose padding is on the left."""

    name: str
    family: str
    config: dict[str, Any]
    batch: int
    length: int
    shortest: int | None = None
    packed: bool = False
    new_tokens: int = 0

    def shrunk(self) -> "Step":
        return replace(
            self,
            config={name: TINY.get(name, value) for name, value in self.config.items()},
            batch=min(self.batch, 2),
            length=32,
            shortest=self.shortest and 20,
            new_tokens=min(self.new_tokens, 2),
        )


STEPS = [
    Step("llama", "llama", LLAMA, 1, 8192),
    Step("llama-padded", "llama", LLAMA, 2, 8192, shortest=5000),
    Step("llama-packed", "llama", LLAMA, 1, 32768, packed=True),
    Step("gemma-window", "gemma3_text", GEMMA, 1, 8192),
    Step("bert-padded", "bert", BERT, 64, 512, shortest=128),
    Step("llama-generate", "llama", LLAMA, 16, 4096, shortest=1024, new_tokens=64),
]


@dataclass
class Figures:
    step: str
    milliseconds: dict[str, float] = field(default_factory=dict)
    peak_mib: dict[str, float] = field(default_factory=dict)
    distance: float = 0.0

    @property
    def ratio(self) -> float:
        return self.milliseconds["sdpa"] / self.milliseconds["kiln"]


def packed_positions(length: int) -> torch.Tensor:
    """Documents as real data has them: most are short, and a few are long."""
    draw = torch.randn(60, generator=torch.Generator().manual_seed(13))
    lengths = (1200 * (1.2 * draw).exp()).clamp(8, 4096) * max(length / 32768, 1 / 256)
    return torch.cat([torch.arange(max(int(n), 1)) for n in lengths])[None, :length]


def real_tokens(step: Step) -> torch.Tensor:
    lengths = torch.linspace(step.length, step.shortest or step.length, step.batch)
    return torch.arange(step.length) < lengths[:, None]


def training(
    step: Step, model: torch.nn.Module, tokens: torch.Tensor
) -> Callable[[], torch.Tensor]:
    real = real_tokens(step).to(tokens.device)
    inputs: dict[str, Any] = {"labels": tokens.masked_fill(~real, -100)}
    if model.can_generate():
        inputs["use_cache"] = False
    if step.shortest:
        inputs["attention_mask"] = real
    if step.packed:
        inputs["position_ids"] = packed_positions(step.length).to(tokens.device)
    sample = real.flatten().nonzero()[::16, 0]

    def work() -> torch.Tensor:
        result = model.train()(input_ids=tokens, **inputs)
        result.loss.backward()
        model.zero_grad()
        return result.logits.detach().flatten(0, 1)[sample]

    return work


def generation(
    step: Step, model: torch.nn.Module, tokens: torch.Tensor
) -> Callable[[], torch.Tensor]:
    real = real_tokens(step).flip(1).to(tokens.device)
    # Random weights leave tokens nearly tied, so both sides are made to choose the same ones.
    only_first = torch.full((VOCABULARY,), -torch.inf, device=tokens.device)
    only_first[0] = 0

    def work() -> torch.Tensor:
        result = model.eval().generate(
            tokens,
            attention_mask=real,
            max_new_tokens=step.new_tokens,
            logits_processor=[lambda _, scores: scores + only_first],
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.stack(result.logits)

    return work


def peak_mib(work: Callable[[], object], device: str) -> float:
    """PyTorch's allocator serves Kiln too, so this counts its plans and workspaces."""
    if device != "cuda":
        return 0.0
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    work()
    return float(torch.cuda.max_memory_allocated() / 2**20)


def measure(step: Step, clock: Clock, device: str) -> Figures:
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.for_model(step.family, vocab_size=VOCABULARY, **step.config)
    head = "AutoModelForMaskedLM" if step.family == "bert" else "AutoModelForCausalLM"
    torch.manual_seed(0)
    with torch.device(device):
        model = getattr(transformers, head).from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(3, VOCABULARY, (step.batch, step.length))
    work = (generation if step.new_tokens else training)(step, model, tokens)

    figures, logits = Figures(step.name), {}
    times: dict[str, list[float]] = {"sdpa": [], "kiln": []}
    for side in times:
        model.set_attn_implementation(side)
        logits[side] = work().float().cpu()
        figures.peak_mib[side] = peak_mib(work, device)
    for side in [*times] * (ROUNDS if device == "cuda" else 1):
        model.set_attn_implementation(side)
        times[side].append(clock.milliseconds(work))
    figures.milliseconds = {side: statistics.median(each) for side, each in times.items()}
    figures.distance = float((logits["kiln"] - logits["sdpa"]).norm() / logits["sdpa"].norm())
    return figures


def main() -> int:
    parser = argparse.ArgumentParser("python3 tools/bench/steps.py", description=__doc__)
    parser.add_argument("steps", nargs="*", default=["*"], help="names or globs (default: all)")
    parser.add_argument("--json", type=Path, help="a file for the results, rewritten after each")
    parser.add_argument("--emulator", action="store_true", help="tiny steps, to test this program")
    arguments = parser.parse_args()
    steps = [s for s in STEPS if any(fnmatch(s.name, pattern) for pattern in arguments.steps)]
    if not steps:
        sys.exit(f"no step matches; there are {', '.join(step.name for step in STEPS)}")
    if not arguments.emulator and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; --emulator tests this program without one")

    import_kiln()
    device = "cpu" if arguments.emulator else "cuda"
    clock = HostClock() if arguments.emulator else GpuClock(Method())
    name = "emulator (timings mean nothing)" if arguments.emulator else torch.cuda.get_device_name()
    version = importlib.import_module("transformers").__version__
    print(f"{name}, PyTorch {torch.__version__}, transformers {version}\n")
    print("| Step | Kiln, ms | SDPA, ms | Ratio | Kiln, MiB | SDPA, MiB | Distance |")
    print("|---" * 7 + "|")
    results = []
    for step in steps:
        each = measure(step.shrunk() if arguments.emulator else step, clock, device)
        results.append(each)
        time, peak = each.milliseconds, each.peak_mib
        print(
            f"| {step.name} | {time['kiln']:.1f} | {time['sdpa']:.1f} | {each.ratio:.2f} "
            f"| {peak['kiln']:,.0f} | {peak['sdpa']:,.0f} | {each.distance:.4f} |",
            flush=True,
        )
        if arguments.json:
            arguments.json.write_text(json.dumps([asdict(result) for result in results]))

    if ratios := [r.ratio for r, s in zip(results, steps, strict=True) if not s.new_tokens]:
        print(f"\nGeometric mean of the training steps: {statistics.geometric_mean(ratios):.2f}")
    wrong = [result.step for result in results if not result.distance <= LARGEST_DISTANCE]
    if wrong:
        print(f"WRONG: {', '.join(wrong)}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
