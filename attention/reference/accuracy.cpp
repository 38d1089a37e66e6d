#include "attention/reference/accuracy.h"

#include "attention/reference/elements.h"
#include "support/message.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace kiln::reference {
namespace {

/// Infinite, and never NaN, unless both are finite or both are the same infinity.
double distance(double a, double b) {
  if (a == b)
    return 0;
  return std::isnan(a - b) ? std::numeric_limits<double>::infinity() : std::abs(a - b);
}

/// The gap between neighbouring operands at this magnitude.
double unit_of_rounding(double magnitude, const Arithmetic &arithmetic) {
  const bool is_f16 = arithmetic.dtype == DType::f16;
  const int bits = is_f16 || arithmetic.is_tf32 ? 10 : arithmetic.dtype == DType::f32 ? 23 : 7;
  const int exponent = std::max(std::ilogb(magnitude), is_f16 ? -14 : -126);
  return magnitude == 0 ? 0 : std::ldexp(1.0, exponent - bits);
}

} // namespace

std::vector<int64_t> sampled_rows(int64_t rows, Sample sample) {
  if (sample.rows < 0)
    fail_argument("a sample has 0 or more rows, not ", sample.rows);
  std::vector<int64_t> chosen(sample.rows == 0 ? rows : std::min(rows, sample.rows));
  const auto count = static_cast<int64_t>(chosen.size());
  // One row is drawn from each of `count` equal stretches. A regular step could miss most rows of
  // every tile.
  std::mt19937_64 random;
  const auto stretch = [&](int64_t i) { return i * (rows / count) + std::min(i, rows % count); };
  for (int64_t i = 1; i < count; ++i)
    chosen[i] = i == count - 1 ? rows - 1 : stretch(i) + random() % (stretch(i + 1) - stretch(i));
  return chosen;
}

Judge::Judge(const Tensor &out, std::string name, const Rule &rule)
    : out_(out), name_(std::move(name)), rule_(rule) {
  require_host_memory(out, name_);
}

void Judge::add_row(const Dims &indices, std::span<const double> exact,
                    std::span<const double> plain) {
  std::vector<double> got(exact.size());
  read_row(out_, indices, got);

  const std::scoped_lock lock(mutex_);
  ++accuracy_.rows;
  for (size_t column = 0; column < got.size(); ++column) {
    // Where the dtype cannot hold the result, only its overflow is right, and it excuses nothing
    // else.
    const double nearest = rounded(exact[column], out_.dtype());
    const double wanted = std::isfinite(nearest) ? exact[column] : nearest;
    if (std::isfinite(wanted))
      largest_value_ = std::max(largest_value_, std::abs(wanted));
    if (const double error = distance(rounded(plain[column], out_.dtype()), wanted);
        std::isfinite(error))
      plain_error_ = std::max(plain_error_, error);

    if (const double error = distance(got[column], wanted); error > accuracy_.error) {
      accuracy_.error = error;
      accuracy_.worst = name_ + '[';
      for (int64_t index : indices)
        accuracy_.worst += concat(index, ", ");
      accuracy_.worst += concat(column, "] = ", got[column], " for ", wanted);
    }
  }
}

void Judge::add_lse(double got, double exact, double plain) {
  double limit = 1e-3 + (std::isfinite(exact) ? 1e-6 * std::abs(exact) : 0);
  if (rule_.arithmetic.is_tf32)
    limit += rule_.plain_errors * distance(plain, exact);
  const std::scoped_lock lock(mutex_);
  accuracy_.lse_fraction = std::max(accuracy_.lse_fraction, distance(got, exact) / limit);
}

Accuracy Judge::verdict() const {
  Accuracy accuracy = accuracy_;
  accuracy.limit =
      rule_.plain_errors * plain_error_ + unit_of_rounding(largest_value_, rule_.arithmetic);
  if (largest_value_ == 0)
    accuracy.limit = std::max(accuracy.limit, rule_.limit_at_zero);
  return accuracy;
}

std::string Accuracy::to_string() const {
  std::ostringstream text;
  text.precision(3);
  text << (passed() ? "passed" : "FAILED") << ": largest error " << error << " (limit " << limit
       << ") over " << rows << " rows";
  if (error > limit)
    text << "; " << worst;
  if (lse_fraction > 1)
    text << "; an LSE or a largest score is off by " << lse_fraction << " times its limit";
  return text.str();
}

bool GradientAccuracy::passed() const {
  return std::ranges::all_of(gradients, [](const auto &each) { return each.second.passed(); });
}

std::string GradientAccuracy::to_string() const {
  std::string text;
  for (const auto &[name, accuracy] : gradients)
    text += concat(text.empty() ? "" : "\n", name, " ",
                   accuracy.rows == 0 ? "not checked: no rows" : accuracy.to_string());
  return text;
}

} // namespace kiln::reference
