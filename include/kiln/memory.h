#pragma once

// Where the GPU memory for plans, counters and workspaces comes from.

#include <kiln/api.h>
#include <kiln/tensor.h>

#include <cstddef>
#include <memory>

namespace kiln {

struct MemoryBlock {
  size_t bytes = 0;
  Stream stream = nullptr;
  int device = 0; ///< The GPU's ordinal.
  /// Whether Kiln keeps the block for later calls or for a graph. If so, it must not come from a
  /// temporary pool. `stream` is then Kiln's own, and is never capturing.
  bool is_lasting = false;
};

/// A stream-ordered allocator, like cudaMallocAsync and cudaFreeAsync. Any thread that calls Kiln
/// may call it, with the call's context current. It must not launch Kiln's kernels.
class KILN_API Allocator {
public:
  virtual ~Allocator() = default;

  /// Memory aligned to 256 bytes, for work that is queued on `block.stream` from now on. Null if
  /// there is no room.
  virtual void *allocate(const MemoryBlock &block) = 0;
  /// Only work that is already queued on `block.stream` may still use `memory`. The stream is the
  /// one that it was allocated for, unless all work on the memory is done.
  virtual void free(void *memory, const MemoryBlock &block) noexcept = 0;
  /// Gives unused memory back to the driver, which has run out. Kiln then tries once more.
  virtual void reclaim() noexcept {}

  /// Whether `allocate` accepts a stream that is capturing, and keeps that memory for the graph
  /// even after `free`. If not, Kiln asks for lasting blocks, and frees them once the graph is
  /// gone.
  virtual bool follows_captures() const { return false; }
  /// Whether `free` makes no use of the stream, which may then be destroyed or capturing. If so, a
  /// Plan is freed at once, and if not, by a later call once its work is done.
  virtual bool frees_on_host() const { return false; }
};

/// Sets the allocator of every GPU, from now on. Null goes back to Kiln's own. Each block is freed
/// by the allocator that it came from, so call `release_memory` before an earlier one stops
/// working.
KILN_API void set_allocator(std::shared_ptr<Allocator> allocator);

/// Waits for the GPUs, and frees all of Kiln's memory on them that no Plan or graph needs. Throws
/// ErrorKind::device while a graph is being captured.
KILN_API void release_memory();

} // namespace kiln
