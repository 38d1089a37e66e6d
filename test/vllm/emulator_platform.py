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


torch.ops._C.compute_slot_mapping_kernel_impl = find_slots
torch.ops._C.rejection_greedy_sample_kernel_impl = accept_drafts
torch.ops._C.init_cpu_memory_env = lambda nodes: None
torch.ops._C.gelu_tanh_and_mul = None  # A constructor looks it up, and nothing calls it.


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
