#pragma once

// Kernels in which each output needs only one or two elements of each input. A width is a multiple
// of 8.

#include "activations.h"

#include <kiln/kernel.h>
#include <kiln/loops.h>

namespace examples {

using namespace kiln;

/// Stores `compute(rows, columns)` to each tile of a [rows, width] tensor.
template <class Compute>
void fill(const Global &Out, const Compute &compute) {
  constexpr int m = 64, n = 128;
  work_loop({(Out.extent(1) + n - 1) / n, (Out.extent(0) + m - 1) / m}, 1, [&](Int j, Int i) {
    store(Out, i * m, j * n, compute(Range{i * m, m}, Range{j * n, n}));
  });
}

/// out = silu(gate) * up
inline Kernel silu_and_multiply(int width) {
  const Global Gate("gate", DType::bf16, {dynamic, width}), Up("up", DType::bf16, {dynamic, width});
  return Kernel("silu_and_multiply", [&] {
    fill(Global("out", DType::bf16, {dynamic, width}),
         [&](const Range &rows, const Range &columns) {
           return map([](const Float &gate, const Float &up) { return gate * sigmoid(gate) * up; },
                      load(Gate, rows, columns), load(Up, rows, columns));
         });
  });
}

/// out = dropout(gelu(x + bias)) + residual
inline Kernel bias_gelu_dropout_residual(int width) {
  const Global X("x", DType::bf16, {dynamic, width}),
      Residual("residual", DType::bf16, {dynamic, width});
  const Table<BFloat16, 1> bias("bias");
  const Scalar<float> probability("probability");
  const Scalar<int32_t> seed("seed");

  return Kernel("bias_gelu_dropout_residual", [&] {
    const Int threshold(probability * 0x1p31);
    const auto element = [&](Float x, Int row, Int column) {
      const Bool is_kept = random_bits<Int>(seed, row, column) >= threshold;
      return select(is_kept, gelu(x + bias(column)) / (1 - probability), 0);
    };
    fill(Global("out", DType::bf16, {dynamic, width}),
         [&](const Range &rows, const Range &columns) {
           return map_at(rows.first, columns.first, load(X, rows, columns), element) +
                  load(Residual, rows, columns);
         });
  });
}

/// Rotates elements i and i + dim / 2 of each head of x, which is [heads, tokens, dim], by the
/// angle whose cosine and sine are in two [tokens, dim / 2] tables. `dim` is a multiple of 16, up
/// to 256.
inline Kernel rotary_embedding(int dim) {
  const int half = dim / 2;
  const Global X("x", DType::bf16, {dynamic, dynamic, dim}),
      Out("out", DType::bf16, {dynamic, dynamic, dim});
  const Global Cos("cos", DType::bf16, {dynamic, half}), Sin("sin", DType::bf16, {dynamic, half});
  constexpr int m = 64;

  return Kernel("rotary_embedding", [&] {
    work_loop({(X.extent(1) + m - 1) / m, X.extent(0)}, 1, [&](Int tile, Int head) {
      const Range tokens{tile * m, m};
      const Tile low = load(X[head], tokens, {0, half}), high = load(X[head], tokens, {half, half});
      const Tile cosines = load(Cos, tokens, {0, half}), sines = load(Sin, tokens, {0, half});
      store(Out[head], tokens.first, 0, low * cosines - high * sines);
      store(Out[head], tokens.first, half, high * cosines + low * sines);
    });
  });
}

} // namespace examples
