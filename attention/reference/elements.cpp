#include "attention/reference/elements.h"

#include "support/message.h"

#include <cerrno>
#include <unistd.h>

namespace kiln::reference {
namespace {

/// The operating system refuses to copy from an address that this process cannot read, where
/// reading it directly would end the process. That tells GPU memory from host memory without a
/// driver.
bool is_readable(const void *address) {
  int pipe_ends[2];
  if (!address || pipe(pipe_ends) != 0)
    return address != nullptr;
  const bool refused = write(pipe_ends[1], address, 1) < 0 && errno == EFAULT;
  close(pipe_ends[0]);
  close(pipe_ends[1]);
  return !refused;
}

} // namespace

void require_host_memory(const Tensor &tensor, std::string_view name) {
  if (tensor.elements() != 0 && !is_readable(tensor.data()))
    fail_argument("'", name,
                  "' is not in host memory, where the reference and pictures "
                  "read it; pass a copy, such as `buffer.to(Device::emulator())`");
}

void read_row(const Tensor &tensor, const Dims &indices, std::span<double> row) {
  const int64_t first = offset_of(tensor, indices);
  const int64_t stride = tensor.strides()[tensor.rank() - 1];
  for (size_t i = 0; i < row.size(); ++i)
    row[i] = element<double>(tensor, first + static_cast<int64_t>(i) * stride);
}

Dims indices_of_row(const Tensor &tensor, int64_t row) {
  Dims indices(std::span(tensor.shape().begin(), tensor.rank() - 1));
  for (int dim = indices.size() - 1; dim >= 0; --dim) {
    indices[dim] = row % tensor.shape()[dim];
    row /= tensor.shape()[dim];
  }
  return indices;
}

} // namespace kiln::reference
