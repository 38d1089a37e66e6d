#pragma once

// What the serving calls share in tracing their kernels and running their recipes.

#include "attention/export/exporter.h"
#include "attention/export/loaded_file.h"
#include "attention/schedules/choose.h"

namespace kiln::kernels {

/// `options` override those of the other small kernels.
inline Kernel trace_serving(Target target, std::string_view name, const std::function<void()> &body,
                            const char *options = "") {
  return runtime::trace_for(target, name, body,
                            Schedule::parse(options).with_defaults(helper_schedule()));
}

/// Runs the recipe of a free function's class, or gives it to the Exporter. It comes from a file
/// that `load_serving` has loaded, under a name from `CandidatesOf`, or else from `Build`.
template <auto Build, auto CandidatesOf, class Class>
void call_serving(const Class &shape, std::initializer_list<Binding> inputs, bool has_work,
                  Stream stream) {
  const auto make = [&](const Destination &destination) {
    const Recipe *stored = find_in_serving_files(destination, CandidatesOf(shape));
    return stored ? *stored : Build(destination.target, shape);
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

} // namespace kiln::kernels
