#pragma once

// Kiln's C API, for C99 and later. docs/reference/c.md is its manual.
//
// Any thread may call any function. One that fails returns a status other than KILN_OK and leaves
// its results alone. A handle that is null or destroyed is an error, not a crash. A struct that
// begins with `size` may gain fields: zero it, and set `size` to its sizeof.

#include <kiln/api.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_ERROR_ARGUMENT = 1, ///< A call's tensors, scalars, options or files are wrong.
  KILN_ERROR_TRACE = 2,    ///< A mask or score function is malformed.
  KILN_ERROR_SCHEDULE = 3, ///< The schedule is unknown or does not fit the target.
  KILN_ERROR_COMPILE = 4,  ///< The compiler failed, is forbidden or is not in this library.
  KILN_ERROR_DEVICE = 5,   ///< The driver is missing or reported a failure.
  KILN_ERROR_FAULT = 6,    ///< The emulator caught a kernel doing something illegal.
  KILN_ERROR_MEMORY = 7,   ///< The host or the device is out of memory.
  KILN_ERROR_INTERNAL = 8  ///< A fault in Kiln itself.
} kiln_status;

/// The cause of this thread's last failure. It lasts until the thread's next failure.
KILN_API const char *kiln_last_error(void);
/// The library's version, as "MAJOR.MINOR.PATCH".
KILN_API const char *kiln_version(void);
/// Waits for the devices, and fails with KILN_ERROR_ARGUMENT if a kernel has met a wrong index,
/// offset, length or page that no call has reported yet.
KILN_API kiln_status kiln_check(void);
/// As `kiln_check`, but only for finished work, and with no wait. It suits a host that only replays
/// graphs.
KILN_API kiln_status kiln_poll(void);

/// From now on, in every thread, launches leave `count` multiprocessors to other kernels.
KILN_API kiln_status kiln_reserve_multiprocessors(int32_t count, int32_t *previous);

// Tensors

/// DLPack's codes for a device and for a kind of element.
enum { KILN_DL_CPU = 1, KILN_DL_CUDA = 2 };
enum { KILN_DL_INT = 0, KILN_DL_FLOAT = 2, KILN_DL_BFLOAT = 4, KILN_DL_BOOL = 6 };
enum { KILN_DL_FLOAT8_E4M3FN = 10 }; ///< e4m3, with 8 bits.

/// DLPack's DLTensor if <dlpack/dlpack.h> was included first, and otherwise a struct with the same
/// layout.
#ifdef DLPACK_DLPACK_H_
typedef DLTensor kiln_tensor;
#else
typedef struct kiln_tensor {
  void *data;
  struct {
    int32_t device_type;
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes; ///< 1
  } dtype;
  int64_t *shape;
  int64_t *strides; ///< In elements. Null means dense and row-major.
  uint64_t byte_offset;
} kiln_tensor;
#endif

// Expressions

/// One of the enumerators below. Each is passed as an integer, so that a wrong one can be refused.
typedef int32_t kiln_dtype, kiln_field, kiln_op;

enum {
  KILN_BOOL = 0,
  KILN_I32 = 1,
  KILN_I64 = 2,
  KILN_F16 = 3,
  KILN_BF16 = 4,
  KILN_F32 = 5,
  KILN_F64 = 6
};

/// The fields of kiln::Position, which are integers, and the scaled score, which is a float.
enum {
  KILN_FIELD_B = 0,
  KILN_FIELD_H = 1,
  KILN_FIELD_Q = 2,
  KILN_FIELD_K = 3,
  KILN_FIELD_Q_POS = 4,
  KILN_FIELD_Q_LEN = 5,
  KILN_FIELD_K_LEN = 6,
  KILN_FIELD_SCORE = 7
};

/// The operations of <kiln/scalar.h>, such as KILN_OP_ADD. <kiln/operations.def> lists them with
/// their operands. A boolean becomes a number only by a conversion, such as KILN_OP_TO_INT.
enum {
#define KILN_OPERATION(enumerator, value, ...) enumerator = value,
#include <kiln/operations.def>
};

/// Holds expressions.
typedef struct kiln_builder kiln_builder;
/// A boolean, an integer, a float or a table, which belongs to the builder that made it. 0 is none.
typedef uint64_t kiln_expr;

KILN_API kiln_status kiln_builder_create(kiln_builder **result);
/// Every `destroy` accepts null. What was made from the object outlives it.
KILN_API kiln_status kiln_builder_destroy(kiln_builder *builder);
/// Sets the source line that errors give for the expressions made from now on.
KILN_API kiln_status kiln_builder_locate(kiln_builder *builder, const char *file, uint32_t line);

