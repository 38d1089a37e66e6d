"""The C API. tools/binding.py writes this file from the headers, so do not edit it."""

# fmt: off
import ctypes as c
from typing import Any

(KILN_OK, KILN_ERROR_ARGUMENT, KILN_ERROR_TRACE, KILN_ERROR_SCHEDULE, KILN_ERROR_COMPILE,
    KILN_ERROR_DEVICE, KILN_ERROR_FAULT, KILN_ERROR_MEMORY, KILN_ERROR_INTERNAL) = range(9)
(KILN_DL_CPU, KILN_DL_CUDA) = 1, 2
(KILN_DL_INT, KILN_DL_FLOAT, KILN_DL_BFLOAT, KILN_DL_BOOL) = 0, 2, 4, 6
KILN_DL_FLOAT8_E4M3FN = 10
(KILN_BOOL, KILN_I32, KILN_I64, KILN_F16, KILN_BF16, KILN_F32, KILN_F64) = range(7)
(KILN_FIELD_B, KILN_FIELD_H, KILN_FIELD_Q, KILN_FIELD_K, KILN_FIELD_Q_POS, KILN_FIELD_Q_LEN,
    KILN_FIELD_K_LEN, KILN_FIELD_SCORE) = range(8)
(KILN_OP_ADD, KILN_OP_SUBTRACT, KILN_OP_MULTIPLY, KILN_OP_DIVIDE, KILN_OP_MODULO, KILN_OP_NEGATE,
    KILN_OP_ABS, KILN_OP_MIN, KILN_OP_MAX, KILN_OP_CLAMP, KILN_OP_AND, KILN_OP_OR, KILN_OP_XOR,
    KILN_OP_NOT, KILN_OP_SHIFT_LEFT, KILN_OP_SHIFT_RIGHT, KILN_OP_EQUAL, KILN_OP_NOT_EQUAL,
    KILN_OP_LESS, KILN_OP_LESS_EQUAL, KILN_OP_GREATER, KILN_OP_GREATER_EQUAL, KILN_OP_SELECT,
    KILN_OP_TO_INT, KILN_OP_TO_FLOAT, KILN_OP_EXP, KILN_OP_EXP2, KILN_OP_LOG, KILN_OP_POW,
    KILN_OP_SQRT, KILN_OP_TANH, KILN_OP_ERF, KILN_OP_SIN, KILN_OP_COS, KILN_OP_SIGMOID,
    KILN_OP_MINIMUM, KILN_OP_MAXIMUM, KILN_OP_CLAMP_MIN, KILN_OP_CLAMP_MAX, KILN_OP_FLOOR,
    KILN_OP_RINT, KILN_OP_FMOD, KILN_OP_EXPM1, KILN_OP_LOG2, KILN_OP_LOG10, KILN_OP_LOG1P,
    KILN_OP_ATAN2, KILN_OP_TO_DOUBLE, KILN_OP_ROUND_TO_F16, KILN_OP_ROUND_TO_BF16) = range(50)
(KILN_BIND_INTEGER, KILN_BIND_REAL, KILN_BIND_TENSOR) = 1, 2, 3
(KILN_ROLE_INPUT, KILN_ROLE_OUTPUT, KILN_ROLE_IN_PLACE) = range(3)

class kiln_tensor_device(c.Structure):
    _fields_ = (("device_type", c.c_int32), ("device_id", c.c_int32),)

class kiln_tensor_dtype(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16),)

class kiln_tensor(c.Structure):
    _fields_ = (("data", c.c_void_p), ("device", kiln_tensor_device), ("ndim", c.c_int32),
        ("dtype", kiln_tensor_dtype), ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64),)

class kiln_builder(c.Structure): ...

class kiln_variant(c.Structure): ...

class kiln_parameter(c.Structure):
    _fields_ = (("name", c.c_char_p), ("dtype", c.c_int32), ("rank", c.c_int32),)

class kiln_attention(c.Structure): ...

class kiln_plan(c.Structure): ...

