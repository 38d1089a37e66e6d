#include "emulator/machine/tensor_memory.h"

#include "emulator/machine/poison.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

constexpr std::string_view misuse = "tensor-memory misuse";
constexpr uint32_t min_allocation = 32;

} // namespace

bool TensorMemory::allocate(Allocation &allocation) {
  const uint32_t count = allocation.count;
  if (count < min_allocation || count > columns || !std::has_single_bit(count))
    throw Fault(misuse, count, " columns are no power of two from 32 to 512");
  if (relinquished_)
    throw Fault(misuse, "the block has given up its right to allocate").after(*relinquished_);
  if (latest_ && count > latest_->count)
    throw Fault(misuse, "an allocation of ", count, " columns follows a smaller one")
        .after(latest_->site);

  // From the top, so that a kernel that takes its address to be 0 is found out.
  for (uint32_t end = columns; end != 0; end -= count) {
    allocation.column = end - count;
    if ((allocated_ & range(allocation.column, count)).any())
      continue;
    allocated_ |= range(allocation.column, count);
    latest_ = allocations_.emplace_back(allocation);
    cells_.resize(size_t{rows} * pitch);
    for (uint32_t row = 0; row < rows; ++row)
      std::fill_n(&cells_[row * pitch + allocation.column], count, poison_word);
    return true;
  }
  return false;
}

void TensorMemory::check_allocation(uint32_t address, uint32_t count,
                                    const OrderCheck &check_order) const {
  const auto found = std::ranges::find(allocations_, address, &Allocation::column);
  if (found == allocations_.end() || found->count != count)
    throw Fault(misuse, "there is no allocation of ", count, " columns at ", Hex{address});
  for (const std::vector<Record> &history : history_)
    for (const Record &record : history)
      if ((record.columns & range(address, count)).any())
        check_order(record.access);
}

void TensorMemory::deallocate(uint32_t address, uint32_t count) {
  allocations_.erase(std::ranges::find(allocations_, address, &Allocation::column));
  allocated_ &= ~range(address, count);
  for (std::vector<Record> &history : history_)
    for (Record &record : history)
      record.columns &= allocated_;
}

std::optional<Site> TensorMemory::any_allocation() const {
  return allocations_.empty() ? std::nullopt : std::optional(allocations_.front().site);
}

const TensorMemory::Allocation &TensorMemory::allocation_of(uint32_t column) const {
  for (const Allocation &allocation : allocations_)
    if (column - allocation.column < allocation.count)
      return allocation;
  throw Fault("out-of-bounds access", "column ", column, " of tensor memory is not allocated");
}

uint32_t *TensorMemory::touch(uint32_t band, uint32_t column, uint32_t count,
                              const TensorAccess &access, const OrderCheck &check_order) {
  for (uint32_t next = column; next < column + count;) {
    const Allocation &allocation = allocation_of(next);
    next = allocation.column + allocation.count;
  }
  const Columns touched = range(column, count);
  std::vector<Record> &history = history_[band];
  for (Record &earlier : history) {
    if ((earlier.columns & touched).none())
      continue;
    if (access.writes() || earlier.access.writes())
      check_order(earlier.access);
    // Forget the earlier access: whatever follows this one follows that one too.
    if (access.writes() || (!earlier.access.writes() && earlier.access.agent == access.agent))
      earlier.columns &= ~touched;
  }
  std::erase_if(history, [](const Record &record) { return record.columns.none(); });
  history.push_back({.access = access, .columns = touched});
  return &cells_[band * band_rows * pitch + column];
}

} // namespace kiln::emulator
