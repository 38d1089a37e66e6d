#pragma once

#include "attention/export/names.h"
#include "attention/recipe_book.h"
#include "runtime/export/file.h"

namespace kiln::attention {

/// The recipes of an exported file.
class LoadedFile {
public:
  /// Throws ErrorKind::argument for a file that is damaged, newer or only for unknown targets.
  explicit LoadedFile(const std::string &path);

  const Variant &variant() const { return variant_; }

  /// The recipe of the first candidate that the file has, or null.
  const Recipe *find(const Destination &destination, const Candidates &candidates) const;
  /// The same, but it throws ErrorKind::argument with a list of what the file has.
  const Recipe &get(const Destination &destination, const Candidates &candidates) const;
  bool has_name_starting_with(std::string_view start) const;

private:
  const std::vector<Recipe> *recipes_for(const Destination &destination) const;

  std::string path_;
  runtime::Exported contents_;
  Variant variant_;
};

/// Turns `text`, the body of the version 1 file at `path`, into recipes. Throws ErrorKind::argument
/// if it is damaged.
runtime::Exported parse_version_1(std::string_view text, const std::string &path);

/// How many files `load_serving` has loaded.
size_t count_serving_files();
/// Looks in those files, the latest first.
const Recipe *find_in_serving_files(const Destination &destination, const Candidates &candidates);

} // namespace kiln::attention
