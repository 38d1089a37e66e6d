// Probes are small launches whose output on an H100 is on record.
#pragma once

#include "support/device.h"
#include "test/emulator/probes/arguments.h"

#include <optional>
#include <random>
#include <string>
#include <vector>

namespace kiln::emulator::test {

/// How far an f32 may be from the H100's.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Every probe kernel takes a tensor map, the input, the output and the arguments.
struct Probe {
  std::string name;
  std::string kernel;
  std::string ptx; ///< Empty for the kernels of kernels.cu.
  uint32_t threads = 128;
  uint32_t blocks = 1;
  uint32_t cluster = 1;

  std::vector<uint32_t> input;
  std::vector<uint32_t> output; ///< As it is before the launch.
  ProbeArguments arguments;
  /// Lies over the output or, for loads, over the input past what fills shared memory.
  std::optional<runtime::TensorMapSpec> map;
  bool maps_output = false;

  std::optional<Tolerance> tolerance; ///< Without one, the bits must be equal.
};

/// Its raw output, unlike that of the distributions, is the same in every standard library.
using Random = std::mt19937;

/// One for each form of the scalar and warp-wide instructions.
std::vector<Probe> scalar_probes();
/// Those of kernels.cu.
std::vector<Probe> kernel_probes();
std::vector<Probe> all_probes();

class ProbeRunner {
public:
  ProbeRunner(runtime::Device &device, std::string kernels_ptx)
      : device_(device), kernels_ptx_(std::move(kernels_ptx)) {}

  std::vector<uint32_t> run(const Probe &probe);

private:
  runtime::Device &device_;
  std::string kernels_ptx_;
  std::shared_ptr<runtime::Module> kernels_;
};

/// What is kept of an output: a hash, or every word in hexadecimal where there is a tolerance.
std::string record_of(const Probe &probe, const std::vector<uint32_t> &output);

std::string read_file(const std::string &path);

} // namespace kiln::emulator::test
