#pragma once

// The GPUs that the driver sees. All of this initializes CUDA, and none of it needs a context.

#include "support/device.h"

#include <optional>

namespace kiln::runtime {

/// The driver's handle. Throws ErrorKind::device for a GPU that is missing.
int gpu_handle(int ordinal);

/// Asks the driver only once. Throws ErrorKind::device for a GPU that is missing or too old.
const DeviceProperties &gpu_properties(int ordinal);

/// The first GPU that Kiln supports, if there is one and its driver works.
std::optional<int> first_supported_gpu();

} // namespace kiln::runtime
