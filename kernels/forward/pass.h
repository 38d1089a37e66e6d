#pragma once

#include "compiler/manifest.h"
#include "compiler/target.h"
#include "kernels/bounds/table_checks.h"
#include "kernels/forward/kernels.h"
#include "kernels/kernel_family.h"
#include "kernels/parameters.h"
#include "runtime/place.h"
#include "runtime/support/fork.h"

#include <kiln/attention.h>

#include <atomic>
#include <list>
#include <map>

namespace kiln::kernels {

struct ForwardCall {
  const runtime::Place &place;
  const AttentionArguments &arguments;
  const Bindings &bindings;
  Stream stream = nullptr;
};

/// The class of a call that has been validated.
ShapeClass shape_class_of(const AttentionArguments &arguments, const Variant &variant,
                          const AttentionOptions &options);

/// The kernels of one target and shape class, and the workspace that they share.
class ForwardPass {
public:
  ForwardPass(compiler::Target target, const Variant &variant, const AttentionOptions &options,
              const ShapeClass &shape);
  /// Traces nothing. `kernels` are as `all_kernels` gave them, and `checkers` holds any `checker`
  /// of all suspects.
  ForwardPass(const Variant &variant, const ShapeClass &shape, TileRows rows, int splits,
              const std::vector<Kernel> &kernels, const std::vector<Kernel> &checkers);

  const ShapeClass &shape() const { return shape_; }
  TileRows rows() const { return rows_; }
  int splits() const { return splits_; }
  /// The main one first.
  std::vector<Kernel> all_kernels() const;
  /// The kernel that looks for stray reads at those indices, if there is one.
  const Kernel *checker(const TableChecks &tables, const Suspects &suspects);

  Kernel kernel(const ForwardCall &call);
  Plan plan(const ForwardCall &call);
  void launch(const ForwardCall &call, TableChecks &tables, const Plan *plan);

private:
  class Bound;

  int64_t count_work_items(const AttentionArguments &arguments) const;
  int count_resident_blocks(const runtime::DeviceProperties &device);
  int choose_splits(const ForwardCall &call);
  /// Launches the kernels that come before the main one, and then calls `finish(Bound)`.
  template <class Finish>
  auto prepare(const ForwardCall &call, const Finish &finish);

  std::optional<compiler::Target> target_; ///< Nothing for exported kernels.
  ShapeClass shape_;
  TileRows rows_{};
  int splits_; ///< 0 if each call chooses.
  Names variant_parameters_;
  /// The main kernel; those that go before it; and with few queries, the merge.
  std::list<KernelFamily> steps_;
  runtime::Mutex checkers_mutex_;
  std::map<Suspects, Kernel> checkers_;
  std::atomic<const compiler::Entry *> main_entry_ = nullptr; ///< Once it has been needed.
  std::atomic<bool> has_compiled_ = false;
};

} // namespace kiln::kernels