class kiln_options(c.Structure):
    _fields_ = (("size", c.c_size_t), ("schedule", c.c_char_p), ("backward_schedule", c.c_char_p),
        ("specialize", c.c_int32), ("deterministic", c.c_int32), ("splits", c.c_int32),
        ("batch_invariant", c.c_int32),)

class kiln_binding(c.Structure):
    _fields_ = (("name", c.c_char_p), ("kind", c.c_int32), ("integer", c.c_int64),
        ("real", c.c_double), ("tensor", c.POINTER(kiln_tensor)),)

class kiln_call(c.Structure):
    _fields_ = (("size", c.c_size_t), ("attention", c.POINTER(kiln_attention)),
        ("stream", c.c_void_p), ("q", c.POINTER(kiln_tensor)), ("k", c.POINTER(kiln_tensor)),
        ("v", c.POINTER(kiln_tensor)), ("out", c.POINTER(kiln_tensor)),
        ("lse", c.POINTER(kiln_tensor)), ("sinks", c.POINTER(kiln_tensor)),
        ("bindings", c.POINTER(kiln_binding)), ("binding_count", c.c_size_t),
        ("plan", c.POINTER(kiln_plan)), ("dropout_seed", c.c_uint64),
        ("dropout_probability", c.c_float), ("scale", c.c_float), ("has_scale", c.c_int64),
        ("dout", c.POINTER(kiln_tensor)), ("dq", c.POINTER(kiln_tensor)),
        ("dk", c.POINTER(kiln_tensor)), ("dv", c.POINTER(kiln_tensor)),
        ("dlse", c.POINTER(kiln_tensor)), ("dsinks", c.POINTER(kiln_tensor)),
        ("table_gradients", c.POINTER(kiln_binding)), ("table_gradient_count", c.c_size_t),
        ("workspace", c.c_void_p), ("workspace_bytes", c.c_size_t),
        ("q_offsets", c.POINTER(kiln_tensor)), ("k_offsets", c.POINTER(kiln_tensor)),
        ("k_lengths", c.POINTER(kiln_tensor)), ("page_table", c.POINTER(kiln_tensor)),
        ("q_scales", c.POINTER(kiln_tensor)), ("k_scales", c.POINTER(kiln_tensor)),
        ("v_scales", c.POINTER(kiln_tensor)), ("dropout_seed_tensor", c.POINTER(kiln_tensor)),
        ("has_dropout_seed", c.c_int64), ("max_scores", c.POINTER(kiln_tensor)),
        ("indices", c.POINTER(kiln_tensor)), ("allow_tf32", c.c_int64),)

class kiln_append_call(c.Structure):
    _fields_ = (("size", c.c_size_t), ("stream", c.c_void_p), ("new_k", c.POINTER(kiln_tensor)),
        ("k", c.POINTER(kiln_tensor)), ("new_v", c.POINTER(kiln_tensor)),
        ("v", c.POINTER(kiln_tensor)), ("k_lengths", c.POINTER(kiln_tensor)),
        ("q_offsets", c.POINTER(kiln_tensor)), ("page_table", c.POINTER(kiln_tensor)),
        ("k_scales", c.POINTER(kiln_tensor)), ("v_scales", c.POINTER(kiln_tensor)),
        ("cos", c.POINTER(kiln_tensor)), ("sin", c.POINTER(kiln_tensor)),
        ("interleaved", c.c_int64), ("slots", c.POINTER(kiln_tensor)),)

class kiln_rotate_call(c.Structure):
    _fields_ = (("size", c.c_size_t), ("stream", c.c_void_p), ("q", c.POINTER(kiln_tensor)),
        ("out", c.POINTER(kiln_tensor)), ("cos", c.POINTER(kiln_tensor)),
        ("sin", c.POINTER(kiln_tensor)), ("k_lengths", c.POINTER(kiln_tensor)),
        ("q_offsets", c.POINTER(kiln_tensor)), ("interleaved", c.c_int32),
        ("same_position", c.c_int32),)

