#pragma once

#include "runtime/device/cuda_context.h"
#include "support/device_memory.h"

#include <kiln/memory.h>

namespace kiln::runtime {

/// An allocator, as one context uses it. The host's may run any code, such as Python's garbage
/// collector, which destroys plans. So no lock may be held while a loan is made or given back.
class CudaSupplier final : public Lender, public std::enable_shared_from_this<CudaSupplier> {
public:
  CudaSupplier(CudaContext &context, std::shared_ptr<Allocator> allocator)
      : context_(context), allocator_(std::move(allocator)) {}

  const Allocator &allocator() const { return *allocator_; }

  /// Both throw ErrorKind::memory, and need the context to be current.
  Loan lend(size_t bytes, StreamHandle stream) { return lend({bytes, stream}); }
  /// Any stream may use it at once, and all that work must be done before it is given back.
  Loan lend_lasting(size_t bytes, bool zeroed = false);

  void take_back(std::byte *memory, const LoanTerms &terms) noexcept override;

private:
  Loan lend(const LoanTerms &terms);
  MemoryBlock block_for(const LoanTerms &terms) const {
    return {terms.bytes, terms.stream, context_.ordinal(), terms.is_lasting};
  }

  CudaContext &context_;
  std::shared_ptr<Allocator> allocator_;
};

} // namespace kiln::runtime
