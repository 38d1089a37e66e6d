#pragma once

#include <kiln/attention.h>
#include <kiln/kiln.h>

#include <deque>

namespace kiln::test {

/// A kiln_call over the tensors of a C++ call.
class CCall : public kiln_call {
public:
  CCall(const kiln_attention *handle, const AttentionArguments &arguments,
        const std::vector<Binding> &values = {})
      : kiln_call{.size = sizeof(kiln_call), .attention = handle}, bindings_(convert(values)) {
    q = convert(arguments.q);
    k = convert(arguments.k);
    v = convert(arguments.v);
    out = convert(arguments.out);
    lse = convert(arguments.lse);
    sinks = convert(arguments.sinks);
    bindings = bindings_.data();
    binding_count = bindings_.size();
    dropout_seed = arguments.dropout.seed.value_or(0);
    has_dropout_seed = arguments.dropout.seed.has_value();
    dropout_probability = arguments.dropout.probability;
    scale = arguments.scale.value_or(0);
    has_scale = arguments.scale.has_value();
    q_offsets = convert(arguments.sequences.q_offsets);
    k_offsets = convert(arguments.sequences.k_offsets);
    k_lengths = convert(arguments.sequences.k_lengths);
    page_table = convert(arguments.sequences.page_table);
    q_scales = convert(arguments.scales.q);
    k_scales = convert(arguments.scales.k);
    v_scales = convert(arguments.scales.v);
  }
  CCall(const CCall &) = delete;

  void add(const GradientArguments &gradients) {
    dout = convert(gradients.dout);
    dq = convert(gradients.dq);
    dk = convert(gradients.dk);
    dv = convert(gradients.dv);
    dlse = convert(gradients.dlse);
    dsinks = convert(gradients.dsinks);
    table_gradients_ = convert(gradients.tables);
    table_gradients = table_gradients_.data();
    table_gradient_count = table_gradients_.size();
  }

  /// Kiln asks the driver where memory is, so the device is always given as the CPU.
  kiln_tensor *convert(const std::optional<Tensor> &tensor) {
    if (!tensor)
      return nullptr;
    constexpr uint8_t codes[] = {KILN_DL_BOOL,          KILN_DL_INT,    KILN_DL_INT,
                                 KILN_DL_FLOAT,         KILN_DL_BFLOAT, KILN_DL_FLOAT,
                                 KILN_DL_FLOAT8_E4M3FN, KILN_DL_FLOAT,  KILN_DL_INT};
    const auto bits = static_cast<uint8_t>(8 * size_of(tensor->dtype()));
    return &tensors_.emplace_back(
        kiln_tensor{.data = tensor->data(),
                    .device = {KILN_DL_CPU, 0},
                    .ndim = tensor->rank(),
                    .dtype = {codes[static_cast<int>(tensor->dtype())], bits, 1},
                    .shape = &dims_.emplace_back(tensor->shape())[0],
                    .strides = &dims_.emplace_back(tensor->strides())[0]});
  }

private:
  /// A parameter's name ends in a null character.
  std::vector<kiln_binding> convert(const std::vector<Binding> &values) {
    std::vector<kiln_binding> converted;
    for (const auto &[name, value] : values)
      if (const int64_t *integer = std::get_if<int64_t>(&value))
        converted.push_back({.name = name.begin(), .kind = KILN_BIND_INTEGER, .integer = *integer});
      else if (const double *real = std::get_if<double>(&value))
        converted.push_back({.name = name.begin(), .kind = KILN_BIND_REAL, .real = *real});
      else
        converted.push_back({.name = name.begin(),
                             .kind = KILN_BIND_TENSOR,
                             .tensor = convert(std::get<Tensor>(value))});
    return converted;
  }

  std::deque<Dims> dims_;
  std::deque<kiln_tensor> tensors_;
  std::vector<kiln_binding> bindings_, table_gradients_;
};

} // namespace kiln::test

#define ASSERT_OK(call) ASSERT_EQ(call, KILN_OK) << kiln_last_error()
/// The message must hold the fragment.
#define EXPECT_FAILS(call, status, fragment)                                                       \
  do {                                                                                             \
    EXPECT_EQ(call, KILN_ERROR_##status);                                                          \
    EXPECT_THAT(kiln_last_error(), testing::HasSubstr(fragment));                                  \
  } while (false)