class kiln_merge_call(c.Structure):
    _fields_ = (("size", c.c_size_t), ("stream", c.c_void_p), ("out_a", c.POINTER(kiln_tensor)),
        ("lse_a", c.POINTER(kiln_tensor)), ("out_b", c.POINTER(kiln_tensor)),
        ("lse_b", c.POINTER(kiln_tensor)), ("out", c.POINTER(kiln_tensor)),
        ("lse", c.POINTER(kiln_tensor)), ("sinks", c.POINTER(kiln_tensor)),
        ("dout", c.POINTER(kiln_tensor)), ("dout_a", c.POINTER(kiln_tensor)),
        ("dlse_a", c.POINTER(kiln_tensor)), ("dout_b", c.POINTER(kiln_tensor)),
        ("dlse_b", c.POINTER(kiln_tensor)), ("dlse", c.POINTER(kiln_tensor)),
        ("dsinks", c.POINTER(kiln_tensor)),)

class kiln_cascade(c.Structure): ...

class kiln_prefix(c.Structure):
    _fields_ = (("size", c.c_size_t), ("k", c.POINTER(kiln_tensor)), ("v", c.POINTER(kiln_tensor)),
        ("k_lengths", c.POINTER(kiln_tensor)), ("page_table", c.POINTER(kiln_tensor)),
        ("k_scales", c.POINTER(kiln_tensor)), ("v_scales", c.POINTER(kiln_tensor)),)

class kiln_quantize_call(c.Structure):
    _fields_ = (("size", c.c_size_t), ("stream", c.c_void_p), ("x", c.POINTER(kiln_tensor)),
        ("out", c.POINTER(kiln_tensor)), ("scales", c.POINTER(kiln_tensor)),
        ("hadamard", c.c_int64),)

class kiln_counters(c.Structure):
    _fields_ = (("size", c.c_size_t), ("compiles", c.c_uint64), ("disk_hits", c.c_uint64),
        ("memory_hits", c.c_uint64), ("emulated_launches", c.c_uint64),)

class kiln_memory_block(c.Structure):
    _fields_ = (("memory", c.c_void_p), ("bytes", c.c_size_t), ("stream", c.c_void_p),
        ("device", c.c_int32), ("is_lasting", c.c_int32),)
kiln_allocator_allocate = c.CFUNCTYPE(None, c.c_void_p, c.POINTER(kiln_memory_block))
kiln_allocator_free = c.CFUNCTYPE(None, c.c_void_p, c.POINTER(kiln_memory_block))
kiln_allocator_reclaim = c.CFUNCTYPE(None, c.c_void_p)

class kiln_allocator(c.Structure):
    _fields_ = (("size", c.c_size_t), ("context", c.c_void_p),
        ("allocate", kiln_allocator_allocate), ("free", kiln_allocator_free),
        ("reclaim", kiln_allocator_reclaim), ("follows_captures", c.c_int32),
        ("frees_on_host", c.c_int32),)

class kiln_routine(c.Structure): ...

class kiln_source_options(c.Structure):
    _fields_ = (("size", c.c_size_t), ("name", c.c_char_p), ("constants", c.POINTER(c.c_char_p)),
        ("constant_count", c.c_size_t), ("schedule", c.c_char_p), ("flags", c.POINTER(c.c_char_p)),
        ("flag_count", c.c_size_t),)

class kiln_routine_parameter(c.Structure):
    _fields_ = (("name", c.c_char_p), ("dtype", c.c_char_p), ("role", c.c_int32),
        ("is_table", c.c_int32), ("rank", c.c_int32), ("extents", c.POINTER(c.c_int64)),
        ("shape", c.POINTER(c.c_char_p)),)

class kiln_routine_description(c.Structure):
    _fields_ = (("name", c.c_char_p), ("fingerprint", c.c_char_p),
        ("parameters", c.POINTER(kiln_routine_parameter)), ("parameter_count", c.c_size_t),)

class kiln_explanation(c.Structure):
    _fields_ = (("size", c.c_size_t), ("tile_q", c.c_int64), ("tile_k", c.c_int64),
        ("tiles", c.c_int64), ("visited", c.c_int64), ("partial", c.c_int64),
        ("longest_row", c.c_int64), ("is_exact", c.c_int64), ("useful", c.c_double),
        ("line_share", c.c_double), ("costliest_line", c.c_char_p), ("text", c.c_char_p),
        ("svg", c.c_char_p), ("order", c.c_char_p),)

