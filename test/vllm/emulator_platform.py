"""vLLM's CPU platform, with Python for the C++ that it needs, and back ends chosen as on a GPU."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability


def find_slots(offsets, positions, table, slots, block_size):
    counts = offsets.long().diff()
    requests, own = torch.repeat_interleave(counts), positions[: counts.sum()]
    slots[: len(own)] = table[requests, own // block_size].long() * block_size + own % block_size


def accept_drafts(accepted, ends, drafts, best, bonus, *_):
    for row, (first, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        right = int((drafts[first:end] == best[first:end]).cumprod(0).sum())
        accepted[row, : right + 1] = torch.cat([best[first:end], bonus[row]])[: right + 1]


def write_latents(latent, rotated, cache, slots, dtype, scale, *_):
    rows = torch.cat([latent, rotated], 1)[: len(slots)]
    if cache.dtype == torch.uint8:
        rows = (rows / scale).to(torch.float8_e4m3fn).view(torch.uint8)
    cache.flatten(0, 1)[slots[slots >= 0]] = rows[slots >= 0]


def gather_latents(cache, out, table, offsets, requests, count, dtype, scale, starts):
    requests, size = requests[:count], cache.shape[1]
    positions = torch.arange(count) - offsets[requests] + starts[requests]
    out[:count] = cache[table[requests, positions // size], positions % size]


torch.ops._C_cache_ops.concat_and_cache_mla = write_latents
torch.ops._C_cache_ops.gather_and_maybe_dequant_cache = gather_latents
torch.ops._C.compute_slot_mapping_kernel_impl = find_slots
torch.ops._C.rejection_greedy_sample_kernel_impl = accept_drafts
torch.ops._C.init_cpu_memory_env = lambda nodes: None
# Constructors look these up, and nothing calls them.
torch.ops._C.gelu_tanh_and_mul = torch.ops._C.silu_and_mul = None


class EmulatorPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        reasons = selected_backend.get_class().validate_configuration(
            device_capability=DeviceCapability(9, 0), **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(reasons)
        return selected_backend.get_path()

    @classmethod
    def get_mla_prefill_backend_cls(cls, mla_selector_config):
        from vllm.config import get_current_vllm_config  # It imports the platform.

        return get_current_vllm_config().attention_config.mla_prefill_backend.get_class()
