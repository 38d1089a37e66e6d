#include "runtime/operands.h"

#include "dsl/fail.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/host_device.h"
#include "runtime/host_expression.h"
#include "runtime/overlap.h"
#include "support/message.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

constexpr int64_t tma_alignment = 16;
constexpr int64_t tma_stride_limit = int64_t{1} << 40;
/// More than any address space, and little enough that sums of such spans cannot overflow.
constexpr int64_t span_limit = int64_t{1} << 57;

template <class... Parts>
[[noreturn]] void refuse(const Operand &operand, const Parts &...parts) {
  const trace::Parameter &parameter = *operand.parameter;
  fail_argument(trace::to_string(parameter.location), ": ",
                parameter.is_table ? "table '" : "tensor '", parameter.name, "' (shape ",
                operand.tensor->shape().to_string(), ", strides ",
                operand.tensor->strides().to_string(), ") ", parts...);
}

uintptr_t address_of(const Operand &operand) {
  return reinterpret_cast<uintptr_t>(operand.tensor->data());
}

int64_t element_bytes(const Operand &operand) { return size_of(operand.tensor->dtype()); }

/// Whether TMA can read the tensor. If not, calls `explain` with the reason and the remedy.
template <class Explain>
bool has_aligned_rows(const Operand &operand, const Explain &explain) {
  auto fail = [&](const auto &...parts) {
    explain(parts...);
    return false;
  };
  int last = operand.strides.size() - 1;
  if (operand.strides[last] != 1)
    return fail("must have stride 1 in its last dimension; pass a contiguous copy");
  if (address_of(operand) % tma_alignment != 0)
    return fail("is at ", operand.tensor->data(), ", which is not a multiple of ", tma_alignment,
                " bytes; pass an aligned copy");
  const int64_t size = element_bytes(operand);
  for (int dim = 0; dim < last; ++dim) {
    int64_t bytes = operand.strides[dim] * size;
    if (bytes < 0 || bytes >= tma_stride_limit)
      return fail("has a stride of ", bytes, " bytes in dimension ", dim,
                  ", which must be from 0 to below 2^40; pass a contiguous copy");
    if (bytes % tma_alignment != 0)
      return fail("has a stride of ", bytes, " bytes in dimension ", dim,
                  ", which is not a multiple of ", tma_alignment,
                  "; pad its rows to a multiple of ", tma_alignment / size, " elements");
  }
  return true;
}

void measure(Operand &operand) {
  const Tensor &tensor = *operand.tensor;
  const Dims &shape = tensor.shape();
  bool is_empty = false;
  for (const int64_t extent : shape) {
    if (extent > compiler::max_extent)
      refuse(operand, "is too long: an extent is at most ", compiler::max_extent, "; split it");
    is_empty |= extent == 0;
  }
  const int64_t size = element_bytes(operand);
  uintptr_t begin = address_of(operand), end = begin + size;
  if (!is_empty && !tensor.data())
    refuse(operand, "has a null address");
  if (!is_empty && (begin & (size - 1)) != 0)
    refuse(operand, "is at ", tensor.data(), ", which is not aligned for ",
           name_of(tensor.dtype()));

  operand.strides = tensor.strides();
  for (int dim = 0; dim < shape.size(); ++dim) {
    int64_t span = 0;
    if (is_empty || shape[dim] == 1)
      operand.strides[dim] = dim == shape.size() - 1;
    else if (__builtin_mul_overflow((shape[dim] - 1) * size, tensor.strides()[dim], &span) ||
             span > span_limit || span < -span_limit)
      refuse(operand, "spans more memory than there is; strides count elements");
    (span < 0 ? begin : end) += span;
  }
  if (is_empty)
    return;
  operand.begin = reinterpret_cast<std::byte *>(begin);
  operand.end = reinterpret_cast<std::byte *>(end);
  operand.is_loadable = shape.size() > 0 && has_aligned_rows(operand, [](const auto &...) {});
}

/// TMA clips a store to whole 16-byte chunks, so it would write past the end of any other row.
void check_stored_rows(const Operand &operand, int parameter, const compiler::Entry &entry) {
  int64_t row_bytes = operand.tensor->shape()[operand.tensor->rank() - 1] * element_bytes(operand);
  auto is_its_map = [&](const compiler::Argument &argument) {
    return argument.is_tensor_map() && argument.parameter == parameter;
  };
  if (row_bytes % tma_alignment != 0 && std::ranges::any_of(entry.arguments, is_its_map))
    refuse(operand, "has rows of ", row_bytes,
           " bytes, and this schedule stores only multiples of ", tma_alignment,
           "; set staged_store=0, or pad its last extent");
}

std::string describe_place(const std::optional<GpuMemory> &memory) {
  return memory ? concat("on GPU ", memory->ordinal) : "in host memory";
}

} // namespace

Operands::Operands(const trace::Kernel &kernel, const ParameterValues &values,
                   std::pmr::memory_resource &memory)
    : operands_(&memory) {
  operands_.reserve(kernel.parameters.size());
  for (const trace::Parameter &parameter : kernel.parameters) {
    const trace::BoundValue *given = values.of(parameter, operands_.size());
    Operand &operand = operands_.emplace_back();
    operand.parameter = &parameter;
    if (parameter.kind == trace::Parameter::Kind::scalar) {
      operand.scalar = trace::checked_scalar(parameter, given);
    } else {
      operand.tensor = &trace::checked_tensor(parameter, given);
      measure(operand);
    }
  }
}

void Operands::check_against(const compiler::Manifest &manifest) const {
  for (const compiler::TensorUse &use : manifest.tensors) {
    const Operand &operand = operands_[use.parameter];
    if (!operand.has_elements())
      continue;
    if (use.needs_aligned_rows && !operand.is_loadable)
      has_aligned_rows(operand, [&](const auto &...why) { refuse(operand, why...); });
    if (!use.written)
      continue;
    check_stored_rows(operand, use.parameter, manifest.main);
    if (overlaps_itself(*operand.tensor))
      refuse(operand,
             "is an output, and several of its elements share an address; give each its own");
    for (const Operand &other : operands_)
      if (&other != &operand && other.has_elements() && other.begin < operand.end &&
          operand.begin < other.end && overlap(*operand.tensor, *other.tensor))
        refuse(operand, "is an output, and overlaps '", other.parameter->name,
               "'; give it memory of its own");
  }
}

Device *Operands::find_device(const Place &known) const {
  const Operand *first = nullptr;
  std::optional<GpuMemory> place;
  for (const Operand &operand : operands_) {
    if (!operand.has_elements() || (place && place->surely_holds(operand.tensor->data())))
      continue;
    std::optional<GpuMemory> memory = known.find(operand.tensor->data());
    if (!first) {
      first = &operand;
      place = memory;
    } else if ((memory ? memory->ordinal : -1) != (place ? place->ordinal : -1)) {
      refuse(operand, "is ", describe_place(memory), ", but '", first->parameter->name, "' is ",
             describe_place(place), "; put all of a call's tensors on one device");
    } else if (place && !place->context) {
      place = memory; // A workspace has no context, and must not hide the caller's.
    }
  }
  if (!first)
    return nullptr;
  return place ? &cuda_device(*place) : &host_device();
}

int64_t Operands::evaluate(const compiler::HostExpression &expression) const {
  return runtime::evaluate(expression, [&](const HostExpression::Step &step) {
    const Operand &operand = operands_[step.value];
    return operand.tensor ? operand.tensor->shape()[step.dim] : std::get<int64_t>(operand.scalar);
  });
}

} // namespace kiln::runtime
