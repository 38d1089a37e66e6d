#include "attention/export/exporter.h"

#include <kiln/export.h>
#include <kiln/saved_variant.h>

namespace kiln::attention {

Exporter::Exporter(const std::vector<std::string> &targets) : outer_(current_) {
  for (const std::string &name : targets)
    contents_.targets.try_emplace(runtime::expect_target(name, "a target"));
  current_ = this;
}

Exporter::~Exporter() { current_ = outer_; }

void Exporter::use_variant(const Variant &variant) {
  const std::string text = to_text(variant);
  if (!contents_.variant.empty() && contents_.variant != text)
    fail_argument("the calls have different variants; export each to its own file");
  contents_.variant = text;
}

void Exporter::add(const Tensor *leader, const void *owner,
                   const std::function<Recipe(const Destination &)> &make) {
  if (contents_.targets.empty()) {
    const auto &device =
        leader && leader->elements() != 0 ? Place({leader}).device() : runtime::default_device();
    contents_.targets.try_emplace(target_of(device));
  }
  for (auto &[target, recipes] : contents_.targets) {
    Recipe recipe = make({target});
    if (recipe.specializes)
      fail_argument("specialized kernels cannot be exported; turn `specialize` off");
    if (owners_.try_emplace(recipe.name, owner).first->second != owner)
      fail_argument("two objects make calls of one class (", recipe.name,
                    "), and their options may differ; export each to its own file");
    if (std::ranges::count(recipes, recipe.name, &Recipe::name) == 0) {
      runtime::compile_together(recipe.kernels());
      recipes.push_back(std::move(recipe));
    }
  }
}

void Exporter::write(const std::string &path) {
  if (owners_.empty())
    fail_argument("there is nothing to export; give at least one example of a call");
  if (contents_.variant.empty())
    use_variant({});
  runtime::write_export(path, contents_);
}

} // namespace kiln::attention

void kiln::export_calls(const std::string &path, const std::function<void()> &calls,
                        const std::vector<std::string> &targets) {
  attention::Exporter exporter(targets);
  calls();
  exporter.write(path);
}
