// Times a warm launch of attention, and the kernels of examples/kernels. test/e2e checks results.

#include "example.h"
#include "kernels/elementwise.h"
#include "kernels/products.h"
#include "kernels/rows.h"

#include <kiln/attention.h>
#include <kiln/masks.h>

#include <array>
#include <chrono>

namespace {

/// The median over batches of launches, each too short to fill the driver's queue.
double host_microseconds_per_launch(const kiln::Device &device) {
  const kiln::Attention attention({.mask = kiln::masks::causal()});
  const kiln::Buffer x = random_buffer(device, {1, 1, 128, 128}), out = x.to(device);
  const kiln::Buffer lse(device, kiln::DType::f32, {1, 1, 128});
  const kiln::AttentionArguments arguments{.q = x, .k = x, .v = x, .out = out, .lse = lse};
  const int count = device.is_emulator() ? 1 : 200;
  std::array<std::chrono::duration<double, std::micro>, 15> batches{};
  for (auto &batch : batches) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i)
      attention.forward(arguments);
    batch = std::chrono::steady_clock::now() - start;
    device.synchronize();
  }
  std::ranges::sort(batches);
  return batches[batches.size() / 2].count() / count;
}

} // namespace

int main() try {
  using namespace examples;
  const Device device = Device::best();
  const int rows = device.is_emulator() ? 128 : 8192, width = device.is_emulator() ? 256 : 14336;
  std::printf("Device: %s\n", device.name().c_str());
  std::printf("A warm launch takes the host %.2f us\n", host_microseconds_per_launch(device));

  const Buffer x = random_buffer(device, {rows, width}), y = random_buffer(device, {rows, width});
  const Buffer out(device, DType::bf16, {rows, width}), second = out.to(device),
                                                        third = out.to(device);
  const auto view = [](const Buffer &buffer, const Dims &shape) {
    return Tensor(buffer.tensor().data(), DType::bf16, shape);
  };
  const auto time = [&](const char *name, const Kernel &kernel, double work, const char *unit,
                        const std::vector<Binding> &bindings) {
    const double seconds = median_seconds(device, [&] { kernel.launch(bindings); });
    std::printf("%-28s %8.3f ms %6.0f %s\n", name, seconds * 1e3, work / seconds, unit);
  };

  const double gigabytes = 2e-9 * rows * width; // Of one tensor.
  const Dims folded{rows, width / 128, 128}, heads{width / 128, rows, 128}, angles{rows, 64};
  time("row_softmax", row_softmax(width), 2 * gigabytes, "GB/s",
       {{"x", view(x, folded)}, {"out", view(out, folded)}});
  time("add_rms_norm", add_rms_norm(width), 4 * gigabytes, "GB/s",
       {{"x", view(x, folded)},
        {"residual", view(y, folded)},
        {"weight", view(y, {width / 128, 128})},
        {"epsilon", 1e-5F},
        {"sum", view(second, folded)},
        {"out", view(out, folded)}});
  time("silu_and_multiply", silu_and_multiply(width), 3 * gigabytes, "GB/s",
       {{"gate", x}, {"up", y}, {"out", out}});
  time("bias_gelu_dropout_residual", bias_gelu_dropout_residual(width), 3 * gigabytes, "GB/s",
       {{"x", x},
        {"bias", view(y, {width})},
        {"residual", y},
        {"probability", 0.1F},
        {"seed", 7},
        {"out", out}});
  time("rotary_embedding", rotary_embedding(128), 2 * gigabytes, "GB/s",
       {{"x", view(x, heads)},
        {"cos", view(x, angles)},
        {"sin", view(y, angles)},
        {"out", view(out, heads)}});

  const Dims square{rows, rows};
  const double teraflops = 2e-12 * rows * rows * rows; // Of one product.
  const Buffer wq = random_buffer(device, square), wk = wq.to(device), wv = wq.to(device);
  time("linear_gelu", linear_gelu(rows), teraflops, "TFLOP/s",
       {{"x", view(x, square)}, {"w", wq}, {"bias", view(y, {rows})}, {"out", view(out, square)}});
  time("qkv_projections", qkv_projections(rows), 3 * teraflops, "TFLOP/s",
       {{"x", view(x, square)},
        {"wq", wq},
        {"wk", wk},
        {"wv", wv},
        {"q", view(out, square)},
        {"k", view(second, square)},
        {"v", view(third, square)}});
} catch (const kiln::Error &error) {
  return report(error);
}
