// A routine's exported file has its interface and then its backward's. Each target has their
// recipes in the same order.

#include "runtime/export/json.h"
#include "runtime/routines/state.h"
#include "support/message.h"

#include <kiln/faults.h>

namespace kiln::runtime {
namespace {

class ExportedRoutine : public Routine::State {
public:
  ExportedRoutine(std::string path, const Exported &file, size_t direction,
                  std::optional<Routine> backward)
      : State(file.routines[direction], std::move(backward)), path_(std::move(path)) {
    for (const auto &[target, recipes] : file.targets) {
      if (recipes.size() != file.routines.size())
        refuse_damaged(path_, "a routine's recipes");
      targets_.push_back(target);
      recipes_.emplace(target, recipes[direction]);
    }
  }

  Recipe recipe_for(Target target) const override {
    if (const auto found = recipes_.find(target); found != recipes_.end())
      return found->second;
    std::string held;
    for (const Target other : targets_)
      held += concat(' ', facts_of(other).name);
    fail_argument("'", path_, "' has no kernels for ", facts_of(target).name, ", only for", held,
                  "; export it for that target too");
  }

  std::vector<Stage> stages(size_t, Target) const override {
    fail_argument("'", path_, "' is an exported file, which holds only PTX; load the C++ file");
  }

  Target target_for(const DeviceProperties &device) const override {
    const std::optional<Target> chosen = choose_target(device, targets_);
    return chosen ? *chosen : target_of(device);
  }

private:
  const std::string path_;
  std::vector<Target> targets_;
  std::map<Target, Recipe> recipes_;
};

/// A Fault of that name which this process already has keeps its own description.
void describe_by_name(const Interface::Check &check) {
  [[maybe_unused]] const Fault known(check.fault, [check](std::span<const int64_t> details) {
    std::string text = concat(check.place, ": the check '", check.fault, "' failed");
    for (size_t i = 0; i < std::min(check.details, details.size()); ++i)
      text += concat(i == 0 ? " for " : ", ", details[i]);
    return text;
  });
}

} // namespace

Exported read_routine_file(const std::string &path, const std::string &shown) {
  const auto [version, body] = read_export(path);
  Exported file = version == 1 ? Exported() : parse_export(body, shown);
  if (file.routines.empty())
    fail_argument("'", shown, "' holds attention's kernels, and no routine; load it as an ",
                  "Attention");
  for (const Interface &interface : file.routines)
    std::ranges::for_each(interface.checks, describe_by_name);
  return file;
}

Recipe compiled_for_export(Recipe recipe) {
  for (const Kernel &kernel : recipe.kernels())
    for (const trace::Parameter &parameter : Kernel::State::of(kernel).traced.parameters)
      if (parameter.constant)
        fail_argument("a kernel that is specialized for a value of '", parameter.name,
                      "' cannot be exported; write that value into its source");
  compile_together(recipe.kernels());
  return recipe;
}

Routine load_exported_routine(const std::string &path) {
  const Exported file = read_routine_file(path, path);
  if (file.targets.empty())
    fail_argument("'", path, "' has no kernels for a target that this Kiln knows, only for",
                  file.unknown_targets, "; update Kiln, or export it with this one");
  std::optional<Routine> routine;
  for (size_t direction = file.routines.size(); direction-- > 0;)
    routine =
        Routine::State::wrap(std::make_shared<ExportedRoutine>(path, file, direction, routine));
  return *routine;
}

} // namespace kiln::runtime

void kiln::Routine::export_to(const std::string &path,
                              const std::vector<std::string> &targets) const {
  using namespace runtime;
  Exported file;
  for (const std::string &name : targets)
    file.targets.try_emplace(expect_target(name, "a target"));
  if (targets.empty())
    file.targets.try_emplace(state_->target_for(default_device()));
  for (const State *direction : directions_of(*this)) {
    file.routines.push_back(direction->interface);
    for (auto &[target, recipes] : file.targets)
      recipes.push_back(compiled_for_export(direction->recipe_for(target)));
  }
  write_export(path, file);
}
