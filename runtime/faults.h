#pragma once

namespace kiln::runtime {

/// Throws a fault that a kernel has recorded, once. It waits for nothing, and costs one load for
/// each device.
void throw_recorded_fault();

} // namespace kiln::runtime