KILN_API kiln_status kiln_expr_field(kiln_builder *builder, kiln_field field, kiln_expr *result);
KILN_API kiln_status kiln_expr_bool(kiln_builder *builder, int value, kiln_expr *result);
KILN_API kiln_status kiln_expr_int(kiln_builder *builder, int64_t value, kiln_expr *result);
KILN_API kiln_status kiln_expr_float(kiln_builder *builder, float value, kiln_expr *result);
KILN_API kiln_status kiln_expr_double(kiln_builder *builder, double value, kiln_expr *result);
/// A KILN_I32, KILN_I64, KILN_F32 or KILN_F64 that each call binds. Its name is a C identifier.
KILN_API kiln_status kiln_expr_scalar(kiln_builder *builder, const char *name, kiln_dtype dtype,
                                      kiln_expr *result);
/// A tensor of rank 1 to 4 that each call binds.
KILN_API kiln_status kiln_expr_table(kiln_builder *builder, const char *name, kiln_dtype dtype,
                                     int32_t rank, kiln_expr *result);
/// An element of a table. An index outside it is an error if a visible pair depends on the element.
KILN_API kiln_status kiln_expr_read(kiln_builder *builder, kiln_expr table,
                                    const kiln_expr *indices, size_t count, kiln_expr *result);
/// Whether a list of integers holds `value`. The list runs along a table's last dimension, from its
/// start to the element that `last` reads, which is a result of `kiln_expr_read`.
KILN_API kiln_status kiln_expr_contains(kiln_builder *builder, kiln_expr last, kiln_expr value,
                                        kiln_expr *result);
/// The operands that `op` does not take are 0.
KILN_API kiln_status kiln_expr_apply(kiln_builder *builder, kiln_op op, kiln_expr a, kiln_expr b,
                                     kiln_expr c, kiln_expr *result);

// Variants

/// A mask and a score function.
typedef struct kiln_variant kiln_variant;

/// `mask` is a boolean and `score` a number. Either may be 0.
KILN_API kiln_status kiln_variant_create(kiln_builder *builder, kiln_expr mask, kiln_expr score,
                                         kiln_variant **result);
KILN_API kiln_status kiln_variant_destroy(kiln_variant *variant);
KILN_API kiln_status kiln_variant_save(const kiln_variant *variant, const char *path);
KILN_API kiln_status kiln_variant_load(const char *path, kiln_variant **result);
/// What `kiln_variant_save` writes. It lasts as long as the variant.
KILN_API kiln_status kiln_variant_text(const kiln_variant *variant, const char **result);
KILN_API kiln_status kiln_variant_parse(const char *text, kiln_variant **result);

typedef struct kiln_parameter {
  const char *name;
  kiln_dtype dtype;
  int32_t rank; ///< 0 for a scalar.
} kiln_parameter;

/// The scalars and tables that the variant reads. The list lasts as long as the variant.
KILN_API kiln_status kiln_variant_parameters(const kiln_variant *variant,
                                             const kiln_parameter **result, size_t *count);

// Attention

/// A variant's kernels, as kiln::Attention.
typedef struct kiln_attention kiln_attention;
/// The tiles that a mask leaves visible, as kiln::Plan.
typedef struct kiln_plan kiln_plan;

typedef struct kiln_options {
  size_t size;
  const char *schedule;          ///< "name=value,name=value", or null.
  const char *backward_schedule; ///< The same, for the backward's main kernel.
  int32_t specialize;            ///< Compiles a kernel for each exact set of shapes and scalars.
  int32_t deterministic;         ///< Makes the backward give equal bits from run to run.
  int32_t splits;          ///< The parts of each sequence's keys, for few queries. 0 fills the GPU.
  int32_t batch_invariant; ///< Makes a sequence's results the same bits in any batch.
} kiln_options;

/// A null `variant` is plain attention, and null `options` are the defaults.
KILN_API kiln_status kiln_attention_create(const kiln_variant *variant, const kiln_options *options,
                                           kiln_attention **result);
/// From a file that `kiln_export` wrote. It runs that file's kernels, and never compiles.
KILN_API kiln_status kiln_attention_load(const char *path, kiln_attention **result);
KILN_API kiln_status kiln_attention_destroy(kiln_attention *attention);
/// A new handle, for the caller to destroy.
KILN_API kiln_status kiln_attention_variant(const kiln_attention *attention, kiln_variant **result);

enum { KILN_BIND_INTEGER = 1, KILN_BIND_REAL = 2, KILN_BIND_TENSOR = 3 };

/// A value for the scalar or table of that name. One that nothing reads is ignored.
typedef struct kiln_binding {
  const char *name;
  int32_t kind; ///< Which of the next three holds the value.
  int64_t integer;
  double real;
  const kiln_tensor *tensor;
} kiln_binding;

