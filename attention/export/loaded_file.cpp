#include "attention/export/loaded_file.h"

#include "runtime/export/json.h"

#include <kiln/export.h>
#include <kiln/saved_variant.h>

namespace kiln::attention {
namespace {

struct ServingFiles {
  Mutex mutex;
  std::list<LoadedFile> latest_first;
  std::atomic<size_t> count = 0;
};

/// Never destroyed, since a host may still make calls while the process exits.
ServingFiles &serving_files() {
  static ServingFiles &files = *new ServingFiles;
  return files;
}

} // namespace

LoadedFile::LoadedFile(const std::string &path) : path_(path) {
  const auto [version, body] = runtime::read_export(path);
  contents_ = version == 1 ? parse_version_1(body, path) : runtime::parse_export(body, path);
  if (!contents_.routines.empty())
    fail_argument("'", path, "' holds the routine '", contents_.routines[0].name,
                  "', and none of attention's kernels; load it as a Routine");
  variant_ = parse_variant(contents_.variant, path + " (variant)");
  if (contents_.targets.empty())
    fail_argument("'", path, "' has no kernels for a target that this Kiln knows, only for",
                  contents_.unknown_targets, "; update Kiln, or export it with this one");
}

const std::vector<Recipe> *LoadedFile::recipes_for(const Destination &destination) const {
  std::vector<Target> offered;
  for (const auto &[target, recipes] : contents_.targets)
    offered.push_back(target);
  const std::optional<Target> chosen =
      destination.device ? choose_target(*destination.device, offered) : destination.target;
  return chosen && contents_.targets.contains(*chosen) ? &contents_.targets.at(*chosen) : nullptr;
}

const Recipe *LoadedFile::find(const Destination &destination, const Candidates &candidates) const {
  if (const std::vector<Recipe> *recipes = recipes_for(destination))
    for (const std::string &name : candidates)
      if (const auto found = std::ranges::find(*recipes, name, &Recipe::name);
          found != recipes->end())
        return &*found;
  return nullptr;
}

const Recipe &LoadedFile::get(const Destination &destination, const Candidates &candidates) const {
  if (const Recipe *found = find(destination, candidates))
    return *found;
  std::string held;
  if (const std::vector<Recipe> *recipes = recipes_for(destination)) {
    for (const Recipe &recipe : *recipes)
      held += "\n  " + recipe.name;
    fail_argument("'", path_, "' has no kernel for this call (", candidates.front(),
                  "); export it with such a call. It has:", held);
  }
  for (const auto &[target, recipes] : contents_.targets)
    held.append(" ").append(facts_of(target).name);
  fail_argument(
      "'", path_, "' has no kernels for ", facts_of(destination.target).name, " (",
      destination.device ? destination.device->name : "the export", "), only for", held,
      "; export it for that target too, or set KILN_TARGET to one of those that the device can "
      "run");
}

bool LoadedFile::has_name_starting_with(std::string_view start) const {
  return std::ranges::any_of(contents_.targets.begin()->second,
                             [&](const Recipe &recipe) { return recipe.name.starts_with(start); });
}

size_t count_serving_files() { return serving_files().count; }

const Recipe *find_in_serving_files(const Destination &destination, const Candidates &candidates) {
  const std::scoped_lock lock(serving_files().mutex);
  for (const LoadedFile &file : serving_files().latest_first)
    if (const Recipe *recipe = file.find(destination, candidates))
      return recipe;
  return nullptr;
}

} // namespace kiln::attention

void kiln::load_serving(const std::string &path) {
  attention::LoadedFile file(path);
  auto &[mutex, latest_first, count] = attention::serving_files();
  const std::scoped_lock lock(mutex);
  latest_first.push_front(std::move(file));
  ++count;
}
