// Matches a call's bindings to a kernel's parameters.

#include "dsl/bindings.h"

#include "dsl/fail.h"
#include "dsl/text.h"
#include "support/message.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kiln::trace {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Parameter &parameter, const Parts &...parts) {
  const char *noun = parameter.kind == Parameter::Kind::scalar ? "scalar"
                     : parameter.is_table                      ? "table"
                                                               : "tensor";
  fail_argument(to_string(parameter.location), ": ", noun, " '", parameter.name, "' ", parts...);
}

const BoundValue &expect_bound(const Parameter &parameter, const BoundValue *given) {
  if (!given)
    refuse(parameter, "is not bound; add `", parameter.name, " = ...` to the call's bindings");
  return *given;
}

Number any_scalar(const Parameter &parameter, const BoundValue *given) {
  const auto &value = expect_bound(parameter, given);
  if (std::holds_alternative<Tensor>(value))
    refuse(parameter, "is bound to a tensor; bind a number");
  const int64_t *integer = std::get_if<int64_t>(&value);
  if (parameter.dtype == DType::f64)
    return integer ? static_cast<double>(*integer) : std::get<double>(value);
  if (parameter.dtype == DType::f32)
    return double{integer ? static_cast<float>(*integer)
                          : static_cast<float>(std::get<double>(value))};
  if (!integer)
    refuse(parameter, "is an integer but is bound to the floating-point number ",
           std::get<double>(value), "; bind an integer, or declare it as Scalar<float>");
  if (parameter.dtype == DType::i32 && !std::in_range<int32_t>(*integer))
    refuse(parameter, "is an i32 and cannot hold ", *integer, "; declare it as Scalar<int64_t>");
  return *integer;
}

const Tensor &any_tensor(const Parameter &parameter, const BoundValue *given) {
  const Tensor *tensor = std::get_if<Tensor>(&expect_bound(parameter, given));
  if (!tensor)
    refuse(parameter, "is bound to a number; bind a tensor");
  if (tensor->rank() != parameter.rank())
    refuse(parameter, "has rank ", parameter.rank(), " but is bound to a tensor of shape ",
           tensor->shape().to_string(), "; reshape the tensor or change the declaration");
  if (tensor->dtype() != parameter.dtype)
    refuse(parameter, "has dtype ", name_of(parameter.dtype), " but is bound to a tensor of ",
           name_of(tensor->dtype()), "; convert the tensor or change the declaration");
  return *tensor;
}

/// Floats compare by their bits, so that a NaN equals itself and 0 differs from -0.
bool fits(const Parameter &parameter, const Number &value) {
  const auto bits = [](auto number) { return std::bit_cast<uint64_t>(number); };
  return !parameter.constant || std::visit(bits, *parameter.constant) == std::visit(bits, value);
}

bool fits(const Parameter &parameter, const Dims &shape) {
  return std::ranges::equal(parameter.extents, shape,
                            [](auto fixed, int64_t extent) { return !fixed || *fixed == extent; });
}

} // namespace

Number checked_scalar(const Parameter &parameter, const BoundValue *given) {
  const Number value = any_scalar(parameter, given);
  if (!fits(parameter, value))
    refuse(parameter, "is bound to ", to_string(value), ", but this kernel is specialized for ",
           to_string(*parameter.constant), "; specialize another for the new value");
  return value;
}

const Tensor &checked_tensor(const Parameter &parameter, const BoundValue *given) {
  const Tensor &tensor = any_tensor(parameter, given);
  if (!fits(parameter, tensor.shape()))
    refuse(parameter, "is bound to a tensor of shape ", tensor.shape().to_string(),
           ", but this kernel is traced for ", extents_of(parameter));
  return tensor;
}

Number bound_scalar(const Parameter &parameter, const Bindings &bindings) {
  return checked_scalar(parameter, find_value(parameter, bindings));
}

const Tensor &bound_tensor(const Parameter &parameter, const Bindings &bindings) {
  return checked_tensor(parameter, find_value(parameter, bindings));
}

Kernel specialize(const Kernel &kernel, const Bindings &bindings) {
  Kernel result = kernel;
  for (Parameter &parameter : result.parameters) {
    if (parameter.kind == Parameter::Kind::scalar) {
      parameter.constant = bound_scalar(parameter, bindings);
    } else {
      const Dims &shape = bound_tensor(parameter, bindings).shape();
      parameter.extents.assign(shape.begin(), shape.end());
    }
  }
  result.text = canonical_text(result);
  return result;
}

bool is_specialized_for(const Kernel &kernel, const Bindings &bindings) {
  return std::ranges::all_of(kernel.parameters, [&](const Parameter &parameter) {
    const BoundValue *given = find_value(parameter, bindings);
    return parameter.kind == Parameter::Kind::scalar
               ? fits(parameter, any_scalar(parameter, given))
               : fits(parameter, any_tensor(parameter, given).shape());
  });
}

} // namespace kiln::trace
