#include <kiln/serving.h>

#include "attention/serving/call.h"

namespace kiln {

using namespace attention;

namespace {

void add_quantize(RecipeBuilder &recipe, Target target, const QuantizeClass &shape) {
  const char *options =
      shape.dtype == DType::f32 ? "stages=1, outer_stages=2" : "stages=2, outer_stages=3";
  const Sizes x = recipe["x"].shape(4);
  const Size items =
      x[0] * x[1] * ceil_divide(x[2], Scales::block) * ceil_divide(shape.dim, quantize_tile_n);
  limit_work_items(recipe, items);
  recipe.zero(recipe.define("maxima", recipe.cut(DType::f32, recipe["scales"].shape(3))));
  recipe.launch(
      trace_serving(target, "quantize_maxima", [&] { find_maxima(shape); }, options), items);
  recipe.launch(trace_serving(target, "quantize", [&] { divide_by_scales(shape); }, options));
}

Candidates quantize_candidates(const QuantizeClass &shape) { return {quantize_name(shape)}; }

} // namespace

void quantize(const QuantizeArguments &arguments, Stream stream) {
  const auto &[x, out, scales, hadamard] = arguments;
  expect_float_tokens("x", x);
  const Dims &dims = x.shape();
  expect_tensor("out", out, DType::e4m3, dims);
  expect_block_scales("scales", scales, dims[0], dims[1], dims[2]);
  call_serving<add_quantize, quantize_candidates>(QuantizeClass{x.dtype(), dims[3], hadamard},
                                                  {{"x", x}, {"out", out}, {"scales", scales}},
                                                  scales.elements() != 0, stream);
}

} // namespace kiln
