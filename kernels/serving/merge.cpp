#include <kiln/serving.h>

#include "kernels/parameters.h"
#include "kernels/serving/checks.h"
#include "kernels/serving/tracing.h"
#include "runtime/workspace.h"

#include <algorithm>
#include <cmath>

namespace kiln {

using namespace serving;

namespace {

constexpr int m = 128, n = 64;
constexpr const char *schedule = "stages=3, outer_stages=3, staged_store=2";

struct MergeClass {
  DType dtype;
  bool has_sinks;
  bool has_lse; ///< Forward, whether `lse` is written; backward, whether `dlse` is read.
  bool has_dsinks = false;

  auto operator<=>(const MergeClass &) const = default;
};

/// Columns that say how a tile's rows divide their softmax.
struct Shares {
  Tile a, b, sink, lse;
};

Tile read_column(const TableOf<Float, 3> &table, const Int &i, const Int &j, const Int &first) {
  return map_at(first, 0, zeros(m, 1), [&](Float, Int row, Int) { return table(i, j, row); });
}

Shares find_shares(const MergeClass &shape, const Int &i, const Int &j, const Int &first) {
  const auto read = [&](const char *name) {
    return read_column(Table<float, 3>(name), i, j, first);
  };
  const Tile a = read("a_lse"), b = read("b_lse");
  const Tile sink = shape.has_sinks ? read("sinks") : zeros(m, 1) - INFINITY;
  const Tile top = map([](Float x, Float y, Float z) { return max(max(x, y), z); }, a, b, sink);
  const auto weight = [&](const Tile &lse) {
    return map([](Float x, Float most) { return select(x == -INFINITY, 0, exp(x - most)); }, lse,
               top);
  };
  const Tile of_a = weight(a), of_b = weight(b), of_sink = weight(sink);
  const Tile sum = map([](Float x) { return select(x == 0, 1, x); }, of_a + of_b + of_sink);
  return {of_a / sum, of_b / sum, of_sink / sum,
          map([](Float most, Float x) { return most + log(x); }, top, sum)};
}

/// A part without a share may hold NaN.
Tile weighted(const Tile &share, const Tile &values) {
  return map([](Float w, Float x) { return select(w == 0, 0, w * x); }, share, values);
}

void merge_kernel(const MergeClass &shape) {
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), Out = tokens("out");
  const Global LSE("lse", DType::f32, by_heads(1));

  work_loop({ceil_divide(A.extent(3), n), ceil_divide(A.extent(2), m), A.extent(1), A.extent(0)}, 1,
            [&](Int column_tile, Int tile, Int j, Int i) {
              const Range rows{tile * m, m}, dims{column_tile * n, n};
              const Shares shares = find_shares(shape, i, j, rows.first);
              store(Out[i][j], rows.first, dims.first,
                    weighted(shares.a, load(A[i][j], rows, dims)) +
                        weighted(shares.b, load(B[i][j], rows, dims)));
              if (shape.has_lse) // All but the first column's are past the end.
                store(LSE[i][j], rows.first, column_tile, shares.lse);
            });
}

void backward_kernel(const MergeClass &shape) {
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), dO = tokens("dout");
  const Global dA = tokens("da_out"), dB = tokens("db_out");

  work_loop(
      {ceil_divide(A.extent(2), m), A.extent(1), A.extent(0)}, 1, [&](Int tile, Int j, Int i) {
        const Range rows{tile * m, m};
        const Shares shares = find_shares(shape, i, j, rows.first);
        const auto step = [&](const Columns &dims, const Tile &along_a, const Tile &along_b) {
          const Tile dout = load(dO[i][j], rows, dims);
          store(dA[i][j], rows.first, dims.first, weighted(shares.a, dout));
          store(dB[i][j], rows.first, dims.first, weighted(shares.b, dout));
          return std::tuple{along_a + row_sums(dout * load(A[i][j], rows, dims)),
                            along_b + row_sums(dout * load(B[i][j], rows, dims))};
        };
        const auto [along_a, along_b] =
            loop(tiles(A.extent(3), n), std::tuple{zeros(m, 1), zeros(m, 1)}, step);

        // The three logits are a softmax's scores, whose dP is dout . out for a part and 0 for a
        // sink.
        const Tile dlse =
            shape.has_lse ? read_column(Table<float, 3>("dlse"), i, j, rows.first) : zeros(m, 1);
        const Tile base = dlse - (weighted(shares.a, along_a) + weighted(shares.b, along_b));
        const auto store_column = [&](const char *name, const Tile &column) {
          store(Global(name, DType::f32, by_heads(1))[i][j], rows.first, 0, column);
        };
        store_column("da_lse", weighted(shares.a, base + along_a));
        store_column("db_lse", weighted(shares.b, base + along_b));
        if (shape.has_dsinks)
          store_column("dsinks_by_row", weighted(shares.sink, base));
      });
}

/// One block sums each head's rows, so the order is always the same.
void sum_kernel(int width) {
  const Table<float, 2> by_row("dsinks_by_row");
  const Scalar<int32_t> count("count");
  const Global Sums("dsinks", DType::f32, {dynamic, 1});
  work_loop({Sums.extent(0)}, 1, [&](Int h) {
    const auto read = [&](Float, Int, Int row) { return select(row < count, by_row(h, row), 0); };
    const auto add = [&](const Columns &rows, const Tile &sum) {
      return sum + row_sums(map_at(0, rows.first, zeros(1, width), read));
    };
    store(Sums, h, 0, loop(tiles(count, width), zeros(1, 1), add));
  });
}

