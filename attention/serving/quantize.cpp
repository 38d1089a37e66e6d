#include <kiln/serving.h>

#include "attention/serving/checks.h"
#include "attention/serving/tracing.h"
#include "kernels/serving/quantize.h"
#include "runtime/workspace.h"

#include <array>

namespace kiln {

using namespace serving;

namespace {

constexpr const char *quantize_schedule = "stages=2, outer_stages=3";

} // namespace

void quantize(const QuantizeArguments &arguments, Stream stream) {
  const auto &[x, out, scales, hadamard] = arguments;
  expect_16_bit_tokens("x", x);
  const Dims &dims = x.shape();
  expect_tensor("out", out, DType::e4m3, dims);
  expect_scales("scales", scales, dims[0], dims[1], dims[2]);
  expect_few_work_items(dims[0] * dims[1] * ceil_divide(dims[2], Scales::block) *
                        ceil_divide(dims[3], kernels::quantize_tile_n));
  if (scales.elements() == 0)
    return;

  const runtime::Workspace workspace(scales, scales.elements() * sizeof(float), stream);
  const Tensor maxima(workspace.data(), DType::f32, scales.shape());
  const std::array<Binding, 4> own{
      {{"x", x}, {"out", out}, {"scales", scales}, {"maxima", maxima}}};
  const Bindings bindings(own);
  const kernels::QuantizeClass shape{x.dtype(), dims[3], hadamard};
  runtime::fill_zero(maxima, stream);
  if (x.elements() != 0)
    kernel_for<kernels::find_maxima>("quantize_maxima", shape, quantize_schedule)
        .launch(bindings, stream);
  kernel_for<kernels::divide_by_scales>("quantize", shape, quantize_schedule)
      .launch(bindings, stream);
}

} // namespace kiln
