#pragma once

#include <kiln/tune.h>

#include <deque>

namespace kiln::tuning {

/// A call copied to a device, on which schedules are checked and timed.
class Bench {
public:
  Bench(const Variant &variant, const ExampleCall &call, const Bindings &bindings,
        const TuneOptions &options);

  /// An empty schedule is the one now in use.
  Attention make(const Schedule &schedule) const;
  /// The kernels of the pass that is being tuned.
  std::vector<Kernel> kernels(const Attention &attention) const;
  /// Fills in the trial's time, or its failure.
  void measure(const Attention &attention, Trial &trial);

private:
  /// A tensor's bytes from its first element to its last, on the device and on the host.
  struct Copy {
    Buffer on_device;
    Buffer on_host;
    bool is_result;
  };
  struct Call {
    ExampleCall call;
    std::vector<Binding> bindings;
  };

  /// `call` with each tensor moved to its copy in `place`.
  Call view(Buffer Copy::*place) const;
  std::string check();
  void poison_outputs();

  const Variant &variant_;
  const TuneOptions &options_;
  Call original_;
  std::deque<Copy> copies_;
};

} // namespace kiln::tuning
