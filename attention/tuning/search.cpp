// The search goes through the options one at a time, tries each value of one with the best so far
// of the others, and goes round again for as long as that finds anything. Each trial names every
// option that could shrink, so what is timed and stored is exactly what was asked for.

#include "attention/backward_recipe.h"
#include "attention/forward_recipe.h"
#include "attention/tuning/bench.h"
#include "attention/tuning/file.h"
#include "runtime/kernel_state.h"
#include "runtime/targets.h"
#include "support/words.h"

#include <future>
#include <set>

namespace kiln {
namespace {

using compiler::Target;

/// Timing noise must not move the search.
constexpr double least_gain = 0.01;

/// The changes to try together, of which at most one is kept.
using Choices = std::vector<Schedule>;

Choices values_of(std::string_view option, std::initializer_list<int> values) {
  Choices choices;
  for (int value : values)
    choices.push_back({{option, value}});
  return choices;
}

/// The options that matter most come first.
std::vector<Choices> list_choices(Target target, bool is_backward, bool has_few_queries) {
  std::vector<Choices> all{values_of("tile_n", {32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192})};
  const auto add = [&](bool applies, std::string_view option, std::initializer_list<int> values) {
    if (applies)
      all.push_back(values_of(option, values));
  };
  // Naming the rows would turn the kernel for few queries off.
  if (!has_few_queries) {
    Choices &rows = all.emplace_back();
    for (int consumers : {1, 2, 3, 4})
      for (int share : {64, 128})
        rows.push_back({{"consumers", consumers}, {"tile_m", consumers * share}, {"pair", 0}});
    if (target == Target::sm100 && !is_backward)
      for (int tile_m : {256, 512})
        rows.push_back({{"consumers", 2}, {"tile_m", tile_m}, {"pair", 1}});
  }
  const bool has_producer = !is_ampere(target);
  add(is_backward, "split", {0, 1, 2});
  add(true, "stages", {1, 2});
  add(has_producer, "stages", {3, 4});
  add(has_producer, "lag", {0, 1, 2});
  add(target == Target::sm90, "ping_pong", {0, 1});
  add(is_backward, "early_mmas", {0, 1, 2, 3});
  add(is_backward, "early_reads", {0, 1, 2});
  add(is_backward && target == Target::sm90, "late_exchange", {0, 1});
  add(is_backward && !has_producer, "split_columns", {0, 1, 2});
  add(true, "register_operand", {0, 1});
  add(!is_backward, "polynomial_exp", {0, 1, 2, 3});
  add(!is_backward, "lazy_rescale", {0, 8});
  add(target == Target::sm100 && !is_backward, "correction", {0, 1});
  add(has_producer, "producer_registers", {0, 24, 32, 56});
  add(has_producer, "outer_stages", {1, 2});
  add(has_producer && !is_backward, "early_lookups", {0, 1});
  add(true, "dynamic_order", {0, 1});
  add(true, "section_kib", {0, 8192, 16384, 32768});
  return all;
}

class Search {
public:
  Search(tuning::Bench &bench, std::vector<Choices> choices, const TuneOptions &options)
      : bench_(bench), choices_(std::move(choices)), options_(options) {}

  Trial run() {
    const Trial first = try_all({find_start()}).front();
    if (!first.failure.empty())
      fail_argument(
          "there is nothing to compare with, since the schedule now in use fails on this call: ",
          first.failure);
    best_ = first;
    for (bool has_gained = true; std::exchange(has_gained, false);)
      for (const Choices &choices : choices_)
        has_gained |= improve(choices);
    return best_;
  }

private:
  /// The present value of every option that the search varies.
  Schedule find_start() const {
    const std::vector<Kernel> kernels = bench_.kernels(bench_.make({}));
    const auto main = std::ranges::find_if(
        kernels, [](const Kernel &kernel) { return kernel.schedule().get("split").has_value(); });
    const Schedule &present = (main == kernels.end() ? kernels.front() : *main).schedule();
    Schedule start;
    for (const Choices &choices : choices_) {
      const std::string settings = choices.front().to_string();
      for (std::string_view setting : split(settings, ",")) {
        const std::string_view name = setting.substr(0, setting.find('='));
        start.set(name, present.get(name).value_or(0));
      }
    }
    return start;
  }

  bool improve(const Choices &choices) {
    std::vector<Schedule> schedules;
    for (const Schedule &change : choices)
      schedules.push_back(change.with_defaults(best_.schedule));
    const double to_beat = best_.seconds * (1 - least_gain);
    for (const Trial &trial : try_all(schedules))
      if (trial.failure.empty() && trial.seconds < std::min(to_beat, best_.seconds))
        best_ = trial;
    return best_.seconds < to_beat;
  }

  /// Compiles all the new schedules in parallel, and only then times them, on a quiet host.
  std::vector<Trial> try_all(const std::vector<Schedule> &schedules) {
    std::vector<Trial> trials;
    std::vector<std::future<Attention>> compiles;
    for (const Schedule &schedule : schedules) {
      if (std::ssize(tried_) >= options_.most_trials || !tried_.insert(schedule.to_string()).second)
        continue;
      trials.push_back({schedule});
      compiles.push_back(std::async(std::launch::async | std::launch::deferred, [&] {
        const Attention attention = bench_.make(schedule);
        // Kernel::compile would keep the losing kernels in memory for good.
        runtime::compile_together(bench_.kernels(attention));
        return attention;
      }));
    }
    for (const std::future<Attention> &compile : compiles)
      compile.wait();
    for (size_t index = 0; index < trials.size(); ++index) {
      try {
        bench_.measure(compiles[index].get(), trials[index]);
      } catch (const Error &error) {
        if (error.kind() != ErrorKind::schedule)
          throw;
        trials[index].failure = error.what();
      }
      if (options_.on_trial)
        options_.on_trial(trials[index]);
    }
    return trials;
  }

  tuning::Bench &bench_;
  const std::vector<Choices> choices_;
  const TuneOptions &options_;
  std::set<std::string> tried_;
  Trial best_;
};

} // namespace

Trial tune(const Variant &variant, const ExampleCall &call, const Bindings &bindings,
           const TuneOptions &options) {
  const auto &[arguments, gradients] = call;
  arguments.validate();
  if (gradients)
    gradients->validate(arguments);
  if (options.most_trials < 1)
    fail_argument("tuning needs at least one trial, not ", options.most_trials);
  if (arguments.out.elements() == 0)
    fail_argument("tuning needs a call with at least one query");
  const bool keeps = !options.device.is_emulator();
  if (keeps)
    tuning::expect_writable();

  const Target target = runtime::expect_target(options.device.target(), "the device's target");
  const kernels::ShapeClass shape = attention::shape_class_of(arguments, variant, {});
  tuning::Bench bench(variant, call, bindings, options);
  const Trial best =
      Search(bench,
             list_choices(target, gradients.has_value(), !gradients && shape.has_few_queries),
             options)
          .run();
  if (keeps)
    tuning::store({target, variant,
                   gradients
                       ? tuning::name_class(attention::backward_shape_of(arguments, *gradients),
                                            !gradients->tables.empty(), options.deterministic)
                       : tuning::name_class(shape)},
                  best.schedule);
  return best;
}

} // namespace kiln
