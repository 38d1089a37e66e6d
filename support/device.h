#pragma once

#include "support/device_memory.h"
#include "support/fault_record.h"

#include <kiln/dtype.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kiln::runtime {

struct DeviceProperties {
  std::string name;
  int compute_capability = 0; ///< 90 for an H100.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  bool checks_regions = false; ///< Whether a Launch must list them.
};

/// A tiled TMA view of a tensor, innermost dimension first. Elements out of bounds load as zeros.
struct TensorMapSpec {
  void *address = nullptr;
  DType dtype = DType::f16;
  int rank = 0;
  std::array<uint64_t, 5> extents{};
  std::array<uint64_t, 5> byte_strides{}; ///< Entry 0 is unused: the innermost dimension is dense.
  std::array<uint32_t, 5> box{};
  int swizzle_bytes = 0; ///< 0, 32, 64 or 128.

  bool operator==(const TensorMapSpec &) const = default;
};

/// An encoded TensorMapSpec, which only the device that made it can read.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> bytes{};
};

/// Global memory that a launch may touch. The emulator reports any access outside these.
struct MemoryRegion {
  std::string_view name;
  void *begin = nullptr;
  size_t bytes = 0;
  bool writable = false;
  bool is_discarded = false; ///< What is written there does not matter, so accesses may race.
};

struct Launch {
  std::array<uint32_t, 3> blocks{1, 1, 1};
  uint32_t threads = 0;
  uint32_t cluster = 1;             ///< Blocks per cluster, along x.
  uint32_t shared_bytes = 0;        ///< Dynamic shared memory.
  std::span<void *const> arguments; ///< One pointer per kernel parameter, to its value.
  std::span<const MemoryRegion> regions;
  StreamHandle stream = nullptr;
  bool starts_early = false; ///< See compiler::Entry.
};

/// One kernel of a loaded module. It keeps the module alive, and any thread may launch it.
class Function {
public:
  virtual ~Function() = default;
  virtual void launch(const Launch &launch) = 0;
};

class Module {
public:
  virtual ~Module() = default;
  /// `shared_bytes` is the most dynamic shared memory that a launch will ask for.
  virtual std::unique_ptr<Function> function(std::string_view name, uint32_t shared_bytes) = 0;
};

/// Where kernels run: a CUDA context or the emulator. Failures throw kiln::Error.
class Device {
public:
  virtual ~Device() = default;

  virtual const DeviceProperties &properties() const = 0;

  /// Turns PTX into the image that `load` takes. Images are worth caching under `image_kind`,
  /// which is empty where the image is the PTX itself.
  virtual std::string assemble(std::string_view ptx) = 0;
  virtual std::string image_kind() const = 0;
  virtual std::shared_ptr<Module> load(std::string_view image) = 0;

  virtual TensorMap encode(const TensorMapSpec &spec) = 0;

  /// It may be asked for during the capture of a graph.
  virtual FaultRecord &fault_record() = 0;

  /// Memory aligned to 256 bytes, with unspecified contents.
  virtual void *allocate(size_t bytes) = 0;
  virtual void free(void *memory) noexcept = 0;
  /// Both copies return when the data has arrived.
  virtual void copy_to_device(void *to, const void *from, size_t bytes) = 0;
  virtual void copy_to_host(void *to, const void *from, size_t bytes) = 0;
  virtual void synchronize(StreamHandle stream) = 0;

  /// `allocate`, with an owner.
  std::shared_ptr<void> allocate_shared(size_t bytes) {
    return {allocate(bytes), [this](void *memory) { free(memory); }};
  }

  virtual bool is_capturing(StreamHandle stream) = 0;
  virtual void zero(void *memory, size_t bytes, StreamHandle stream) = 0;

  // These are aligned like `allocate`, and throw ErrorKind::memory. They wait for no work of the
  // host's, and may be captured in a graph. Ask for nothing more while holding a Scratch.

  virtual Scratch scratch(StreamHandle stream) = 0;
  virtual Loan borrow(size_t bytes, StreamHandle stream) = 0;
  /// Its first use must be a write on `stream`.
  virtual std::shared_ptr<KeptMemory> keep(size_t bytes, StreamHandle stream) = 0;

  /// The seconds that the device takes over what `launches` queues on `stream`.
  virtual double time(const std::function<void()> &launches, StreamHandle stream) {
    auto start = std::chrono::steady_clock::now();
    launches();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

} // namespace kiln::runtime
