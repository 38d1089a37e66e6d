#pragma once

#include "runtime/jit.h"
#include "runtime/operands.h"

#include <memory_resource>
#include <span>

namespace kiln::runtime {

/// Queues a program's entries for one call. It holds the stream's scratch memory, so that no other
/// thread's launch comes between its planners and its main entry.
class Launcher {
public:
  /// The entries use `kept_plan` where there is one, and otherwise one that is borrowed.
  /// Their arguments stay in `memory` until that is released.
  Launcher(Program &program, const Operands &operands, Device &device, StreamHandle stream,
           std::pmr::monotonic_buffer_resource &memory, std::span<std::byte> kept_plan = {});

  void run_planners();
  void run_main();

private:
  void list_regions();
  void run(const compiler::Entry &entry, Function &function);
  void *address_of(const Operand &operand) const;
  void *mapped_address(int parameter) const;
  TensorMap tensor_map(const compiler::Argument &argument) const;

  const compiler::Manifest &manifest_;
  const Functions &functions_;
  const Operands &operands_;
  Device &device_;
  StreamHandle stream_;
  Loan own_plan_; ///< Given back after the scratch, since that may call the host.
  Scratch scratch_;
  std::span<std::byte> plan_;
  std::pmr::vector<MemoryRegion> regions_;
};

/// How many multiprocessors `reserve_multiprocessors` has left to Kiln.
int usable_multiprocessors(const DeviceProperties &device);
/// How many blocks of `entry` the device runs at once, in whole clusters. A launch has that many.
int resident_blocks(const compiler::Entry &entry, const DeviceProperties &device);

/// The size of the plan for these operands; 0 if the program needs none.
size_t plan_bytes(const compiler::Manifest &manifest, const Operands &operands);

} // namespace kiln::runtime
