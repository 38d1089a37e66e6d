#pragma once

#include "dsl/bindings.h"
#include "runtime/place.h"
#include "support/manifest.h"

#include <kiln/bindings.h>

#include <memory_resource>
#include <vector>

namespace kiln::runtime {

/// Where a launch finds the values of its kernel's parameters.
class ParameterValues {
public:
  ParameterValues(const Bindings &by_name) : by_name_(by_name) {}
  /// These are one for each parameter, in order, and null for one that is not bound.
  explicit ParameterValues(std::span<const trace::BoundValue *const> in_order)
      : in_order_(in_order) {}

  const trace::BoundValue *of(const trace::Parameter &parameter, size_t index) const {
    return in_order_.empty() ? trace::find_value(parameter, by_name_) : in_order_[index];
  }

private:
  Bindings by_name_;
  std::span<const trace::BoundValue *const> in_order_;
};

/// The value of one parameter in one launch.
struct Operand {
  const trace::Parameter *parameter = nullptr;
  trace::Number scalar;

  const Tensor *tensor = nullptr; ///< Null for a scalar.
  /// The tensor's, except those that no element depends on: these are 0, or 1 in the last place.
  Dims strides;
  /// The bytes from the lowest element to the end of the highest; both null without elements.
  std::byte *begin = nullptr;
  std::byte *end = nullptr;
  bool is_loadable = true; ///< Whether the tensor can have a tensor map.

  bool has_elements() const { return begin != end; }
  bool is_empty_tensor() const { return tensor && !has_elements(); }
};

/// The values of a kernel's parameters in one launch. Every check throws ErrorKind::argument.
class Operands {
public:
  /// Makes the checks that need no compiled code.
  Operands(const trace::Kernel &kernel, const ParameterValues &values,
           std::pmr::memory_resource &memory);

  /// Checks that the code can reach each tensor, and that outputs overlap nothing.
  void check_against(const compiler::Manifest &manifest) const;

  /// The device that holds the tensors, or null if all of them are empty.
  Device *find_device(const Place &known) const;

  int64_t evaluate(const compiler::HostExpression &expression) const;

  const Operand &operator[](int parameter) const { return operands_[parameter]; }
  auto begin() const { return operands_.begin(); }
  auto end() const { return operands_.end(); }

private:
  std::pmr::vector<Operand> operands_;
};

} // namespace kiln::runtime
