#include "runtime/targets.h"

#include "runtime/device/cuda_gpus.h"
#include "runtime/device/host_device.h"
#include "support/files.h"
#include "support/message.h"

#include <kiln/error.h>

#include <algorithm>

namespace kiln::runtime {
namespace {

using enum compiler::Target;

std::optional<Target> target_in_environment() {
  static const std::optional<Target> target = []() -> std::optional<Target> {
    const std::string_view name = environment("KILN_TARGET");
    return name.empty() ? std::nullopt : std::optional(expect_target(name, "KILN_TARGET"));
  }();
  return target;
}

std::string list_targets(const DeviceProperties &device) {
  std::string names;
  for (const compiler::TargetFacts &facts : compiler::targets)
    if (can_run(device, facts.target))
      names += concat(names.empty() ? "" : ", ", facts.name);
  return names;
}

} // namespace

std::optional<Target> find_target(std::string_view name) {
  for (const compiler::TargetFacts &facts : compiler::targets)
    if (facts.name == name)
      return facts.target;
  return std::nullopt;
}

Target expect_target(std::string_view name, std::string_view source) {
  if (const std::optional<Target> target = find_target(name))
    return *target;
  fail_argument(source, " is '", name, "'; choose from ", list_targets(host_device().properties()));
}

bool is_emulator(const DeviceProperties &device) { return &device == &host_device().properties(); }

bool can_run(const DeviceProperties &device, Target target) {
  if (is_emulator(device))
    return true;
  if (is_ampere(target))
    return device.shared_bytes_per_block >= facts_of(target).shared_bytes;
  // No later GPU has these targets' own instructions. sm100's family is 10.0 and 10.3.
  return target == sm90 ? device.compute_capability == 90
                        : device.compute_capability == 100 || device.compute_capability == 103;
}

void expect_to_run(const DeviceProperties &device, Target target, std::string_view source) {
  if (!can_run(device, target))
    throw Error(ErrorKind::device, concat(source, ' ', facts_of(target).name, ", which the GPU (",
                                          device.name, ", sm", device.compute_capability,
                                          ") cannot run; choose from ", list_targets(device)));
}

void expect_to_run(const DeviceProperties &device, Target target, std::string_view source,
                   std::string_view ptx) {
  expect_to_run(device, target, source);
  if (target == sm100 && !is_emulator(device) && device.compute_capability != 100 &&
      ptx.find(".target sm_100a") != std::string_view::npos)
    throw Error(ErrorKind::device,
                concat(source, " sm_100a, which the GPU (", device.name, ", sm",
                       device.compute_capability, ") cannot run; export it again with this Kiln"));
}

Target target_of(const DeviceProperties &device) {
  const std::optional<Target> named = target_in_environment();
  if (named && *named != sm80) {
    expect_to_run(device, *named, "KILN_TARGET is");
    return *named;
  }
  if (!named && can_run(device, sm90))
    return sm90;
  // Blackwell gets these too: sm100 has never run on hardware, so only those who ask for it get it.
  return can_run(device, sm80) ? sm80 : sm86;
}

std::optional<Target> choose_target(const DeviceProperties &device,
                                    std::span<const Target> offered) {
  const auto is_offered = [&](Target target) { return std::ranges::count(offered, target) > 0; };
  if (const Target own = target_of(device); is_offered(own))
    return own;
  if (target_in_environment())
    return std::nullopt;
  for (const Target target : {sm80, sm86, sm100})
    if (is_offered(target) && can_run(device, target) && (target != sm100 || is_emulator(device)))
      return target;
  return std::nullopt;
}

const DeviceProperties &default_device() {
  if (!target_in_environment())
    if (static const std::optional<int> gpu = first_supported_gpu(); gpu)
      return gpu_properties(*gpu);
  return host_device().properties();
}

} // namespace kiln::runtime
