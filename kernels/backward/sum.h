#pragma once

// A gradient to which many blocks add: that of a table, or of the sinks.
//
// Atomic additions of floats give a result that depends on their order, and those of integers do
// not. So a deterministic sum takes three steps: one kernel finds the largest addend, a second adds
// integers scaled by it, and `convert` scales them back.

#include <kiln/tile.h>

#include <string>

namespace kiln::kernels {

/// What a kernel adds to a Sum: floats, or one of the first two deterministic steps.
enum class Adding { nothing, floats, bound, integers };

/// A Sum's tensors have four dimensions, of which the first may be padding. Their names end in the
/// table's: "gradient_of_", and for a deterministic sum "bound_of_", which is one f32, and
/// "integers_of_". Those two start as zeros.
class Sum {
public:
  /// `inputs` is the dtype of the call.
  Sum(std::string_view table, DType inputs);

  const std::string &table() const { return table_; }

  /// `places` has an index for each dimension that is not padding.
  void add(Adding adding, Places places, const Tile &values) const;
  /// Traces the kernel that turns the integers into the gradient.
  void convert() const;

private:
  Float integer_scale() const;

  std::string table_;
  DType inputs_;
  Global gradient_, bound_, integers_;
  /// The same tensors, for the kernels that read them.
  Table<float, 4> known_bound_;
  Table<int64_t, 4> known_integers_;
  Scalar<float> range_; ///< The integer that the largest addend becomes.
};

} // namespace kiln::kernels
