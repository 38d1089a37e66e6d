#pragma once

// Matrix products. A weight is [outputs, inputs], as in torch.nn.Linear.

#include "activations.h"

#include <kiln/kernel.h>
#include <kiln/loops.h>

namespace examples {

using namespace kiln;

/// out = gelu(x w^T + bias)
inline Kernel linear_gelu(int outputs) {
  const Global X("x", DType::bf16, {dynamic, dynamic}), W("w", DType::bf16, {outputs, dynamic});
  const Global Out("out", DType::bf16, {dynamic, outputs});
  const Table<BFloat16, 1> bias("bias");
  constexpr int m = 128, n = 256, k = 64;

  return Kernel("linear_gelu", [&] {
    // Eight panels of weights stay in L2 while all the rows pass them.
    work_loop({(X.extent(0) + m - 1) / m, (outputs + n - 1) / n}, 8, [&](Int i, Int j) {
      const Range rows{i * m, m}, columns{j * n, n};
      const Tile sums =
          loop(tiles(X.extent(1), k), zeros(m, n), [&](const Columns &inner, const Tile &acc) {
            return dot(load(X, rows, inner), transpose(load(W, columns, inner)), acc);
          });
      store(Out, rows.first, columns.first,
            map_at(rows.first, columns.first, sums,
                   [&](Float sum, Int, Int column) { return gelu(sum + bias(column)); }));
    });
  });
}

/// out = x w^T, for an output too small to fill the GPU. Each of `splits` work items sums a part of
/// the inputs, and the last to finish adds the parts up, always in the same order. `arrivals` has a
/// zero for each tile of the output, and is left so.
inline Kernel split_product(int splits) {
  const Global X("x", DType::bf16, {dynamic, dynamic}), W("w", DType::bf16, {dynamic, dynamic});
  const Global Out("out", DType::bf16, {dynamic, dynamic});
  const Global Parts("parts", DType::f32, {splits, dynamic, dynamic});
  const Global Arrivals("arrivals", DType::i32, {dynamic, dynamic});
  constexpr int m = 64, n = 64, k = 64;

  return Kernel("split_product", [&] {
    const Int share = (X.extent(1) + splits * k - 1) / (splits * k) * k;
    const auto work = [&](Int split, Int i, Int j) {
      const Range rows{i * m, m}, columns{j * n, n};
      const auto multiply = [&](const Columns &inner, const Tile &acc) {
        return dot(load(X, rows, inner), transpose(load(W, columns, inner)), acc);
      };
      const Tiles own = within(tiles(X.extent(1), k), split * share, (split + 1) * share);
      store(Parts[split], rows.first, columns.first, loop(own, zeros(m, n), multiply));

      when(arrives_last(Arrivals, i, j, splits), [&] {
        const auto add = [&](const Columns &part, const Tile &sum) {
          return sum + load(Parts[part.first], rows, columns);
        };
        store(Out, rows.first, columns.first, loop(tiles(splits, 1), zeros(m, n), add));
      });
    };
    work_loop({splits, (X.extent(0) + m - 1) / m, (W.extent(0) + n - 1) / n}, 1, work);
  });
}

/// q = x wq^T, k = x wk^T and v = x wv^T, which share each tile of x.
inline Kernel qkv_projections(int outputs) {
  const auto weight = [&](const char *name) {
    return Global(name, DType::bf16, {outputs, dynamic});
  };
  const auto result = [&](const char *name) {
    return Global(name, DType::bf16, {dynamic, outputs});
  };
  const Global X("x", DType::bf16, {dynamic, dynamic});
  constexpr int m = 128, n = 128, depth = 64;

  return Kernel("qkv_projections", [&] {
    work_loop({(X.extent(0) + m - 1) / m, (outputs + n - 1) / n}, 8, [&](Int i, Int j) {
      const Range rows{i * m, m}, columns{j * n, n};
      const auto step = [&](const Columns &inner, const Tile &q, const Tile &k, const Tile &v) {
        const Tile x = load(X, rows, inner);
        const auto add = [&](const char *name, const Tile &acc) {
          return dot(x, transpose(load(weight(name), columns, inner)), acc);
        };
        return std::tuple{add("wq", q), add("wk", k), add("wv", v)};
      };
      const Tile none = zeros(m, n);
      const auto [q, k, v] = loop(tiles(X.extent(1), depth), std::tuple{none, none, none}, step);
      store(result("q"), rows.first, columns.first, q);
      store(result("k"), rows.first, columns.first, k);
      store(result("v"), rows.first, columns.first, v);
    });
  });
}

} // namespace examples
