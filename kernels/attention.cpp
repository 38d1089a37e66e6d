#include <kiln/attention.h>

#include "kernels/backward/pass.h"
#include "kernels/bounds/blocks.h"
#include "kernels/checks.h"
#include "kernels/dropout.h"
#include "kernels/forward/pass.h"

#include "runtime/export/contents.h"
#include "runtime/kernel_state.h"
#include "runtime/support/fork.h"

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <mutex>
#include <set>

namespace kiln {

using namespace kernels;
using runtime::Place;
using runtime::Target;

namespace {

/// These two check the call, and find where it runs.
Place place_of(const AttentionArguments &arguments) {
  arguments.validate();
  const std::optional<Tensor> &offsets = arguments.sequences.q_offsets;
  return Place({&arguments.q, &arguments.k, offsets ? &*offsets : nullptr});
}

Place place_of(const AttentionArguments &arguments, const GradientArguments &gradients) {
  gradients.validate(arguments);
  return Place({&arguments.q, &arguments.k, gradients.dsinks ? &*gradients.dsinks : nullptr,
                gradients.tables.empty() ? nullptr : &std::get<Tensor>(gradients.tables[0].value)});
}

void expect_fresh_pattern(const Place &place, const Dropout &dropout, Stream stream) {
  if (dropout.probability > 0 && dropout.seed && place.is_capturing(stream))
    refuse("a CUDA graph would replay this dropout seed, and so drop the same weights each time; "
           "pass a seed tensor, and change its contents before each replay");
}

} // namespace

/// A variant's traced kernels.
class Attention::Kernels {
public:
  Kernels(const Variant &variant, const AttentionOptions &options)
      : variant_(variant), options_(options) {

    if (options.splits < 0 || options.splits > most_splits)
      refuse("`splits` must be from 0 to ", most_splits, ", not ", options.splits);
    if (options.splits > 1 && options.batch_invariant)
      refuse("a batch-invariant call is never split; leave `splits` at 0");
  }

  /// The kernels of an exported file, to which none is ever added.
  Kernels(const runtime::Exported &exported, const std::string &path)
      : variant_(exported.variant), exported_file_(path) {
    for (const auto &[target, passes] : exported.targets) {
      const auto restore = [&](const std::vector<runtime::ExportedKernel> &steps) {
        std::vector<Kernel> kernels;
        for (const runtime::ExportedKernel &step : steps)
          kernels.push_back(step.restore(path, target));
        for (const runtime::ExportedKernel &step : steps)
          reads_seed_tensor_ |=
              std::ranges::count(step.parameters, seed_tensor_name, &trace::Parameter::name) > 0;
        return kernels;
      };
      exported_targets_.push_back(target);
      auto &[forwards, backwards] = passes_of(target);
      for (const auto &[shape, rows, splits, steps, checkers] : passes.forwards)
        forwards.try_emplace(shape, variant_, shape, rows, splits, restore(steps),
                             restore(checkers));
      for (const auto &[facts, steps] : passes.backwards)
        backwards.emplace_back(target, variant_, facts, restore(steps));
    }
  }

  const Variant &variant() const { return variant_; }
  TableChecks &tables() { return tables_; }
  /// Exported kernels already suit any call.
  int block_for(const AttentionArguments &arguments) const {
    return exported_file_ ? 0 : blocks_.size_for(arguments);
  }

  Target target_for(const Place &place) const {
    if (!exported_file_)
      return target_of(place.device());
    if (const std::optional<Target> target = choose_target(place.device(), exported_targets_))
      return *target;
    refuse_target(target_of(place.device()), place.device().name);
  }

  /// These two find the pass for a call that has been checked.
  ForwardPass &forward(Target target, const AttentionArguments &arguments, int block) {
    ShapeClass shape = shape_class_of(arguments, variant_, options_);
    shape.block = block;
    auto &forwards = passes_of(target).forwards;
    const std::scoped_lock lock(mutex_);
    if (!exported_file_) {
      if (!forwards.contains(shape))
        forwards.try_emplace(shape, target, variant_, options_, shape);
      return forwards.at(shape);
    }
    expect_seed_is_read(arguments.dropout);
    // The kernels for one query, for few and for many each take any number.
    for (const auto &[few, one] : {std::pair{shape.has_few_queries, shape.has_one_query},
                                   {true, false},
                                   {false, false},
                                   {true, true}}) {
      shape.has_few_queries = few;
      shape.has_one_query = one;
      if (const auto found = forwards.find(shape); found != forwards.end())
        return found->second;
    }
    refuse_missing(target, runtime::describe(shape));
  }

