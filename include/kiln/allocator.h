#pragma once

// The host's allocator, for the C API. <kiln/memory.h> says what each part must do.

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

/// As kiln::MemoryBlock.
typedef struct kiln_memory_block {
  void *memory;
  size_t bytes;
  void *stream;
  int32_t device;
  int32_t is_lasting;
} kiln_memory_block;

/// As kiln::Allocator. Each function is given `context`.
typedef struct kiln_allocator {
  size_t size;
  void *context;
  /// Sets `block->memory`, or leaves it null if there is no room.
  void (*allocate)(void *context, kiln_memory_block *block);
  void (*free)(void *context, const kiln_memory_block *block);
  void (*reclaim)(void *context); ///< May be null.
  int32_t follows_captures;
  int32_t frees_on_host;
} kiln_allocator;

/// Copies `allocator`. Null goes back to Kiln's own.
KILN_API kiln_status kiln_set_allocator(const kiln_allocator *allocator);
/// Waits for the GPUs, and frees all of Kiln's memory on them that no plan or graph needs.
KILN_API kiln_status kiln_release_memory(void);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
