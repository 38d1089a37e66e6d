#pragma once

// Searches for a variant's fastest schedule on one GPU, and keeps it.
// docs/reference/schedules.md has more.

#include <kiln/attention.h>
#include <kiln/device.h>

#include <functional>
#include <string>

namespace kiln {

struct Trial {
  Schedule schedule;
  double seconds = 0;  ///< Of one call, if it was right.
  std::string failure; ///< Why it does not fit, or what was wrong with its output.
};

struct TuneOptions {
  /// On the emulator the times mean nothing, so the result is not kept.
  Device device = Device::best();
  bool deterministic = false; ///< As in AttentionOptions.
  int most_trials = 100;
  std::function<void(const Trial &)> on_trial = {};
};

/// Tunes the forward pass of `call`, or if it has gradients, the backward. Its tensors and tables
/// are in host memory, and are copied to the device and never written. The first trial is the
/// schedule now in use. The fastest is returned, and added to the tuning file, where every later
/// Attention with this variant, shape class and target finds it unless it is given a schedule.
KILN_API Trial tune(const Variant &variant, const ExampleCall &call, const Bindings &bindings = {},
                    const TuneOptions &options = {});

} // namespace kiln
