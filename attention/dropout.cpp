#include "kernels/dropout.h"
#include "attention/calls.h"

#include <cmath>
#include <limits>

namespace kiln {

using namespace attention;

namespace {

Generator<int64_t> generator_for(const Dropout &dropout) {
  expect_dropout(dropout);
  const auto dropped = static_cast<int64_t>(dropout.probability * 0x1p32);
  const int64_t threshold = std::numeric_limits<int32_t>::min() + dropped;
  if (dropout.seed_tensor)
    return {seed_is_on_device, seed_is_on_device, threshold};
  const auto [row, column] = row_and_column_seeds(dropout.seed.value_or(0));
  return {static_cast<int64_t>(row), static_cast<int64_t>(column), threshold};
}

} // namespace

bool Dropout::keeps(int64_t b, int64_t h, int64_t q, int64_t k) const {
  if (seed_tensor)
    fail_argument("the host cannot read 'seed_tensor'; give its value as 'seed'");
  return generator_for(*this).keeps(b, h, q, k);
}

std::array<Binding, 5> attention::dropout_bindings(const Dropout &dropout) {
  const Generator<int64_t> generator = generator_for(dropout);
  return {{{row_seed_name, generator.row_seed},
           {column_seed_name, generator.column_seed},
           {seed_tensor_name, dropout.seed_tensor.value_or(Tensor(nullptr, DType::i64, {0}))},
           {threshold_name, generator.threshold},
           {scale_name, 1 / (1 - double{dropout.probability})}}};
}

void attention::expect_dropout(const Dropout &dropout) {
  if (std::isnan(dropout.probability) || dropout.probability < 0 || dropout.probability >= 1)
    fail_argument("the dropout probability must be at least 0 and below 1, not ",
                  dropout.probability);
  if (dropout.probability > 0 && dropout.seed.has_value() == dropout.seed_tensor.has_value())
    fail_argument(
        "dropout needs either a seed or a seed tensor, with a new value for each layer and step "
        "(in C, a 'dropout_seed' of 0 counts only with 'has_dropout_seed')");
  if (dropout.seed_tensor) {
    expect_shape("seed_tensor", *dropout.seed_tensor, {1}, "[one]");
    expect_dtype("seed_tensor", *dropout.seed_tensor, DType::i64);
  }
}

} // namespace kiln
