#pragma once

// Runs the backward pass of a Call, and judges it on the host.

#include "harness.h"

namespace kiln::test {

/// A call's gradient tensors: a normal random `dout`, and poisoned outputs, with `dsinks` if the
/// call has sinks.
struct Gradients {
  /// `tables` are the bindings of the Tables whose gradients are wanted.
  explicit Gradients(Call &call, const std::vector<Binding> &tables = {});

  void add_dlse();

  /// Runs the forward pass, poisons the outputs, and runs the backward pass.
  void compute(const Attention &attention, const std::vector<Binding> &bindings = {});
  /// Computes, and judges the outputs' guards and their accuracy.
  testing::AssertionResult are_right(const Attention &attention,
                                     const std::vector<Binding> &bindings = {});
  /// Holds what the outputs hold to the accuracy rule.
  testing::AssertionResult are_accurate(const Variant &variant,
                                        const std::vector<Binding> &bindings = {});
  reference::GradientAccuracy accuracy(const Variant &variant,
                                       const std::vector<Binding> &bindings);

  std::vector<Tensor> outputs() const;
  /// Those of every output, one after another.
  std::vector<float> values();
  std::vector<float> dq() { return call.memory.values(arguments.dq); }
  std::vector<float> dk() { return call.memory.values(arguments.dk); }
  std::vector<float> dv() { return call.memory.values(arguments.dv); }

  Call &call;
  GradientArguments arguments;
};

inline testing::AssertionResult has_right_gradients(const Attention &attention,
                                                    const Problem &problem,
                                                    const std::vector<Binding> &bindings = {}) {
  Call call(problem);
  return Gradients(call).are_right(attention, bindings);
}

} // namespace kiln::test
