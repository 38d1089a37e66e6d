#pragma once

// Your own kernels, for the C API. <kiln/routine.h> describes them, and <kiln/kiln.h> has the rules
// for errors, handles and sizes.

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

typedef struct kiln_routine kiln_routine;

/// As kiln::SourceOptions. Each pointer may be null.
typedef struct kiln_source_options {
  size_t size;
  const char *name;
  const char *const *constants; ///< Each is "NAME=VALUE".
  size_t constant_count;
  const char *schedule;
  const char *const *flags;
  size_t flag_count;
} kiln_source_options;

/// From an exported file, or from a C++ file. Null `options` are the defaults.
KILN_API kiln_status kiln_routine_load(const char *path, const kiln_source_options *options,
                                       kiln_routine **result);
KILN_API kiln_status kiln_routine_destroy(kiln_routine *routine);
/// A new handle, for the caller to destroy, or null if the routine has no backward.
KILN_API kiln_status kiln_routine_backward(const kiln_routine *routine, kiln_routine **result);

enum { KILN_ROLE_INPUT = 0, KILN_ROLE_OUTPUT = 1, KILN_ROLE_IN_PLACE = 2 };

/// As kiln::RoutineParameter.
typedef struct kiln_routine_parameter {
  const char *name;
  const char *dtype; ///< Such as "bf16".
  int32_t role;
  int32_t is_table;
  int32_t rank;             ///< 0 for a scalar.
  const int64_t *extents;   ///< Each is fixed, or -1.
  const char *const *shape; ///< Null if none is declared.
} kiln_routine_parameter;

typedef struct kiln_routine_description {
  const char *name;
  const char *fingerprint; ///< It changes whenever what the routine computes does.
  const kiln_routine_parameter *parameters;
  size_t parameter_count;
} kiln_routine_description;

/// The result lasts as long as the handle.
KILN_API kiln_status kiln_routine_describe(const kiln_routine *routine,
                                           const kiln_routine_description **result);
/// Writes the declared shape of `tensor` for these inputs, whose data may be null. `result` has
/// room for the tensor's rank.
KILN_API kiln_status kiln_routine_shape(const kiln_routine *routine, const char *tensor,
                                        const kiln_binding *bindings, size_t count,
                                        int64_t *result);

/// Queues the kernels on `stream`, or runs them on the emulator if the tensors are in host memory.
/// The bindings must name each parameter once, and nothing else.
KILN_API kiln_status kiln_routine_launch(const kiln_routine *routine, const kiln_binding *bindings,
                                         size_t count, void *stream);

/// `targets` is a list such as "sm80,sm90", or null for that of the best device.
KILN_API kiln_status kiln_routine_export(const kiln_routine *routine, const char *targets,
                                         const char *path);

/// As `kiln::Routine::report`. The text lasts until this thread asks for another.
KILN_API kiln_status kiln_routine_report(const kiln_routine *routine, const char **result);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
