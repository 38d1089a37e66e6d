#pragma once

#include "values.h"

#include <kiln/kernel.h>
#include <kiln/reference.h>
#include <kiln/serving.h>
#include <kiln/tune.h>

#include <memory>
#include <string>
#include <vector>

namespace kiln::cli {

struct Verdict {
  Verdict(const reference::Accuracy &accuracy);
  Verdict(const reference::GradientAccuracy &accuracy);

  bool passed;
  std::string text;
  double worst = 0; ///< The largest error, as a fraction of its limit.
};

/// Attention, its backward pass or a GEMM, as `compile` and `run` see it.
class Workload {
public:
  virtual ~Workload() = default;

  virtual std::string description() const = 0;
  /// Those that `launch` runs, in order.
  virtual std::vector<Kernel> kernels(const Placed &placed) const = 0;
  /// Computes what `launch` reads and is not given.
  virtual void prepare(const Placed &) const {}
  virtual void launch(const Placed &placed) const = 0;
  virtual Verdict check(const Placed &host, reference::Sample sample) const = 0;
  /// The work that the result needs, not counting what a mask hides.
  virtual double flops(const Placed &host) const = 0;
};

/// Adds the workload's inputs, and outputs full of NaN, to `values`.
std::unique_ptr<Workload> make_workload(const Problem &problem, Values &values);

Trial tune_workload(const Problem &problem, const TuneOptions &options);

/// Makes the serving calls that `options` name, as a server that makes `call` would. The tensors
/// have no data, so this is only for an export.
void make_serving_calls(const ExampleCall &call, const Cascade &cascade,
                        const ExportOptions &options);

} // namespace kiln::cli
