#pragma once

#include "kernels/backward/kernels.h"
#include "kernels/kernel_family.h"
#include "kernels/parameters.h"
#include "attention/schedules/choose.h"
#include "runtime/place.h"

#include <kiln/attention.h>

#include <atomic>
#include <list>

namespace kiln::kernels {

struct BackwardCall {
  const AttentionArguments &forward;
  const GradientArguments &gradients;
  Bindings bindings;
};

/// All that a pass needs at launch besides its kernels. An exported file keeps these.
struct BackwardFacts {
  struct Table {
    std::string name;
    uint16_t reads = 0;
  };
  /// Only those that choose a pass: the shape, and the tables' names.
  static BackwardFacts of(const AttentionArguments &arguments, const GradientArguments &gradients);

  BackwardShape shape{};
  bool deterministic = false;
  DqSums dq_sums = DqSums::none;
  std::vector<Table> tables;
  /// The rows of a tile, by which a packed side is cut into slots.
  int tile_keys = 0;
  int tile_queries = 0;
};

/// The kernels that give one set of gradients for one target and shape class, and the workspace
/// that they share. Its calls must have been validated.
class BackwardPass {
public:
  BackwardPass(compiler::Target target, const Variant &variant, const AttentionOptions &options,
               const AttentionArguments &arguments, const GradientArguments &gradients, int block,
               bool prefers_dq_kernel = false);
  /// Traces nothing.
  BackwardPass(compiler::Target target, const Variant &variant, const BackwardFacts &facts,
               const std::vector<Kernel> &steps);

  BackwardFacts facts() const;
  bool prefers_dq_kernel() const { return prefers_dq_kernel_; }
  int block() const { return class_.block; }
  bool serves(const AttentionArguments &arguments, const GradientArguments &gradients) const;

  size_t workspace_bytes(const BackwardCall &call) const;
  std::vector<Kernel> kernels(const BackwardCall &call);
  void launch(const BackwardCall &call, const runtime::Place &place, Stream stream);

private:
  class Bound;

  Kernel trace_main(const Schedule &keys) const;
  void trace_products(const AttentionOptions &options);
  void trace_slots();
  void trace_sums();
  void add_step(std::string_view name, const Schedule &schedule, const std::function<void()> &body);

  compiler::Target target_;
  BackwardClass class_;
  Names variant_parameters_;
  Sum sinks_{"softmax_sinks"};
  bool deterministic_;
  bool specializes_;
  bool prefers_dq_kernel_ = false;
  DqSums dq_sums_ = DqSums::none;
  int tile_keys_ = 0;
  int tile_queries_ = 0;
  std::list<KernelFamily> steps_;
  std::atomic<bool> has_compiled_ = false;
};

} // namespace kiln::kernels