/// One call, as kiln::AttentionArguments and kiln::GradientArguments describe it. Kiln keeps none
/// of it, so the caller may change any part and pass it again.
typedef struct kiln_call {
  size_t size;
  const kiln_attention *attention;
  void *stream; ///< A CUstream or cudaStream_t. Null is the default stream.

  const kiln_tensor *q, *k, *v, *out; ///< [batch, heads, length, dim]
  const kiln_tensor *lse;             ///< Optional f32 [batch, heads, q_len]; a backward needs it.
  const kiln_tensor *sinks;           ///< Optional f32 [heads].
  const kiln_binding *bindings;
  size_t binding_count;
  const kiln_plan *plan; ///< Optional. The backward does not read it.
  uint64_t dropout_seed; ///< 0 counts as none, unless `has_dropout_seed` is set.
  float dropout_probability;
  float scale;
  int64_t has_scale; ///< If 0, the scale is 1 / sqrt(dim).

  // The forward reads nothing of this group.
  const kiln_tensor *dout, *dq, *dk, *dv;
  const kiln_tensor *dlse, *dsinks;    ///< Optional.
  const kiln_binding *table_gradients; ///< Dense f32 outputs, under their tables' names.
  size_t table_gradient_count;
  void *workspace; ///< Aligned to 256 bytes. If it is null, Kiln finds the memory.
  size_t workspace_bytes;

  const kiln_tensor *q_offsets, *k_offsets, *k_lengths, *page_table; ///< Optional: kiln::Sequences.
  const kiln_tensor *q_scales, *k_scales, *v_scales;                 ///< Optional: kiln::Scales.

  /// Optional i64 [1] on the device, in place of `dropout_seed`. A captured call needs it.
  const kiln_tensor *dropout_seed_tensor;
  int64_t has_dropout_seed;

  const kiln_tensor *max_scores; ///< Optional f32 [batch, heads, q_len]: each row's largest score.
  const kiln_tensor *indices; ///< Optional i32 [batch, kv_heads or 1, q_len, top]: a query's keys.
  int64_t allow_tf32;         ///< Lets products take only 11 bits of f32 inputs.
} kiln_call;

/// Queues the call on its stream, or runs it on the emulator if the tensors are in host memory.
KILN_API kiln_status kiln_forward(const kiln_call *call);
/// The call is that of a finished forward, with the gradients added.
KILN_API kiln_status kiln_backward(const kiln_call *call);
/// Starts to compile that backward in the background, as kiln::Attention::prepare_backward.
KILN_API kiln_status kiln_prepare_backward(const kiln_call *call);
/// What `kiln_backward` needs. The tensors' data may be null.
KILN_API kiln_status kiln_workspace_bytes(const kiln_call *call, size_t *result);

/// Plans once, for many forwards with these shapes, scalars and table contents.
KILN_API kiln_status kiln_plan_create(const kiln_call *call, kiln_plan **result);
/// Plans only how a serving call's work is divided, as kiln::PlanScope::work.
KILN_API kiln_status kiln_plan_create_work(const kiln_call *call, kiln_plan **result);
/// Plans the call's `plan` again in the same memory, so that a captured graph follows new lengths.
KILN_API kiln_status kiln_plan_renew(const kiln_call *call);
KILN_API kiln_status kiln_plan_destroy(kiln_plan *plan);

/// Fails if an index outside its table affects a visible pair, in a sample of `rows` rows or, for
/// 0, in any. The tables, offsets, lengths and page table must be in host memory. Of the other
/// tensors only the shapes are read.
KILN_API kiln_status kiln_check_indices(const kiln_call *call, int64_t rows);
/// Fails for the first wrong offset, length or page. Those must be in host memory. It reads only
/// the shapes of the other tensors, and not `attention`.
KILN_API kiln_status kiln_check_sequences(const kiln_call *call);
/// Fills `keep`, booleans [batch, heads, q_len, k_len] in host memory, with what dropout keeps.
KILN_API kiln_status kiln_dropout_pattern(float probability, uint64_t seed,
                                          const kiln_tensor *keep);

// Serving. <kiln/serving.h> describes these calls, and docs/reference/serving.md introduces them.

/// As kiln::AppendArguments.
typedef struct kiln_append_call {
  size_t size;
  void *stream;
  const kiln_tensor *new_k, *k;
  const kiln_tensor *new_v, *v;              ///< Both null if `v` is a part of `k`.
  const kiln_tensor *k_lengths;              ///< It must already count the new tokens.
  const kiln_tensor *q_offsets, *page_table; ///< Optional.
  const kiln_tensor *k_scales, *v_scales;    ///< Optional, for an e4m3 cache.
  const kiln_tensor *cos, *sin;              ///< Optional: they rotate the keys.
  int64_t interleaved;
  const kiln_tensor *slots; ///< Optional, in place of `k_lengths`, `q_offsets` and `page_table`.
} kiln_append_call;

