#pragma once

// What the calls share in building their recipes, and in finding them again.

#include "attention/checks.h"
#include "runtime/recipes/builder.h"
#include "runtime/recipes/runner.h"

namespace kiln::attention {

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
    for (auto &[known_target, known_class, runner] : entries_)
      if (known_target == target && known_class == call_class)
        return runner;
    const Destination destination{target, &place.device()};
    return std::get<Runner>(entries_.emplace_back(target, call_class, make(destination)));
  }

private:
  Mutex mutex_; ///< Held while a recipe is traced.
  std::list<std::tuple<Target, Class, Runner>> entries_;
};

} // namespace kiln::attention