  BackwardPass &backward(Target target, const AttentionArguments &arguments,
                         const GradientArguments &gradients, int block, bool prefers_dq_kernel = false) {
    auto &backwards = passes_of(target).backwards;
    const std::scoped_lock lock(mutex_);
    expect_seed_is_read(arguments.dropout);
    for (BackwardPass &pass : backwards)
      if (pass.serves(arguments, gradients) && pass.block() == block &&
          pass.prefers_dq_kernel() == prefers_dq_kernel)
        return pass;
    if (exported_file_)
      refuse_missing(target, runtime::describe(BackwardFacts::of(arguments, gradients)));
    return backwards.emplace_back(target, variant_,
                                  options_, arguments,
                                  gradients, block, prefers_dq_kernel);
  }

  ForwardPass &forward(const Place &place, const AttentionArguments &arguments) {
    return forward(target_for(place), arguments, block_for(arguments));
  }
  BackwardPass &backward(const Place &place, const AttentionArguments &arguments,
                         const GradientArguments &gradients) {
    const Target target = target_for(place);
    return backward(target, arguments, gradients, block_for(arguments),
                    !exported_file_ && kernels::prefers_dq_kernel(target, variant_, arguments));
  }

  runtime::ExportedPasses export_passes(Target target, const std::vector<ExampleCall> &calls) {
    if (options_.specialize)
      refuse("specialized kernels cannot be exported; turn `specialize` off");
    if (exported_file_ && std::ranges::count(exported_targets_, target) == 0)
      refuse_target(target, "the export");
    runtime::ExportedPasses passes;
    std::set<const void *> seen;
    const int block = exported_file_ ? 0 : blocks_.size(); // The kernels will take any lengths.
    const auto compiled = [](const std::vector<Kernel> &kernels) {
      runtime::compile_together(kernels);
      std::vector<runtime::ExportedKernel> steps;
      for (const Kernel &kernel : kernels)
        steps.push_back(runtime::ExportedKernel::of(kernel));
      return steps;
    };
    for (const auto &[arguments, gradients] : calls) {
      arguments.validate();
      if (gradients)
        gradients->validate(arguments);
      if (ForwardPass &pass = forward(target, arguments, block); seen.insert(&pass).second) {
        const Kernel *checker = pass.checker(tables_, tables_.all_suspects());
        passes.forwards.push_back({pass.shape(), pass.rows(), pass.splits(),
                                   compiled(pass.all_kernels()),
                                   checker ? compiled({*checker}) : compiled({})});
      }
      BackwardPass *pass = gradients ? &backward(target, arguments, *gradients, block) : nullptr;
      if (pass && seen.insert(pass).second)
        passes.backwards.push_back(
            {pass->facts(), compiled(pass->kernels({arguments, *gradients, {}}))});
    }
    return passes;
  }

private:
  struct Passes {
    std::map<ShapeClass, ForwardPass> forwards;
    std::list<BackwardPass> backwards;
  };

  Passes &passes_of(Target target) { return passes_[static_cast<int>(target)]; }

  void expect_seed_is_read(const Dropout &dropout) const {
    if (exported_file_ && dropout.probability > 0 && dropout.seed_tensor && !reads_seed_tensor_)
      refuse("no kernel of '", *exported_file_,
             "' reads a seed tensor; export it again, with dropout");
  }

  [[noreturn]] void refuse_target(Target target, std::string_view user) const {
    std::string held;
    for (const Target other : exported_targets_)
      held.append(" ").append(facts_of(other).name);
    refuse("'", *exported_file_, "' has no kernels for ", facts_of(target).name, " (", user,
           "), only for", held,
           "; export it for that target too, or set KILN_TARGET to one of those that the device "
           "can run");
  }

