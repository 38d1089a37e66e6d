#include "attention/serving/call.h"

#include <kiln/serving.h>

namespace kiln {

using namespace attention;

namespace {

/// sm86 has room for only one stage of f32 tiles.
const char *merge_options(const MergeClass &shape) {
  return shape.dtype == DType::f32 ? "stages=1, outer_stages=3"
                                   : "stages=3, outer_stages=3, staged_store=2";
}

/// Views tensors with the longest of batch, heads and queries as their rows, so that one query for
/// each sequence still fills tiles. The constructor does so for the parts and the sinks.
class ByLongest {
public:
  ByLongest(RecipeBuilder &recipe, bool has_sinks)
      : recipe_(recipe), shape_(recipe["a_out"].shape(4)) {
    const Size batch = shape_[0], heads = shape_[1], queries = shape_[2];
    const Size by_heads = heads > max(batch, queries);
    longest_ = recipe.hold(2 - by_heads - 2 * (batch > queries) * (1 - by_heads));
    view({"a_out", "a_lse", "b_out", "b_lse"});
    const Sizes viewed = recipe["a_out"].shape(4);
    limit_work_items(recipe, viewed[0] * viewed[1] * ceil_divide(viewed[2], merge_tile_m) *
                                 ceil_divide(viewed[3], merge_tile_n));
    if (has_sinks) {
      const ValueRef repeated = recipe.resized(recipe["sinks"], {heads, batch, queries});
      recipe.define("sinks", recipe.transposed(repeated, 0, 1));
      view({"sinks"});
    }
  }

  /// The shape of the parts as they were given.
  const Sizes &shape() const { return shape_; }

  void view(std::initializer_list<const char *> names) {
    for (const char *name : names)
      recipe_.define(name, recipe_.transposed(recipe_[name], longest_, 2));
  }
  void view_as_column(const char *name) {
    view({name});
    recipe_.define(name, recipe_.column(recipe_[name], 3));
  }

private:
  RecipeBuilder &recipe_;
  Sizes shape_;
  Size longest_ = 2;
};

void add_merge_backward(RecipeBuilder &recipe, Target target, const MergeClass &shape) {
  ByLongest by_longest(recipe, shape.has_sinks);
  by_longest.view({"dout", "da_out", "db_out"});
  if (shape.has_lse)
    by_longest.view({"dlse"});
  by_longest.view_as_column("da_lse");
  by_longest.view_as_column("db_lse");
  const Size batch = by_longest.shape()[0], heads = by_longest.shape()[1],
             queries = by_longest.shape()[2];
  std::optional<ValueRef> by_row;
  if (shape.has_dsinks) {
    by_row = recipe.cut(DType::f32, {heads, batch, queries});
    recipe.define("dsinks_by_row", recipe.transposed(*by_row, 0, 1));
    by_longest.view_as_column("dsinks_by_row");
  }
  recipe.launch(
      trace_serving(
          target, "merge_backward", [&] { merge_parts_backward(shape); }, merge_options(shape)),
      batch * heads * queries);
  if (by_row) {
    const Size count = recipe.define("count", batch * queries);
    recipe.define("dsinks_by_row", recipe.reshaped(*by_row, DType::f32, {heads, count}));
    recipe.define("dsinks", recipe.column(recipe["dsinks"], 1));
    recipe.launch(trace_serving(target, "merge_dsinks", [] { sum_dsinks(256); }));
  }
}

template <bool IsBackward>
Candidates merge_candidates(const MergeClass &shape) {
  return {merge_name(shape, IsBackward)};
}

void expect_parts(const MergeArguments &arguments) {
  const Tensor &out = arguments.a.out;
  expect_float_tokens("a.out", out);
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

void attention::add_merge(RecipeBuilder &recipe, Target target, const MergeClass &shape) {
  ByLongest by_longest(recipe, shape.has_sinks);
  by_longest.view({"out"});
  if (shape.has_remainders)
    by_longest.view({"a_remainder", "b_remainder"});
  if (shape.has_lse)
    by_longest.view_as_column("lse");
  recipe.launch(
      trace_serving(target, merge_kernel, [&] { merge_parts(shape); }, merge_options(shape)));
}

void merge(const MergeArguments &arguments, Stream stream) {
  const auto &[a, b, out, lse, sinks] = arguments;
  expect_parts(arguments);
  expect_like("out", out, a.out);
  expect_like("lse", lse, a.lse);
  const Tensor none;
  call_serving<add_merge, merge_candidates<false>>(
      MergeClass{out.dtype(), sinks.has_value(), lse.has_value()},
      {{"a_out", a.out},
       {"a_lse", a.lse},
       {"b_out", b.out},
       {"b_lse", b.lse},
       {"out", out},
       {"lse", lse.value_or(none)},
       {"sinks", sinks.value_or(none)}},
      out.elements() != 0, stream);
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
    fail_argument("'dsinks' is given, but the merge has no 'sinks'; pass them, or leave it out");
  if (dsinks)
    expect_like("dsinks", dsinks, *sinks);

  const Tensor none;
  call_serving<add_merge_backward, merge_candidates<true>>(
      MergeClass{dout.dtype(), sinks.has_value(), dlse.has_value(), dsinks.has_value()},
      {{"a_out", a.out},
       {"a_lse", a.lse},
       {"b_out", b.out},
       {"b_lse", b.lse},
       {"sinks", sinks.value_or(none)},
       {"dout", dout},
       {"dlse", dlse.value_or(none)},
       {"da_out", da.out},
       {"da_lse", da.lse},
       {"db_out", db.out},
       {"db_lse", db.lse},
       {"dsinks", dsinks.value_or(none)}},
      dout.elements() != 0 || (dsinks && dsinks->elements() != 0), stream);
}

} // namespace kiln
