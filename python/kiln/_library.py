"""libkiln.so, as include/kiln/kiln.h declares it."""

import ctypes
import os
import threading
import weakref
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch

from ._errors import ArgumentError, Error, TraceError

BIND_INTEGER, BIND_REAL, BIND_TENSOR = 1, 2, 3
DL_CPU, DL_CUDA = 1, 2
_ERROR_MEMORY = 7


class TensorStruct(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class BindingStruct(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("integer", c_int64),
        ("real", ctypes.c_double),
        ("tensor", POINTER(TensorStruct)),
    )


def _tensors(names: str) -> list[tuple[str, Any]]:
    return [(name, POINTER(TensorStruct)) for name in names.split()]


class CallStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("attention", c_void_p),
        ("stream", c_void_p),
        *_tensors("q k v out lse sinks"),
        ("bindings", POINTER(BindingStruct)),
        ("binding_count", c_size_t),
        ("plan", c_void_p),
        ("dropout_seed", c_uint64),
        ("dropout_probability", c_float),
        ("scale", c_float),
        ("has_scale", c_int64),
        *_tensors("dout dq dk dv dlse dsinks"),
        ("table_gradients", POINTER(BindingStruct)),
        ("table_gradient_count", c_size_t),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        *_tensors("q_offsets k_offsets k_lengths page_table q_scales k_scales v_scales"),
        *_tensors("dropout_seed_tensor"),
        ("has_dropout_seed", c_int64),
    )


class AppendStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        *_tensors("new_k k new_v v k_lengths q_offsets page_table k_scales v_scales cos sin"),
        ("interleaved", c_int64),
    )


class RotateStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        *_tensors("q out cos sin k_lengths q_offsets"),
        ("interleaved", c_int32),
        ("same_position", c_int32),
    )


class MergeStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        *_tensors("out_a lse_a out_b lse_b out lse sinks"),
        *_tensors("dout dout_a dlse_a dout_b dlse_b dlse dsinks"),
    )


class PrefixStruct(ctypes.Structure):
    _fields_ = (("size", c_size_t), *_tensors("k v k_lengths page_table k_scales v_scales"))


class QuantizeStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        *_tensors("x out scales"),
        ("hadamard", c_int64),
    )


class OptionsStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("schedule", c_char_p),
        ("backward_schedule", c_char_p),
        ("specialize", c_int32),
        ("deterministic", c_int32),
        ("splits", c_int32),
        ("batch_invariant", c_int32),
    )


class CountersStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("compiles", c_uint64),
        ("disk_hits", c_uint64),
        ("memory_hits", c_uint64),
        ("emulated_launches", c_uint64),
    )


class MemoryBlockStruct(ctypes.Structure):
    _fields_ = (
        ("memory", c_void_p),
        ("bytes", c_size_t),
        ("stream", c_void_p),
        ("device", c_int32),
        ("is_lasting", c_int32),
    )


ALLOCATOR_HOOK = ctypes.CFUNCTYPE(None, c_void_p, POINTER(MemoryBlockStruct))
RECLAIM_HOOK = ctypes.CFUNCTYPE(None, c_void_p)


class AllocatorStruct(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("context", c_void_p),
        ("allocate", ALLOCATOR_HOOK),
        ("free", ALLOCATOR_HOOK),
        ("reclaim", RECLAIM_HOOK),
        ("follows_captures", c_int32),
        ("frees_on_host", c_int32),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "builder_create": (c_void_p,),
    "builder_destroy": (c_void_p,),
    "builder_locate": (c_void_p, c_char_p, ctypes.c_uint32),
    "expr_field": (c_void_p, c_int32, c_void_p),
    "expr_bool": (c_void_p, ctypes.c_int, c_void_p),
    "expr_int": (c_void_p, c_int64, c_void_p),
    "expr_double": (c_void_p, ctypes.c_double, c_void_p),
    "expr_float": (c_void_p, c_float, c_void_p),
    "expr_scalar": (c_void_p, c_char_p, c_int32, c_void_p),
    "expr_table": (c_void_p, c_char_p, c_int32, c_int32, c_void_p),
    "expr_read": (c_void_p, c_uint64, c_void_p, c_size_t, c_void_p),
    "expr_apply": (c_void_p, c_int32, c_uint64, c_uint64, c_uint64, c_void_p),
    "variant_create": (c_void_p, c_uint64, c_uint64, c_void_p),
    "variant_destroy": (c_void_p,),
    "variant_save": (c_void_p, c_char_p),
    "attention_create": (c_void_p, c_void_p, c_void_p),
    "attention_destroy": (c_void_p,),
    "check": (),
    "forward": (c_void_p,),
    "backward": (c_void_p,),
    "workspace_bytes": (c_void_p, c_void_p),
    "plan_create": (c_void_p, c_void_p),
    "plan_destroy": (c_void_p,),
    "check_indices": (c_void_p, c_int64),
    "check_sequences": (c_void_p,),
    "append": (c_void_p,),
    "rotate_queries": (c_void_p,),
    "merge": (c_void_p,),
    "merge_backward": (c_void_p,),
    "quantize": (c_void_p,),
    "cascade_destroy": (c_void_p,),
    "cascade_create": (c_void_p, c_void_p, c_void_p),
    "cascade_forward": (c_void_p, c_void_p, c_void_p),
    "export": (c_void_p, c_size_t, c_char_p, c_char_p),
    "stats": (c_void_p,),
    "set_allocator": (c_void_p,),
    "release_memory": (),
}


def _find() -> Path:
    if chosen := os.environ.get("KILN_LIBRARY"):
        return Path(chosen)
    package = Path(__file__).resolve().parent
    installed, in_checkout = package / "libkiln.so", package.parents[1] / "build/lib/libkiln.so"
    return in_checkout if not installed.exists() and in_checkout.exists() else installed


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(_find()))
        for name, parameters in _SIGNATURES.items():
            getattr(library, f"kiln_{name}").argtypes = parameters
        library.kiln_last_error.restype = library.kiln_version.restype = c_char_p
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load Kiln's library: {error}. Install the package with pip, run "
            "tools/dev build in a checkout, or set KILN_LIBRARY to the path of libkiln.so"
        ) from error
    return library


lib = _load()


# Its `error` is what the allocator raised within this thread's last call.
hook_failure = threading.local()


def check(status: int) -> None:
    if status == _ERROR_MEMORY and "error" in vars(hook_failure):
        raise vars(hook_failure).pop("error")
    if status:
        kinds = {1: ArgumentError, 2: TraceError, _ERROR_MEMORY: torch.OutOfMemoryError}
        error = kinds.get(status, Error)
        raise error(lib.kiln_last_error().decode(errors="replace"))


class Handle:
    """Owns the result of `kiln_KIND_create(*arguments)`."""

    def __init__(self, kind: str, *arguments: object) -> None:
        result = c_void_p()
        check(getattr(lib, f"kiln_{kind}_create")(*arguments, ctypes.byref(result)))
        self.value = result.value
        # At exit the driver may be gone already.
        weakref.finalize(self, getattr(lib, f"kiln_{kind}_destroy"), self.value).atexit = False


def stats() -> dict[str, int]:
    counters = CountersStruct(ctypes.sizeof(CountersStruct))
    check(lib.kiln_stats(ctypes.byref(counters)))
    return {name: getattr(counters, name) for name, *_ in CountersStruct._fields_[1:]}
