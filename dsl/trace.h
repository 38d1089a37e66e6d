#pragma once

// A traced kernel: what the DSL produces, the runtime hashes and the compiler imports. This header
// needs no LLVM.

#include <kiln/bindings.h>
#include <kiln/dtype.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kiln::trace {

struct Region;

/// A scalar's value: int64_t for booleans and integers, and a double that its type holds exactly.
using Number = std::variant<int64_t, double>;

/// Something that a caller binds by name. Names are unique within a kernel.
struct Parameter {
  enum class Kind { scalar, tensor };

  std::string name;
  Kind kind = Kind::scalar;
  DType dtype = DType::i32; ///< A scalar is i32, i64, f32 or f64.
  /// One per dimension of a tensor. Where it has a value, the code assumes that extent.
  std::vector<std::optional<int64_t>> extents;
  /// Whether the kernel reads the tensor as a table. Indices clamp, and an empty one reads as
  /// zeros.
  bool is_table = false;
  /// Whether the table may be read before the previous kernel has ended.
  bool is_settled = false;
  /// The value that the code assumes for a specialized scalar.
  std::optional<Number> constant;
  std::source_location location; ///< Of its declaration.

  int rank() const { return static_cast<int>(extents.size()); }
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters; ///< In the order of their first use.
  std::shared_ptr<const Region> body;
  /// The whole kernel without source locations. Kernels with equal texts compile to the same code,
  /// whichever C++ compiler built the program that traced them.
  std::string text;
};

/// Calls `body` and returns what it traced. Throws ErrorKind::trace.
Kernel record(std::string_view name, const std::function<void()> &body);

/// The binding of `parameter`, checked for its kind, dtype, rank, range and constants. Throws
/// ErrorKind::argument with the declaration's line, and allocates only then.
Number bound_scalar(const Parameter &parameter, const Bindings &bindings);
const Tensor &bound_tensor(const Parameter &parameter, const Bindings &bindings);

/// `kernel` with every extent and scalar constant.
Kernel specialize(const Kernel &kernel, const Bindings &bindings);
/// Whether `bindings` agree with the kernel's constant extents and scalars. Does not allocate.
bool is_specialized_for(const Kernel &kernel, const Bindings &bindings);

} // namespace kiln::trace
