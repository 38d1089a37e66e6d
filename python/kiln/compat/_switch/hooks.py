"""Puts Kiln into PyTorch while the switch needs it there, and takes it out again."""

import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias
from torch.nn.functional import scaled_dot_product_attention

from . import checkpoints, compiling, operators, state

_SDPA, _MULTI_HEAD = "scaled_dot_product_attention", "_native_multi_head_attention"
# An operator, what decides its calls, the key to replace, and a key at which that kernel runs.
_KERNELS: list[tuple[str, Callable[..., Any], str, str]] = [
    (_SDPA, operators.sdpa, "CompositeImplicitAutograd", "CPU"),
    *(
        (_MULTI_HEAD, operators.fused_multi_head, key, key)
        for device in (("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",))
        for key in (device, f"NestedTensor{device}")
    ),
]

_lock = threading.RLock()
_installation: contextlib.ExitStack | None = None
# The latest request decides. Each block removes its own, since threads may leave in any order.
_requests: dict[object, bool] = {}
_recomputations = 0  # How many checkpoints need Kiln's kernels just now.
# Another thread may have found a kernel and be waiting for the GIL, so none is freed at once.
_retired: collections.deque[object] = collections.deque(maxlen=1024)


def _kernel(decide: Callable[..., Any], original: Any) -> Any:
    @torch.compiler.disable  # The caller may be a part of a compiled function that runs eagerly.
    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        call_original = functools.partial(original.call_boxed, keys)
        return operators.switched(decide, call_original, *arguments, **keywords)

    return kernel


def _causal_bias_dispatch() -> Any:
    original = CausalBias._dispatch

    def dispatch(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Any, *rest: Any, **keywords: Any
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # Dynamo must find a call of SDPA, to guard it.
            dense = attn_mask._materialize(query.device)
            return scaled_dot_product_attention(query, key, value, dense, *rest, **keywords)
        arguments = query, key, value, attn_mask, *rest
        return operators.switched(operators.causal_bias, original, *arguments, **keywords)

    return staticmethod(dispatch)


def _install() -> contextlib.ExitStack:
    compiling.watch()
    with contextlib.ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library = torch.library.Library("aten", "IMPL")
        undo.callback(library._destroy)
        for name, decide, key, runs_at in _KERNELS:
            original = torch.library.get_kernel(f"aten::{name}", runs_at)
            library.impl(name, _kernel(decide, original), key, with_keyset=True)
            _retired.append(torch.library.get_kernel(f"aten::{name}", runs_at))
        undo.callback(setattr, CausalBias, "_dispatch", vars(CausalBias)["_dispatch"])
        CausalBias._dispatch = _causal_bias_dispatch()
        for owner, name, remembering in checkpoints.properties(_recomputing):
            setattr(owner, name, remembering)
            undo.callback(delattr, owner, name)
        return undo.pop_all()


def _update() -> None:
    global _installation
    state.is_requested = next(reversed(_requests.values()), False)
    is_needed = state.is_requested or _recomputations > 0
    if is_needed and _installation is None:
        _installation = _install()
    elif not is_needed and _installation is not None:
        _installation.close()
        _installation = None


@torch.compiler.disable
def request(requester: object, enabled: bool) -> None:
    with _lock:
        _requests.setdefault(requester, enabled)
        _update()


@torch.compiler.disable
def withdraw(requester: object) -> None:
    with _lock:
        _requests.pop(requester, None)
        _update()


@contextlib.contextmanager
def _recomputing() -> Iterator[None]:
    global _recomputations
    with _lock:
        _recomputations += 1
        _update()
    try:
        yield
    finally:
        with _lock:
            _recomputations -= 1
            _update()
