#pragma once

#include "runtime/plan_state.h"
#include "runtime/recipes/recipe.h"
#include "runtime/workspace.h"
#include "support/fork.h"

#include <list>
#include <memory_resource>

namespace kiln::runtime {

/// A recipe, and what its calls have compiled. Any thread may use it.
class Runner {
public:
  explicit Runner(Recipe recipe) : recipe_(std::move(recipe)), specialized_(recipe_.steps.size()) {}

  /// The kernel of that name, before any specialization.
  const Kernel &kernel(std::string_view name) const { return *recipe_.steps[find(name)].kernel; }

private:
  friend class Run;

  size_t find(std::string_view name) const;

  const Recipe recipe_;
  std::atomic<bool> has_compiled_ = false;
  Mutex mutex_;
  std::vector<std::list<Kernel>> specialized_; ///< By step.
};

/// One call of a recipe. It lives on the stack, and so do its lists unless they are very long.
class Run {
public:
  /// Computes the sizes and checks the limits. It queues nothing, so the tensors' data may be null.
  /// All the arguments must outlive it.
  Run(Runner &runner, const Place &place, std::span<const Binding> inputs, const Bindings &bindings,
      Stream stream);

  size_t workspace_bytes() const { return bytes_; }
  /// Without this, the workspace is borrowed. An empty span counts as none.
  void use_workspace(std::span<std::byte> memory);

  /// The kernels as this call would launch them.
  Kernel kernel(std::string_view name) { return select(runner_.find(name)); }
  std::vector<Kernel> kernels();

  /// Queues the steps before the kernel of that name.
  void until(std::string_view name) { queue_before(runner_.find(name)); }
  /// Queues the steps that are left.
  void finish() { queue_before(recipe_.steps.size()); }

  // Each of these three is a whole call. A Plan holds the plan cuts, and if it `keeps_tiles`, what
  // the planners of the kernel of that name write.
  Plan plan(std::string_view name, bool keeps_tiles);
  void renew(std::string_view name, const Plan &plan);
  void follow(std::string_view name, const Plan &plan);

  /// The first tensor that got this name. The workspace has its memory after `until`.
  const Tensor &tensor(std::string_view name) const;
  /// The same, or nothing if no tensor did.
  std::optional<Tensor> find_tensor(std::string_view name) const;

private:
  using Value = trace::BoundValue;

  const Value *find_input(std::string_view name) const;
  /// For every kind of value but an input.
  Value compute(const Recipe::Value &value);
  int64_t size(const HostExpression &expression) const;
  template <class T>
  const T &get(int64_t index) const;
  /// Sets `arguments_` for a step, and returns its kernel.
  const Kernel &select(size_t step);
  const Kernel &specialize(size_t step);
  const Tensor &neighbour() const;
  /// Compiles, and gives the cuts their addresses. With no `plan_cuts`, those are borrowed too.
  void start(std::span<std::byte> plan_cuts = {});
  void start_with(const Plan::State &plan);
  /// Selects the kernel whose parameters a plan must agree with, if there is one. Without tiles
  /// that is the last planner, so calls that differ only in what planners ignore can share a plan.
  const Kernel *select_witness(size_t step, bool keeps_tiles);
  void check_against(size_t step, const Plan::State &plan);
  void fill(size_t step, const Plan::State &plan);
  void queue_before(size_t end);

  Runner &runner_;
  const Recipe &recipe_;
  const Place &place_;
  std::span<const Binding> inputs_;
  Bindings bindings_;
  Stream stream_;

  alignas(Binding) std::byte storage_[112 * sizeof(Binding)];
  std::pmr::monotonic_buffer_resource memory_{storage_, sizeof storage_};
  std::pmr::vector<Value> computed_{&memory_};
  std::pmr::vector<const Value *> values_{&memory_}; ///< Each is an input, or one of those.
  std::pmr::vector<const Value *> arguments_{&memory_};
  std::pmr::vector<Binding> named_arguments_{&memory_}; ///< Only specializing needs these.

  std::optional<Workspace> borrowed_;
  std::byte *workspace_ = nullptr;
  int64_t bytes_ = 0;
  std::byte *plan_cuts_ = nullptr;
  int64_t plan_bytes_ = 0;
  bool has_started_ = false;
  bool follows_plan_ = false;
  size_t next_step_ = 0;
};

/// The first of `inputs` that is a tensor with elements, which shows where a call runs, or null.
const Tensor *first_tensor(std::span<const Binding> inputs);

} // namespace kiln::runtime
