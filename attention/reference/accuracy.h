#pragma once

#include "attention/reference/arithmetic.h"

#include <kiln/reference.h>

#include <mutex>
#include <span>

namespace kiln::reference {

/// Rising row numbers below `rows`: all of them, or the first, the last and a spread between.
std::vector<int64_t> sampled_rows(int64_t rows, Sample sample);

struct Rule {
  Arithmetic arithmetic;    ///< The attention's, whatever the output's dtype.
  int plain_errors = 2;     ///< How many times the plain algorithm's error is allowed.
  double limit_at_zero = 0; ///< The least limit of an output that should be 0 throughout.
};

/// Applies the accuracy rule to an output, row by row, from any thread.
class Judge {
public:
  explicit Judge(const Tensor &out) : Judge(out, "out", {{out.dtype()}}) {}
  Judge(const Tensor &out, std::string name, const Rule &rule);

  /// The output's row at `indices`, its f64 values, and those of the plain algorithm before their
  /// last rounding.
  void add_row(const Dims &indices, std::span<const double> exact, std::span<const double> plain);
  void add_lse(double got, double exact, double plain);

  Accuracy verdict() const;

private:
  Tensor out_;
  std::string name_;
  Rule rule_;
  std::mutex mutex_;
  Accuracy accuracy_;
  double plain_error_ = 0;
  double largest_value_ = 0;
};

} // namespace kiln::reference