  [[noreturn]] void refuse_missing(Target target, const std::string &wanted) {
    std::string held;
    for (const auto &[shape, forward] : passes_of(target).forwards)
      held += "\n  " + runtime::describe(shape);
    for (const BackwardPass &pass : passes_of(target).backwards)
      held += "\n  " + runtime::describe(pass.facts());
    refuse("'", *exported_file_, "' has no kernel for this call (", wanted,
           "); export it with such a call. It has:", held);
  }

  const Variant variant_;
  const MaskBlocks blocks_{variant_.mask};
  TableChecks tables_{variant_};
  const AttentionOptions options_;
  const std::optional<std::string> exported_file_;
  std::vector<Target> exported_targets_;
  bool reads_seed_tensor_ = false; ///< Whether the exported kernels do.
  runtime::Mutex mutex_; ///< Held while tracing, and while a tuned schedule is first compiled.
  std::array<Passes, std::size(compiler::targets)> passes_; ///< Default tiles differ by target.
};

Attention::Attention(const Variant &variant, const AttentionOptions &options)
    : kernels_(std::make_shared<Kernels>(variant, options)) {}

void Attention::forward(const AttentionArguments &arguments, const Bindings &bindings,
                        Stream stream) const {
  const Place place = place_of(arguments);
  expect_fresh_pattern(place, arguments.dropout, stream);
  kernels_->forward(place, arguments)
      .launch({place, arguments, bindings, stream}, kernels_->tables(), nullptr);
}

Plan Attention::plan(const AttentionArguments &arguments, const Bindings &bindings,
                     Stream stream) const {
  const Place place = place_of(arguments);
  return kernels_->forward(place, arguments).plan({place, arguments, bindings, stream});
}

void Attention::forward(const Plan &plan, const AttentionArguments &arguments,
                        const Bindings &bindings, Stream stream) const {
  const Place place = place_of(arguments);
  expect_fresh_pattern(place, arguments.dropout, stream);
  kernels_->forward(place, arguments)
      .launch({place, arguments, bindings, stream}, kernels_->tables(), &plan);
}

void Attention::backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                         const Bindings &bindings, Stream stream) const {
  const Place place = place_of(arguments, gradients);
  kernels::expect_separate_gradients(arguments, gradients);
  kernels_->backward(place, arguments, gradients)
      .launch({arguments, gradients, bindings}, place, stream);
}

size_t Attention::workspace_bytes(const AttentionArguments &arguments,
                                  const GradientArguments &gradients) const {
  // A call with a kernel for dQ needs less, but the answer must not shrink as a call grows.
  return kernels_
      ->backward(kernels_->target_for(place_of(arguments, gradients)), arguments, gradients,
                 kernels_->block_for(arguments))
      .workspace_bytes({arguments, gradients, {}});
}

std::vector<Kernel> Attention::backward_kernels(const AttentionArguments &arguments,
                                                const GradientArguments &gradients,
                                                const Bindings &bindings) const {
  return kernels_->backward(place_of(arguments, gradients), arguments, gradients)
      .kernels({arguments, gradients, bindings});
}

Kernel Attention::kernel(const AttentionArguments &arguments, const Bindings &bindings) const {
  const Place place = place_of(arguments);
  return kernels_->forward(place, arguments).kernel({place, arguments, bindings});
}

void Attention::export_to(const std::string &path, const std::vector<ExampleCall> &calls,
                          const std::vector<std::string> &targets) const {
  runtime::Exported exported{variant(), {}};
  for (const std::string &name : targets)
    exported.targets.try_emplace(runtime::expect_target(name, "a target"));
  if (calls.empty())
    refuse("there is nothing to export; give at least one example of a call");
  if (targets.empty())
    exported.targets.try_emplace(kernels_->target_for(place_of(calls.front().arguments)));
  for (auto &[target, passes] : exported.targets)
    passes = kernels_->export_passes(target, calls);
  runtime::write_export(path, exported);
}

Attention Attention::load(const std::string &path) {
  Attention attention;
  attention.kernels_ = std::make_shared<Kernels>(runtime::read_export(path), path);
  return attention;
}

const Variant &Attention::variant() const { return kernels_->variant(); }

} // namespace kiln