/// Writes the last tokens of each sequence into a cache, or each token to its slot.
KILN_API kiln_status kiln_append(const kiln_append_call *call);

/// As kiln::RotateArguments.
typedef struct kiln_rotate_call {
  size_t size;
  void *stream;
  const kiln_tensor *q, *out, *cos, *sin, *k_lengths;
  const kiln_tensor *q_offsets; ///< Optional.
  int32_t interleaved;
  int32_t same_position;
} kiln_rotate_call;

KILN_API kiln_status kiln_rotate_queries(const kiln_rotate_call *call);

/// As kiln::MergeArguments and kiln::MergeGradients.
typedef struct kiln_merge_call {
  size_t size;
  void *stream;
  const kiln_tensor *out_a, *lse_a, *out_b, *lse_b, *out;
  const kiln_tensor *lse, *sinks; ///< Optional.

  // Only the backward reads these.
  const kiln_tensor *dout, *dout_a, *dlse_a, *dout_b, *dlse_b;
  const kiln_tensor *dlse, *dsinks; ///< Optional.
} kiln_merge_call;

/// Attention over the keys of both parts.
KILN_API kiln_status kiln_merge(const kiln_merge_call *call);
/// It reads the contents of neither `out` nor `lse`.
KILN_API kiln_status kiln_merge_backward(const kiln_merge_call *call);

/// Attention over a shared prefix and then each sequence's own keys, as kiln::Cascade.
typedef struct kiln_cascade kiln_cascade;

/// As kiln::Prefix.
typedef struct kiln_prefix {
  size_t size;
  const kiln_tensor *k, *v;
  const kiln_tensor *k_lengths, *page_table, *k_scales, *v_scales; ///< Optional.
} kiln_prefix;

/// A null `variant` is plain attention, and null `options` are the defaults.
KILN_API kiln_status kiln_cascade_create(const kiln_variant *variant, const kiln_options *options,
                                         kiln_cascade **result);
/// From a file that `kiln_export_calls` wrote. It runs that file's kernels, and never compiles.
KILN_API kiln_status kiln_cascade_load(const char *path, kiln_cascade **result);
KILN_API kiln_status kiln_cascade_destroy(kiln_cascade *cascade);
/// `call` holds the keys after the prefix. Its `attention` and `plan` must be null.
KILN_API kiln_status kiln_cascade_forward(const kiln_cascade *cascade, const kiln_prefix *prefix,
                                          const kiln_call *call);

/// As kiln::QuantizeArguments.
typedef struct kiln_quantize_call {
  size_t size;
  void *stream;
  const kiln_tensor *x, *out, *scales;
  int64_t hadamard;
} kiln_quantize_call;

/// Writes `x` as e4m3, and its scales.
KILN_API kiln_status kiln_quantize(const kiln_quantize_call *call);

// Compiling

/// Writes one file with the kernels for calls like these, which share one `attention`: each one's
/// forward and, if it has `dq`, its backward. The tensors' data may be null. `targets` is a list
/// such as "sm80,sm90", or null for the target of the first call.
KILN_API kiln_status kiln_export(const kiln_call *const *calls, size_t count, const char *targets,
                                 const char *path);
/// Writes one file with the kernels for the calls that `calls(context)` makes on this thread: any
/// of `kiln_forward`, `kiln_backward` and the serving calls. They are checked but not run, so their
/// tensors' data may be null. If `calls` fails, nothing is written, and its status is returned.
KILN_API kiln_status kiln_export_calls(kiln_status (*calls)(void *context), void *context,
                                       const char *targets, const char *path);
/// From now on, in every thread, the serving calls that take no handle use this file's kernels
/// where it has them.
KILN_API kiln_status kiln_load_serving(const char *path);
/// While set, a call whose kernel is in no cache fails with KILN_ERROR_COMPILE, in every thread.
KILN_API void kiln_forbid_compiling(int forbidden);
/// While the main thread waits for a compile, it calls `check` every 10 ms. If that returns other
/// than 0, the call fails with KILN_ERROR_COMPILE, and may be made again. Null is no check.
KILN_API void kiln_set_interrupt_check(int (*check)(void));

typedef struct kiln_counters {
  size_t size;
  uint64_t compiles, disk_hits, memory_hits;
  uint64_t emulated_launches;
} kiln_counters;

/// Counts the kernels that this process has compiled or found in a cache, as kiln::Stats.
KILN_API kiln_status kiln_stats(kiln_counters *result);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
