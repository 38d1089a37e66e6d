#include "kernels/dropout.h"

namespace kiln::kernels {

TracedDropout::TracedDropout()
    : row_seed_(Scalar<int32_t>(row_seed_name)), column_seed_(Scalar<int32_t>(column_seed_name)),
      threshold_(threshold_name), scale_(scale_name) {
  const auto [row, column] = row_and_column_seeds(Table<int64_t, 1>(seed_tensor_name)(0));
  row_seed_ = select(row_seed_ == seed_is_on_device, row, row_seed_);
  column_seed_ = select(column_seed_ == seed_is_on_device, column, column_seed_);
}

Bool TracedDropout::keeps(const Position &position) const {
  return Generator<Int>{row_seed_, column_seed_, threshold_}.keeps(position.b, position.h,
                                                                   position.q, position.k);
}

Float TracedDropout::drop(const Float &value, const Position &position) const {
  // The zero is hidden from LLVM, which would move a select of a constant past the rounding to 16
  // bits, and so stop that from rounding two weights in one instruction.
  return select(keeps(position), value, scale_ * 0);
}

} // namespace kiln::kernels
