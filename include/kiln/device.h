#pragma once

// Devices and memory, for programs that have no CUDA code of their own. Kernels do not depend on
// these classes: they take a Tensor over anyone's memory.

#include <kiln/api.h>
#include <kiln/dtype.h>
#include <kiln/tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// A GPU, or the emulator.
class KILN_API Device {
public:
  /// The first GPU that Kiln supports, or else the emulator.
  static Device best();
  static Device emulator() { return Device(-1); }
  /// Throws ErrorKind::device if the driver or that GPU is missing, or Kiln does not support it.
  static Device cuda(int ordinal = 0);

  bool is_emulator() const { return ordinal_ < 0; }
  std::string name() const;
  /// The target that calls on this device are compiled for: "sm80", "sm86", "sm90" or "sm100".
  /// Throws ErrorKind::device if KILN_TARGET names one that it cannot run.
  std::string target() const;
  /// Every target whose code this device can run.
  std::vector<std::string> targets() const;

  /// Waits for the work queued on `stream`.
  void synchronize(Stream stream = nullptr) const;
  /// The seconds that the device takes over what `launches` queues on `stream`. Waits for it.
  double time(const std::function<void()> &launches, Stream stream = nullptr) const;

  bool operator==(const Device &) const = default;

private:
  friend class Buffer;
  explicit Device(int ordinal) : ordinal_(ordinal) {}
  int ordinal_;
};

/// A dense tensor that owns its memory. Copies share the memory. Transfers are ordered with the
/// default stream and return when they are done; synchronize any other stream first.
class KILN_API Buffer {
public:
  /// Filled with zeros.
  Buffer(const Device &device, DType dtype, const Dims &shape);

  const Tensor &tensor() const { return tensor_; }
  operator const Tensor &() const { return tensor_; }

  /// Each takes one value per element, in row-major order, and converts it to the buffer's dtype.
  /// Floats round to nearest. A value that an integer dtype cannot hold is an error.
  Buffer &write(std::span<const float> values);
  Buffer &write(std::span<const int32_t> values);
  Buffer &write(std::span<const int64_t> values);

  std::vector<float> floats() const;
  /// For a buffer of booleans or integers.
  std::vector<int64_t> ints() const;

  /// A copy on `device`. The emulator's memory is host memory, so a copy there can be read
  /// directly.
  Buffer to(const Device &device) const;

private:
  struct Memory;
  std::shared_ptr<Memory> memory_;
  Tensor tensor_;
};

/// The work that the emulator has done. Bytes are those of global memory.
struct EmulatorCounters {
  struct Traffic {
    uint64_t bytes_read = 0;
    uint64_t bytes_written = 0;
  };
  Traffic total;
  /// By the name of the kernel's parameter. Kiln's own memory is "(plan)" and "(counters)".
  std::map<std::string, Traffic> tensors;
  uint64_t mma_flops = 0;
  uint64_t instructions = 0; ///< Once for each warp that executes one.
  uint64_t launches = 0;
};

/// Since the process began, or since the last reset.
KILN_API EmulatorCounters emulator_counters();
KILN_API void reset_emulator_counters();

} // namespace kiln
