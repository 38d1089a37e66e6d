#pragma once

#include "emulator/loader/symbols.h"
#include "emulator/machine/kernel.h"
#include "support/device.h"

#include <string>
#include <string_view>
#include <vector>

namespace kiln::emulator {

/// A PTX module, decoded. Its kernels point into it, so it stays where it is.
class Program {
public:
  /// Throws Error(ErrorKind::device), naming the first thing that it does not understand.
  explicit Program(std::string_view ptx);
  Program(const Program &) = delete;
  Program &operator=(const Program &) = delete;

  const Kernel &kernel(std::string_view name) const;

  /// The module's own `.global` and `.const` variables.
  const std::vector<runtime::MemoryRegion> &regions() const { return regions_; }

private:
  VariableAddress allocate(const ptx::Variable &variable);

  std::string text_;
  std::vector<Kernel> kernels_;
  std::vector<std::vector<std::byte>> storage_;
  std::vector<runtime::MemoryRegion> regions_;
};

} // namespace kiln::emulator
