"""Drives vLLM's own attention layers and Kiln's builder, as a model runner does."""

import dataclasses
import itertools
import math

import torch
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

HEADS, KV_HEADS, DIM, SCALE = 4, 2, 32, 0.3
BLOCK, BLOCKS, LONGEST = 16, 40, 128
LATENT_DIM, PLAIN_DIM, ROTARY_DIM = 512, 128, 64  # DeepSeek's dims.
E4M3 = torch.float8_e4m3fn


def randn(tokens, heads):
    return torch.randn(tokens, heads, DIM).bfloat16()


def make_layer(config, index=0, kind=Attention, **options):
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        return kind(
            HEADS, DIM, SCALE, num_kv_heads=KV_HEADS, cache_config=config.cache_config,
            prefix=f"layers.{index}.attn", **options,
        )  # fmt: skip


class Expansion(torch.nn.Linear):
    """Gives each head's key and value for a latent, in the manner of vLLM's linear layers."""

    quant_method = None

    def forward(self, latent):
        return super().forward(latent), None


def make_latent_layer(config, index=0, **options):
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16), torch.no_grad():
        layer = MLAAttention(
            HEADS, SCALE, PLAIN_DIM, ROTARY_DIM, PLAIN_DIM, None, LATENT_DIM,
            Expansion(LATENT_DIM, HEADS * 2 * PLAIN_DIM, bias=False),
            cache_config=config.cache_config, prefix=f"layers.{index}.attn", **options,
        )  # fmt: skip
        layer.process_weights_after_loading()
    return layer


def make_cache(dtype, order=(0, 1, 3, 2, 4), heads=KV_HEADS, width=None):
    """The middle layer of three, whose dimensions lie in memory in that order. It is all NaN."""
    shape = 3, BLOCKS, heads, BLOCK, width or 2 * DIM
    whole = torch.empty_permuted(shape, order, dtype=dtype)
    return whole.fill_(0xFF if dtype == torch.uint8 else math.nan)[1]


@dataclasses.dataclass
class Request:
    """Its pages, and for each layer the keys and values that it has been given."""

    pages: list[int]
    length: int = 0
    seen: dict = dataclasses.field(default_factory=dict)


class Runner:
    def __init__(self, config, *layers):
        self.config, self.layers = config, list(layers)
        spec = self.make_caches()
        names = [layer.layer_name for layer in layers]
        with set_current_vllm_config(config):
            builder = layers[0].get_attn_backend().get_builder_cls()
            self.builder = builder(spec, names, config, torch.device("cpu"))
        pages = (1 + torch.randperm(BLOCKS - 1)).split(LONGEST // BLOCK)
        self.requests = [Request(own.tolist()) for own in pages[:-1]]

    def make_caches(self):
        """Returns their spec."""
        dtype = self.layers[0].kv_cache_torch_dtype
        for layer in self.layers:
            writer = self.config.compilation_config.static_forward_context.get(
                layer.kv_sharing_target_layer_name
            )
            layer.kv_cache = writer.kv_cache if writer else make_cache(dtype)
        return AttentionSpec(block_size=BLOCK, num_kv_heads=KV_HEADS, head_size=DIM, dtype=dtype)

    def padding(self, counts):
        return 3

    def describe(self, counts, **fields):
        """A step with these new tokens. As for a CUDA graph, a request and some rows pad it."""
        slots, padding = [], self.padding(counts)
        for request, count in zip(self.requests, counts, strict=False):
            places = range(request.length, request.length + count)
            slots += [request.pages[i // BLOCK] * BLOCK + i % BLOCK for i in places]
            request.length += count
        used = self.requests[: len(counts)]
        offsets = torch.tensor([0, *itertools.accumulate([*counts, 0])], dtype=torch.int32)
        lengths = torch.tensor([*(request.length for request in used), 0], dtype=torch.int32)
        table = [*(request.pages for request in used), [0] * (LONGEST // BLOCK)]
        return CommonAttentionMetadata(
            query_start_loc=offsets,
            query_start_loc_cpu=offsets.clone(),
            seq_lens=lengths,
            seq_lens_cpu_upper_bound=lengths.clone(),
            num_reqs=len(lengths),
            num_actual_tokens=sum(counts) + padding,
            max_query_len=max(counts),
            max_seq_len=int(lengths.max()),
            block_table_tensor=torch.tensor(table, dtype=torch.int32),
            slot_mapping=torch.tensor(slots + [-1] * padding),
            **fields,
        )

    @torch.inference_mode()
    def run(self, common, step=None, new_keys=None):
        """For each layer, its random q, k and v, and its result."""
        step = step or self.builder.build(0, common)
        names, tokens = [layer.layer_name for layer in self.layers], common.num_actual_tokens
        slots = dict.fromkeys(names, common.slot_mapping)
        with set_forward_context(dict.fromkeys(names, step), self.config, slot_mapping=slots):
            return [self.run_layer(layer, tokens, new_keys) for layer in self.layers]

    def run_layer(self, layer, tokens, new_keys):
        q, k, v = randn(tokens, HEADS + 2 * KV_HEADS).split([HEADS, KV_HEADS, KV_HEADS], 1)
        if new_keys is not None:
            k, v = randn(new_keys, KV_HEADS), randn(new_keys, KV_HEADS)
        return q, k, v, layer(q, k, v).view(q.shape)


class LatentRunner(Runner):
    """Its `k` and `v` are the latents and the keys' rotated parts."""

    def make_caches(self):
        dim = LATENT_DIM + ROTARY_DIM
        dtype = torch.uint8 if self.layers[0].kv_cache_dtype == "fp8" else torch.bfloat16
        for layer in self.layers:
            layer.kv_cache = make_cache(dtype, (0, 1, 2, 3, 4), heads=1, width=dim).squeeze(1)
        return MLAAttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=dim, dtype=dtype)

    def padding(self, counts):
        """No full graph holds a prompt."""
        return 3 if max(counts) <= self.builder.reorder_batch_threshold else 0

    def run_layer(self, layer, tokens, new_keys):
        shapes = (HEADS, PLAIN_DIM + ROTARY_DIM), (LATENT_DIM,), (1, ROTARY_DIM)
        q, k, v = (torch.randn(tokens, *shape).bfloat16() for shape in shapes)
        return q, k, v, layer(q, k, v, (tokens, HEADS * PLAIN_DIM)).view(tokens, HEADS, PLAIN_DIM)
