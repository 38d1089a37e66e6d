#pragma once

#include "dsl/compile.h"
#include "dsl/trace.h"
#include "emulator/emulator.h"

#include <kiln/attention.h>
#include <kiln/device.h>

#include <functional>
#include <string>
#include <vector>

namespace kiln::emulator::test {

using compiler::Target;

struct AttentionShape {
  int64_t heads, q_len, k_len;
  int dim;
};

/// A kernel of attention over random bf16 inputs, compiled as the product compiles it. Unlike the
/// public API, it lets the caller choose the emulator's options and change the PTX.
class AttentionRun {
public:
  virtual ~AttentionRun() = default;

  Target target() const { return target_; }
  const std::string &ptx() const { return compiled_.ptx; }

  virtual Counters launch(const std::string &ptx, const Options &options) const = 0;
  /// Whether the last launch's output meets the accuracy rule.
  virtual bool is_accurate() const = 0;

protected:
  AttentionRun(Target target, Variant variant, AttentionShape shape, const Bindings &tables);

  void compile(const Schedule &schedule, const std::function<void()> &body);
  /// Binds the inputs and the tables as well as `own`.
  Counters launch_with(std::vector<Binding> own, const std::string &ptx,
                       const Options &options) const;

  Variant variant_;
  Bindings tables_;
  Buffer q_, k_, v_, out_;

private:
  Target target_;
  trace::Kernel traced_;
  compiler::Compiled compiled_;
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
