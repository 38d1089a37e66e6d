#include "runtime/device/cuda_supplier.h"

#include "runtime/device/cuda_driver.h"
#include "support/message.h"

#include <kiln/error.h>

namespace kiln::runtime {

Loan CudaSupplier::lend(const LoanTerms &terms) {
  cuda::OutsideCapture outside;
  Loan loan(static_cast<std::byte *>(allocator_->allocate(block_for(terms))),
            {shared_from_this(), terms});
  if (!loan)
    throw Error(ErrorKind::memory, concat("GPU ", context_.ordinal(), " has no room for the ",
                                          terms.bytes, " bytes that this call needs"));
  if (cuda::address_of(loan.get()) % loan_alignment != 0)
    fail_argument("the allocator gave the address ", static_cast<void *>(loan.get()),
                  ", which is not aligned to ", loan_alignment, " bytes");
  return loan;
}

Loan CudaSupplier::lend_lasting(size_t bytes, bool zeroed) {
  cuda::Stream stream = context_.own_stream();
  Loan loan = lend({bytes, stream, true});
  cuda::OutsideCapture outside;
  if (zeroed)
    KILN_CUDA(cuMemsetD8Async, cuda::address_of(loan.get()), 0, bytes, stream);
  KILN_CUDA(cuStreamSynchronize, stream);
  return loan;
}

void CudaSupplier::take_back(std::byte *memory, const LoanTerms &terms) noexcept {
  cuda::ContextScope scope(context_);
  cuda::OutsideCapture outside;
  allocator_->free(memory, block_for(terms));
}

} // namespace kiln::runtime
