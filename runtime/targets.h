#pragma once

// Which target's code a device gets. Nothing here but `default_device` asks the driver, locks or
// allocates once it has been called.

#include "support/device.h"
#include "support/target.h"

#include <optional>
#include <span>

namespace kiln::runtime {

using compiler::Target;

std::optional<Target> find_target(std::string_view name);
/// Throws ErrorKind::argument unless Kiln has that target. `source` says who named it.
Target expect_target(std::string_view name, std::string_view source);

/// The emulator can run them all.
bool can_run(const DeviceProperties &device, Target target);
/// Throws ErrorKind::device otherwise. `source` says who wants that target.
void expect_to_run(const DeviceProperties &device, Target target, std::string_view source);
/// The same for one kernel. An exported file's may be for only the first GPU of sm100's family.
void expect_to_run(const DeviceProperties &device, Target target, std::string_view source,
                   std::string_view ptx);

/// KILN_TARGET, which is read once, or else the device's own.
Target target_of(const DeviceProperties &device);
/// The same if it is among those `offered`, or else another of them that suits the device.
std::optional<Target> choose_target(const DeviceProperties &device,
                                    std::span<const Target> offered);

/// What to compile for where no tensor says: the first supported GPU. It is the emulator where
/// there is none, or KILN_TARGET is set, so that any machine compiles for any target.
const DeviceProperties &default_device();

/// Whether this is the device that host memory runs on.
bool is_emulator(const DeviceProperties &device);

} // namespace kiln::runtime
