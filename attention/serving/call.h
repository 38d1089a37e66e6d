#pragma once

// What the serving calls share in tracing their kernels and running their recipes.

#include "attention/export/exporter.h"
#include "attention/export/loaded_file.h"
#include "attention/schedules/choose.h"

#include <bit>

namespace kiln::attention {

/// A search for a row's sequence takes a multiple of this many halvings, so that few kernels serve
/// all batches. A longer search serves a smaller batch too.
constexpr int search_step_multiple = 5, most_search_steps = 35;

inline int search_steps(int64_t batch) {
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(batch)));
  return std::max(1, ceil_divide(bits, search_step_multiple)) * search_step_multiple;
}

/// Adds the launch that copies "new_k" and "new_v" to "k" and "v".
void add_move(RecipeBuilder &recipe, Target target, const MoveClass &shape);

constexpr std::string_view merge_kernel = "merge";

/// Adds the launch that merges "a_out", "a_lse", "b_out" and "b_lse", with any "sinks", into "out"
/// and any "lse".
void add_merge(RecipeBuilder &recipe, Target target, const MergeClass &shape);

/// `options` override those of the other small kernels.
inline Kernel trace_serving(Target target, std::string_view name, const std::function<void()> &body,
                            const char *options = "") {
  return runtime::trace_for(target, name, body,
                            Schedule::parse(options).with_defaults(helper_schedule()));
}

/// Runs the recipe of a free function's class, or gives it to the Exporter. It comes from a file
/// that `load_serving` has loaded, under a name from `CandidatesOf`, or else `AddSteps` writes it.
template <auto AddSteps, auto CandidatesOf, class Class>
void call_serving(const Class &shape, std::initializer_list<Binding> inputs, bool has_work,
                  Stream stream) {
  const auto make = [&](const Destination &destination) {
    const Candidates names = CandidatesOf(shape);
    if (const Recipe *stored = find_in_serving_files(destination, names))
      return *stored;
    RecipeBuilder recipe;
    AddSteps(recipe, destination.target, shape);
    return recipe.finish(names.front());
  };
  const Tensor *leader = runtime::first_tensor(inputs);
  if (Exporter *exporter = Exporter::current())
    return exporter->add(leader, nullptr, make);
  if (!has_work)
    return;
  // Each new file makes the recipes that were found before it stale.
  static RecipeBook<std::pair<Class, size_t>> book;
  const Place place({leader});
  Run(book.find(place, {shape, count_serving_files()}, make), place, inputs, {}, stream).finish();
}

} // namespace kiln::attention
