#pragma once

// What the examples share: random inputs, timing and reporting.

#include <kiln/device.h>
#include <kiln/error.h>
#include <kiln/reference.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

/// bf16 values from the standard normal distribution.
inline kiln::Buffer random_buffer(const kiln::Device &device, const kiln::Dims &shape) {
  static std::mt19937 random;
  kiln::Buffer buffer(device, kiln::DType::bf16, shape);
  std::vector<float> values(buffer.tensor().elements());
  std::ranges::generate(
      values, [normal = std::normal_distribution<float>()]() mutable { return normal(random); });
  return buffer.write(values);
}

/// The emulator's times mean nothing, so it runs `launch` only once.
inline double median_seconds(const kiln::Device &device, const std::function<void()> &launch) {
  std::vector<double> times(device.is_emulator() ? 1 : 51);
  std::ranges::generate(times, [&] { return device.time(launch); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

inline void print_speed(const kiln::Device &device, double flops,
                        const std::function<void()> &launch) {
  if (device.is_emulator())
    return;
  const double seconds = median_seconds(device, launch);
  std::printf("Speed: %.3f ms, %.0f TFLOP/s\n", seconds * 1e3, flops / seconds / 1e12);
}

/// Each returns the program's exit status.
inline int report(const kiln::reference::Accuracy &accuracy) {
  std::printf("Check against the f64 reference %s\n", accuracy.to_string().c_str());
  return accuracy.passed() ? 0 : 1;
}

inline int report(const kiln::reference::GradientAccuracy &accuracy) {
  std::printf("Gradients against the f64 reference\n%s\n", accuracy.to_string().c_str());
  return accuracy.passed() ? 0 : 1;
}

inline int report(const kiln::Error &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