/// Views with the longest of batch, heads and queries as their rows, so that one query for each
/// sequence still fills tiles.
class ByLongest {
public:
  explicit ByLongest(const Dims &shape) : shape_{shape[0], shape[1], shape[2]} {
    for (int dim : {0, 1})
      if (shape[dim] > shape[longest_])
        longest_ = dim;
    if (shape[longest_] != 0)
      expect_few_work_items(shape[0] * shape[1] * shape[2] / shape[longest_] *
                            ceil_divide(shape[longest_], m) * ceil_divide(shape[3], n));
  }

  Tensor operator()(const std::optional<Tensor> &tensor) const {
    return tensor ? tensor->transposed(longest_, 2) : Tensor();
  }
  Tensor column(const std::optional<Tensor> &lse) const {
    return lse ? kernels::as_column((*this)(lse)) : Tensor();
  }
  Tensor for_each_row(const std::optional<Tensor> &sinks) const {
    return sinks ? (*this)(Tensor(sinks->data(), DType::f32, shape_, {0, sinks->strides()[0], 0}))
                 : Tensor();
  }

private:
  Dims shape_;
  int longest_ = 2;
};

void expect_parts(const MergeArguments &arguments) {
  const Tensor &out = arguments.a.out;
  expect_16_bit_tokens("a.out", out);
  const Dims &shape = out.shape();
  expect_tensor("a.lse", arguments.a.lse, DType::f32, {shape[0], shape[1], shape[2]});
  expect_tensor("b.out", arguments.b.out, out.dtype(), shape);
  expect_tensor("b.lse", arguments.b.lse, DType::f32, arguments.a.lse.shape());
  if (arguments.sinks)
    expect_tensor("sinks", *arguments.sinks, DType::f32, {shape[1]});
}

void expect_like(const char *name, const std::optional<Tensor> &tensor, const Tensor &model) {
  if (tensor)
    expect_tensor(name, *tensor, model.dtype(), model.shape());
}

} // namespace

void merge(const MergeArguments &arguments, Stream stream) {
  const auto &[a, b, out, lse, sinks] = arguments;
  expect_parts(arguments);
  expect_like("out", out, a.out);
  expect_like("lse", lse, a.lse);
  if (out.elements() == 0)
    return;
  const ByLongest view(out.shape());
  kernel_for<merge_kernel>("merge", MergeClass{out.dtype(), sinks.has_value(), lse.has_value()},
                           schedule)
      .launch({{"a_out", view(a.out)},
               {"a_lse", view(a.lse)},
               {"b_out", view(b.out)},
               {"b_lse", view(b.lse)},
               {"sinks", view.for_each_row(sinks)},
               {"out", view(out)},
               {"lse", view.column(lse)}},
              stream);
}

void merge_backward(const MergeArguments &arguments, const MergeGradients &gradients,
                    Stream stream) {
  const auto &[a, b, out, lse, sinks] = arguments;
  const auto &[dout, da, db, dlse, dsinks] = gradients;
  expect_parts(arguments);
  expect_like("dout", dout, a.out);
  expect_like("dlse", dlse, a.lse);
  expect_like("da.out", da.out, a.out);
  expect_like("da.lse", da.lse, a.lse);
  expect_like("db.out", db.out, a.out);
  expect_like("db.lse", db.lse, a.lse);
  if (dsinks && !sinks)
    refuse("'dsinks' is given, but the merge has no 'sinks'; pass them, or leave it out");
  if (dsinks)
    expect_like("dsinks", dsinks, *sinks);

  const Dims &shape = dout.shape();
  const int64_t heads = shape[1], rows_per_head = shape[0] * shape[2];
  std::optional<runtime::Workspace> workspace;
  std::optional<Tensor> by_row;
  if (dsinks && heads != 0) {
    workspace.emplace(*dsinks, heads * rows_per_head * sizeof(float), stream);
    by_row = Tensor(workspace->data(), DType::f32, {heads, shape[0], shape[2]}).transposed(0, 1);
  }
  if (const ByLongest view(shape); dout.elements() != 0)
    kernel_for<backward_kernel>(
        "merge_backward",
        MergeClass{dout.dtype(), sinks.has_value(), dlse.has_value(), dsinks.has_value()}, schedule)
        .launch({{"a_out", view(a.out)},
                 {"a_lse", view(a.lse)},
                 {"b_out", view(b.out)},
                 {"b_lse", view(b.lse)},
                 {"sinks", view.for_each_row(sinks)},
                 {"dout", view(dout)},
                 {"dlse", view(dlse)},
                 {"da_out", view(da.out)},
                 {"da_lse", view.column(da.lse)},
                 {"db_out", view(db.out)},
                 {"db_lse", view.column(db.lse)},
                 {"dsinks_by_row", view.column(by_row)}},
                stream);
  if (by_row)
    kernel_for<sum_kernel>("merge_dsinks", 256)
        .launch({{"dsinks_by_row", Tensor(by_row->data(), DType::f32, {heads, rows_per_head})},
                 {"count", rows_per_head},
                 {"dsinks", kernels::as_column(*dsinks)}},
                stream);
}

} // namespace kiln
