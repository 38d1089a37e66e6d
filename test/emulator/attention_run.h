#pragma once

#include "test/emulator/kernel_run.h"

#include <kiln/attention.h>
#include <kiln/device.h>

#include <string>
#include <vector>

namespace kiln::emulator::test {

struct AttentionShape {
  int64_t heads, q_len, k_len;
  int dim;
};

/// A kernel of attention over random bf16 inputs.
class AttentionRun : public KernelRun {
protected:
  AttentionRun(Target target, Variant variant, AttentionShape shape, const Bindings &tables);

  /// Binds the inputs and the tables as well as `own`.
  Counters launch_with(std::vector<Binding> own, const std::string &ptx,
                       const Options &options) const;

  Variant variant_;
  Bindings tables_;
  Buffer q_, k_, v_, out_;
};

class ForwardRun final : public AttentionRun {
public:
  /// `tables` must outlive the run.
  ForwardRun(Target target, const Variant &variant, AttentionShape shape,
             const Schedule &schedule = {}, const Bindings &tables = {});

  Counters launch(const std::string &ptx, const Options &options) const override;
  bool is_accurate() const override;
};

/// The backward's kernel that makes all three gradients. The host does the work of the others.
class BackwardRun final : public AttentionRun {
public:
  BackwardRun(Target target, const Variant &variant, AttentionShape shape,
              const Schedule &schedule);

  Counters launch(const std::string &ptx, const Options &options) const override;
  bool is_accurate() const override;

private:
  Buffer lse_, delta_, shift_, dout_, dk_, dv_;
  mutable Buffer dq_sums_;
  bool sums_are_transposed_ = false;
};

} // namespace kiln::emulator::test
