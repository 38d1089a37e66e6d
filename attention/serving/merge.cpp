#include <kiln/serving.h>

#include "attention/serving/checks.h"
#include "attention/serving/tracing.h"
#include "kernels/parameters.h"
#include "kernels/serving/merge.h"
#include "runtime/workspace.h"

#include <algorithm>

namespace kiln {

using namespace serving;

namespace {

constexpr const char *schedule = "stages=3, outer_stages=3, staged_store=2";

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
                            ceil_divide(shape[longest_], kernels::merge_tile_m) *
                            ceil_divide(shape[3], kernels::merge_tile_n));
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
  kernel_for<kernels::merge_parts>(
      "merge", kernels::MergeClass{out.dtype(), sinks.has_value(), lse.has_value()}, schedule)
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
    kernel_for<kernels::merge_parts_backward>(
        "merge_backward",
        kernels::MergeClass{dout.dtype(), sinks.has_value(), dlse.has_value(), dsinks.has_value()},
        schedule)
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
    kernel_for<kernels::sum_dsinks>("merge_dsinks", 256)
        .launch({{"dsinks_by_row", Tensor(by_row->data(), DType::f32, {heads, rows_per_head})},
                 {"count", rows_per_head},
                 {"dsinks", kernels::as_column(*dsinks)}},
                stream);
}

} // namespace kiln
