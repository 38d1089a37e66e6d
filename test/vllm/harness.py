"""Drives vLLM's own attention layers and Kiln's builder, as a model runner does."""

import dataclasses
import itertools
import math

import torch
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec

HEADS, KV_HEADS, DIM, SCALE = 4, 2, 32, 0.3
BLOCK, BLOCKS, LONGEST = 16, 40, 128
E4M3 = torch.float8_e4m3fn


def randn(tokens, heads):
    return torch.randn(tokens, heads, DIM).bfloat16()


def make_layer(config, index=0, kind=Attention, **options):
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        return kind(
            HEADS, DIM, SCALE, num_kv_heads=KV_HEADS, cache_config=config.cache_config,
            prefix=f"layers.{index}.attn", **options,
        )  # fmt: skip


def make_cache(dtype, order=(0, 1, 3, 2, 4)):
    """The middle layer of three, whose dimensions lie in memory in that order. It is all NaN."""
    shape = 3, BLOCKS, KV_HEADS, BLOCK, 2 * DIM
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
        dtype = layers[0].kv_cache_torch_dtype
        spec = AttentionSpec(block_size=BLOCK, num_kv_heads=KV_HEADS, head_size=DIM, dtype=dtype)
        names = [layer.layer_name for layer in layers]
        with set_current_vllm_config(config):
            builder = layers[0].get_attn_backend().get_builder_cls()
            self.builder = builder(spec, names, config, torch.device("cpu"))
        for layer in layers:
            writer = config.compilation_config.static_forward_context.get(
                layer.kv_sharing_target_layer_name
            )
            layer.kv_cache = writer.kv_cache if writer else make_cache(dtype)
        pages = (1 + torch.randperm(BLOCKS - 1)).split(LONGEST // BLOCK)
        self.requests = [Request(own.tolist()) for own in pages[:-1]]

    def describe(self, counts, **fields):
        """A step with these new tokens. As for a CUDA graph, a request and three rows pad it."""
        slots = []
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
            num_actual_tokens=sum(counts) + 3,
            max_query_len=max(counts),
            max_seq_len=int(lengths.max()),
            block_table_tensor=torch.tensor(table, dtype=torch.int32),
            slot_mapping=torch.tensor([*slots, -1, -1, -1]),
            **fields,
        )

    @torch.inference_mode()
    def run(self, common, step=None, new_keys=None):
        """For each layer, its random q, k and v, and its result."""
        step = step or self.builder.build(0, common)
        names, tokens = [layer.layer_name for layer in self.layers], common.num_actual_tokens
        slots, results = dict.fromkeys(names, common.slot_mapping), []
        with set_forward_context(dict.fromkeys(names, step), self.config, slot_mapping=slots):
            for layer in self.layers:
                q, k, v = randn(tokens, HEADS + 2 * KV_HEADS).split([HEADS, KV_HEADS, KV_HEADS], 1)
                if new_keys is not None:
                    k, v = randn(new_keys, KV_HEADS), randn(new_keys, KV_HEADS)
                results.append((q, k, v, layer(q, k, v).view(q.shape)))
        return results
