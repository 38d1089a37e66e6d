#pragma once

// A recipe says what every call of one class does: which tensors it cuts from its workspace, which
// views it takes, what it fills with zeros and which kernels it launches. It is only data, so an
// exported file can hold it. builder.h makes recipes, and runner.h runs them.
//
// A call brings two sets of named values. Its *inputs* come from Kiln's own entry point, and its
// *bindings* are the user's scalars and tables, which go straight to the kernels.

#include "runtime/host_expression.h"
#include "runtime/kernel_state.h"

namespace kiln::runtime {

struct Recipe {
  /// A number or a tensor. In a recipe's expressions, a "parameter" is the index of an earlier one.
  struct Value {
    enum class Kind {
      input,      ///< The call's input of this name, or the number 0 if it has none.
      number,     ///< The one size.
      cut,        ///< The next part of the workspace: a dense tensor whose shape is the sizes.
      workspace,  ///< All the cuts so far, as one tensor.
      transposed, ///< The source, with the two dimensions that the sizes give swapped.
      resized,    ///< The source, whose extents may shrink, and which further ones repeat.
      reshaped,   ///< The bytes of the source, which is a cut, as another dense tensor.
      plan_cut,   ///< Like a cut, but of the call's Plan if it has one.
    };
    Kind kind = Kind::input;
    std::string name; ///< It may be empty, except for an input.
    int source = 0;
    DType dtype = DType::f32; ///< For `cut` and `reshaped`.
    std::vector<HostExpression> sizes;
  };

  /// Refuses a call whose `amount` exceeds `most`. The amount replaces any "{}" in the message.
  struct Limit {
    HostExpression amount;
    int64_t most = 0;
    std::string message;
  };

  /// Launches a kernel, or with none, fills its arguments with zeros.
  struct Step {
    /// Stands for the user's binding of the parameter's name.
    static constexpr int from_bindings = -1;

    std::optional<Kernel> kernel;
    std::vector<int> arguments; ///< The index of a value for each of the kernel's parameters.
    HostExpression condition;   ///< The step is skipped if this is 0.
    bool is_planning = false;   ///< It writes only plan cuts, so a call with a Plan skips it.

    /// Whether this launches the kernel of that name.
    bool is(std::string_view name) const {
      return kernel && Kernel::State::of(*kernel).traced.name == name;
    }
  };

  std::string name; ///< It describes the class of calls, and finds the recipe in a file.
  std::vector<Value> values;
  std::vector<Limit> limits;
  std::vector<Step> steps;
  /// Whether each kernel is compiled again for each exact set of shapes and scalars.
  bool specializes = false;

  std::vector<Kernel> kernels() const {
    std::vector<Kernel> all;
    for (const Step &step : steps)
      if (step.kernel)
        all.push_back(*step.kernel);
    return all;
  }
};

} // namespace kiln::runtime
