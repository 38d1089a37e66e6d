#pragma once

// Two ways to lend parts of one block, so that a warm launch calls no allocator.

#include "support/device_memory.h"

#include <vector>

namespace kiln::runtime {

/// Lends to the calls on one stream. Their work runs in order, so a part that has come back may be
/// lent again at once.
class Room final : public Lender, public std::enable_shared_from_this<Room> {
public:
  explicit Room(Loan block) : block_(std::move(block)) {}

  /// Null if it does not fit.
  Loan lend(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const size_t start = (used_ + loan_alignment - 1) / loan_alignment * loan_alignment;
    if (start + bytes > block_.get_deleter().terms.bytes)
      return {};
    used_ = start + bytes;
    ++loans_;
    return {block_.get() + start, {shared_from_this()}};
  }

  void take_back(std::byte * /*memory*/, const LoanTerms & /*terms*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (--loans_ == 0)
      used_ = 0;
  }

private:
  Loan block_;
  std::mutex mutex_;
  size_t used_ = 0;
  int loans_ = 0;
};

/// Lends the memory of a Scratch. The block is zero at first, and launches leave their counters so.
class ScratchSlab final : public Lender, public std::enable_shared_from_this<ScratchSlab> {
public:
  static constexpr size_t bytes = size_t{256} << 10;

  explicit ScratchSlab(Loan block) : block_(std::move(block)) {
    for (size_t start = 0; start + Scratch::bytes <= bytes; start += Scratch::bytes)
      spare_.push_back(block_.get() + start);
  }

  /// Null if all are lent.
  Loan lend() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty())
      return {};
    Loan loan(spare_.back(), {shared_from_this()});
    spare_.pop_back();
    return loan;
  }

  void take_back(std::byte *memory, const LoanTerms & /*terms*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    spare_.push_back(memory);
  }

private:
  Loan block_;
  std::mutex mutex_;
  std::vector<std::byte *> spare_;
};

} // namespace kiln::runtime