# Each function's result, and then its parameters.
SIGNATURES: dict[str, list[Any]] = {
    "kiln_last_error": [c.c_char_p],
    "kiln_version": [c.c_char_p],
    "kiln_check": [c.c_int],
    "kiln_poll": [c.c_int],
    "kiln_reserve_multiprocessors": [c.c_int, c.c_int32, c.POINTER(c.c_int32)],
    "kiln_builder_create": [c.c_int, c.POINTER(c.POINTER(kiln_builder))],
    "kiln_builder_destroy": [c.c_int, c.POINTER(kiln_builder)],
    "kiln_builder_locate": [c.c_int, c.POINTER(kiln_builder), c.c_char_p, c.c_uint32],
    "kiln_expr_field": [c.c_int, c.POINTER(kiln_builder), c.c_int32, c.POINTER(c.c_uint64)],
    "kiln_expr_bool": [c.c_int, c.POINTER(kiln_builder), c.c_int, c.POINTER(c.c_uint64)],
    "kiln_expr_int": [c.c_int, c.POINTER(kiln_builder), c.c_int64, c.POINTER(c.c_uint64)],
    "kiln_expr_float": [c.c_int, c.POINTER(kiln_builder), c.c_float, c.POINTER(c.c_uint64)],
    "kiln_expr_double": [c.c_int, c.POINTER(kiln_builder), c.c_double, c.POINTER(c.c_uint64)],
    "kiln_expr_scalar": [c.c_int, c.POINTER(kiln_builder), c.c_char_p, c.c_int32,
        c.POINTER(c.c_uint64)],
    "kiln_expr_table": [c.c_int, c.POINTER(kiln_builder), c.c_char_p, c.c_int32, c.c_int32,
        c.POINTER(c.c_uint64)],
    "kiln_expr_read": [c.c_int, c.POINTER(kiln_builder), c.c_uint64, c.POINTER(c.c_uint64),
        c.c_size_t, c.POINTER(c.c_uint64)],
    "kiln_expr_contains": [c.c_int, c.POINTER(kiln_builder), c.c_uint64, c.c_uint64,
        c.POINTER(c.c_uint64)],
    "kiln_expr_apply": [c.c_int, c.POINTER(kiln_builder), c.c_int32, c.c_uint64, c.c_uint64,
        c.c_uint64, c.POINTER(c.c_uint64)],
    "kiln_variant_create": [c.c_int, c.POINTER(kiln_builder), c.c_uint64, c.c_uint64,
        c.POINTER(c.POINTER(kiln_variant))],
    "kiln_variant_destroy": [c.c_int, c.POINTER(kiln_variant)],
    "kiln_variant_save": [c.c_int, c.POINTER(kiln_variant), c.c_char_p],
    "kiln_variant_load": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(kiln_variant))],
    "kiln_variant_text": [c.c_int, c.POINTER(kiln_variant), c.POINTER(c.c_char_p)],
    "kiln_variant_parse": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(kiln_variant))],
    "kiln_variant_parameters": [c.c_int, c.POINTER(kiln_variant),
        c.POINTER(c.POINTER(kiln_parameter)), c.POINTER(c.c_size_t)],
    "kiln_attention_create": [c.c_int, c.POINTER(kiln_variant), c.POINTER(kiln_options),
        c.POINTER(c.POINTER(kiln_attention))],
    "kiln_attention_load": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(kiln_attention))],
    "kiln_attention_destroy": [c.c_int, c.POINTER(kiln_attention)],
    "kiln_attention_variant": [c.c_int, c.POINTER(kiln_attention),
        c.POINTER(c.POINTER(kiln_variant))],
    "kiln_forward": [c.c_int, c.POINTER(kiln_call)],
    "kiln_backward": [c.c_int, c.POINTER(kiln_call)],
    "kiln_prepare_backward": [c.c_int, c.POINTER(kiln_call)],
    "kiln_workspace_bytes": [c.c_int, c.POINTER(kiln_call), c.POINTER(c.c_size_t)],
    "kiln_plan_create": [c.c_int, c.POINTER(kiln_call), c.POINTER(c.POINTER(kiln_plan))],
    "kiln_plan_create_work": [c.c_int, c.POINTER(kiln_call), c.POINTER(c.POINTER(kiln_plan))],
    "kiln_plan_renew": [c.c_int, c.POINTER(kiln_call)],
    "kiln_plan_destroy": [c.c_int, c.POINTER(kiln_plan)],
    "kiln_check_indices": [c.c_int, c.POINTER(kiln_call), c.c_int64],
    "kiln_check_sequences": [c.c_int, c.POINTER(kiln_call)],
    "kiln_dropout_pattern": [c.c_int, c.c_float, c.c_uint64, c.POINTER(kiln_tensor)],
    "kiln_append": [c.c_int, c.POINTER(kiln_append_call)],
    "kiln_rotate_queries": [c.c_int, c.POINTER(kiln_rotate_call)],
    "kiln_merge": [c.c_int, c.POINTER(kiln_merge_call)],
    "kiln_merge_backward": [c.c_int, c.POINTER(kiln_merge_call)],
    "kiln_cascade_create": [c.c_int, c.POINTER(kiln_variant), c.POINTER(kiln_options),
        c.POINTER(c.POINTER(kiln_cascade))],
    "kiln_cascade_load": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(kiln_cascade))],
    "kiln_cascade_destroy": [c.c_int, c.POINTER(kiln_cascade)],
    "kiln_cascade_forward": [c.c_int, c.POINTER(kiln_cascade), c.POINTER(kiln_prefix),
        c.POINTER(kiln_call)],
    "kiln_quantize": [c.c_int, c.POINTER(kiln_quantize_call)],
    "kiln_export": [c.c_int, c.POINTER(c.POINTER(kiln_call)), c.c_size_t, c.c_char_p, c.c_char_p],
    "kiln_export_calls": [c.c_int, c.CFUNCTYPE(c.c_int, c.c_void_p), c.c_void_p, c.c_char_p,
        c.c_char_p],
    "kiln_load_serving": [c.c_int, c.c_char_p],
    "kiln_forbid_compiling": [None, c.c_int],
    "kiln_set_interrupt_check": [None, c.CFUNCTYPE(c.c_int)],
    "kiln_stats": [c.c_int, c.POINTER(kiln_counters)],
    "kiln_set_allocator": [c.c_int, c.POINTER(kiln_allocator)],
    "kiln_release_memory": [c.c_int],
    "kiln_routine_load": [c.c_int, c.c_char_p, c.POINTER(kiln_source_options),
        c.POINTER(c.POINTER(kiln_routine))],
    "kiln_routine_destroy": [c.c_int, c.POINTER(kiln_routine)],
    "kiln_routine_backward": [c.c_int, c.POINTER(kiln_routine), c.POINTER(c.POINTER(kiln_routine))],
    "kiln_routine_describe": [c.c_int, c.POINTER(kiln_routine),
        c.POINTER(c.POINTER(kiln_routine_description))],
    "kiln_routine_shape": [c.c_int, c.POINTER(kiln_routine), c.c_char_p, c.POINTER(kiln_binding),
        c.c_size_t, c.POINTER(c.c_int64)],
    "kiln_routine_launch": [c.c_int, c.POINTER(kiln_routine), c.POINTER(kiln_binding), c.c_size_t,
        c.c_void_p],
    "kiln_routine_export": [c.c_int, c.POINTER(kiln_routine), c.c_char_p, c.c_char_p],
    "kiln_routine_report": [c.c_int, c.POINTER(kiln_routine), c.POINTER(c.c_char_p)],
    "kiln_explain": [c.c_int, c.POINTER(kiln_call), c.c_int64, c.c_int64,
        c.POINTER(kiln_explanation)],
    "kiln_count_tiles": [c.c_int, c.POINTER(kiln_call), c.c_int64, c.POINTER(kiln_tensor)],
}
