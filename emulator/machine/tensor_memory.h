#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"

#include <array>
#include <bitset>
#include <functional>
#include <optional>
#include <vector>

namespace kiln::emulator {

/// One touch of tensor memory by a tcgen05 instruction.
struct TensorAccess {
  enum class Kind : uint8_t { load, store, mma_operand, mma_result, deallocation };

  Kind kind = Kind::load;
  Agent agent = 0; ///< Whoever has seen its `time` knows that the access is over.
  Time time = 0;
  Site site;

  // For an MMA's result.
  Agent issuer = 0;         ///< Whoever has seen its `time` knows that the MMA was issued.
  uint64_t accumulator = 0; ///< The address and the shape, as one number.

  bool writes() const { return kind != Kind::load && kind != Kind::mma_operand; }
};

/// A block's tensor memory: its cells, which columns are allocated, and who last wrote and has
/// since read each. To keep them apart from a warp's, what the ISA calls its lanes are rows here.
class TensorMemory {
public:
  static constexpr uint32_t rows = 128, columns = 512;
  /// Every instruction takes rows in bands of this many.
  static constexpr uint32_t band_rows = 16, bands = rows / band_rows;
  /// Cells from one row to the next. The padding spreads a column over the host's cache.
  static constexpr uint32_t pitch = columns + 16;

  struct Address {
    explicit Address(uint32_t bits) : row(bits >> 16), column(bits & 0xffff) {}

    uint32_t row, column;
  };

  struct Allocation {
    uint32_t column = 0, count = 0;
    Agent agent = 0; ///< One of the threads that made it.
    Time time = 0;
    Site site;
  };

  /// Throws unless the access that is being made comes after this one.
  using OrderCheck = std::function<void(const TensorAccess &earlier)>;

  /// Fills in the allocation's column, or returns false if there is no room yet.
  bool allocate(Allocation &allocation);
  /// Throws unless there is such an allocation, and checks the order of every access to it.
  void check_allocation(uint32_t address, uint32_t count, const OrderCheck &check_order) const;
  void deallocate(uint32_t address, uint32_t count);
  void relinquish(Site site) { relinquished_ = site; }
  std::optional<Site> any_allocation() const;
  /// The allocation that holds `column`. Throws if there is none.
  const Allocation &allocation_of(uint32_t column) const;

  /// Checks and records an access to `count` columns of one band, and returns its first cell.
  uint32_t *touch(uint32_t band, uint32_t column, uint32_t count, const TensorAccess &access,
                  const OrderCheck &check_order);

private:
  using Columns = std::bitset<columns>;

  struct Record {
    TensorAccess access;
    Columns columns;
  };

  static Columns range(uint32_t column, uint32_t count) {
    return ~Columns() >> (columns - count) << column;
  }

  std::vector<uint32_t> cells_; ///< Empty until the first allocation.
  std::vector<Allocation> allocations_;
  Columns allocated_;
  std::optional<Allocation> latest_;
  std::optional<Site> relinquished_;
  std::array<std::vector<Record>, bands> history_;
};

} // namespace kiln::emulator
