"""Gives the library PyTorch's caching allocator, for its plans, counters and workspaces."""

import atexit
import ctypes
import threading
from concurrent.futures import Future
from typing import Any

import torch

from ._library import ALLOCATOR_HOOK, RECLAIM_HOOK, AllocatorStruct, check, hook_failure, lib


def release_memory() -> None:
    """Waits for the GPUs, and hands PyTorch's allocator the few MiB that Kiln keeps between calls.

    Plans and CUDA graphs that still exist keep theirs.
    """
    check(lib.kiln_release_memory())


def _allocate(_: int | None, pointer: Any) -> None:
    block = pointer.contents
    request = block.bytes, block.device, block.stream or 0
    try:
        # torch.compile's graphs and use_mem_pool send all that a thread allocates to a pool of
        # their own, where nothing may outlive them. A capture takes only what is allocated for
        # its stream, and another thread's allocation would break it.
        if block.is_lasting and not _is_capturing(block.device):
            block.memory = _allocate_on_another_thread(request)
        else:
            block.memory = torch.cuda.caching_allocator_alloc(*request)
    except BaseException as error:  # It cannot pass through the library.
        hook_failure.error = error


def _allocate_on_another_thread(request: tuple[int, int, int]) -> int:
    result: Future[int] = Future()

    def allocate() -> None:
        try:
            result.set_result(torch.cuda.caching_allocator_alloc(*request))
        except Exception as error:
            result.set_exception(error)

    # An executor would refuse this once the main thread has ended.
    threading.Thread(target=allocate).start()
    return result.result()


def _is_capturing(device: int) -> bool:
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def _free(_: int | None, pointer: Any) -> None:
    torch.cuda.caching_allocator_delete(pointer.contents.memory)


def _reclaim(_: int | None) -> None:
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.empty_cache()


_ALLOCATOR = AllocatorStruct(
    size=ctypes.sizeof(AllocatorStruct),
    allocate=ALLOCATOR_HOOK(_allocate),
    free=ALLOCATOR_HOOK(_free),
    reclaim=RECLAIM_HOOK(_reclaim),
    follows_captures=True,
    frees_on_host=True,
)

if torch.backends.cuda.is_built():
    check(lib.kiln_set_allocator(ctypes.byref(_ALLOCATOR)))
    # A thread that is still running must not call into an interpreter that is shutting down.
    atexit.register(lib.kiln_set_allocator, None)
