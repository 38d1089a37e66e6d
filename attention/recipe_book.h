#pragma once

// What the calls share in building their recipes, and in finding them again.

#include "attention/checks.h"
#include "runtime/recipes/builder.h"
#include "runtime/recipes/runner.h"

namespace kiln::kernels {

using runtime::Place, runtime::Target;
using runtime::Recipe, runtime::RecipeBuilder, runtime::Run, runtime::Runner;
using runtime::Size, runtime::Sizes, runtime::ValueRef;

inline void limit_work_items(RecipeBuilder &recipe, const Size &items) {
  recipe.limit(items, most_work_items, too_many_work_items("{}"));
}

/// What a recipe is wanted for.
struct Destination {
  Target target;
  /// Where it will run, so that a file may offer another target's. It is null for an export.
  const runtime::DeviceProperties *device = nullptr;
};

/// The recipes that calls have needed so far, by target and class. Any thread may use it.
template <class Class>
class RecipeBook {
public:
  /// `make` takes a Destination, and gives the recipe if it is new.
  template <class Make>
  Runner &find(const Place &place, const Class &call_class, const Make &make) {
    const Target target = target_of(place.device());
    const std::scoped_lock lock(mutex_);
    for (Entry &entry : entries_)
      if (entry.target == target && entry.call_class == call_class)
        return entry.runner;
    return entries_.emplace_back(target, call_class, make(Destination{target, &place.device()}))
        .runner;
  }

private:
  struct Entry {
    Entry(Target target, const Class &call_class, Recipe recipe)
        : target(target), call_class(call_class), runner(std::move(recipe)) {}

    Target target;
    Class call_class;
    Runner runner;
  };

  Mutex mutex_; ///< Held while a recipe is traced.
  std::list<Entry> entries_;
};

} // namespace kiln::kernels
