#pragma once

#include "attention/recipe_book.h"
#include "runtime/export/file.h"

#include <kiln/variant.h>

namespace kiln::attention {

/// While an Exporter lives, each call on its thread hands it a recipe in place of running.
class Exporter {
public:
  /// With no `targets`, the first call's device decides the target.
  explicit Exporter(const std::vector<std::string> &targets);
  Exporter(const Exporter &) = delete;
  ~Exporter();

  /// This thread's Exporter, or null.
  static Exporter *current() { return current_; }

  void use_variant(const Variant &variant);
  /// `leader` shows where the call would run, and `owner` is the object, if any, whose options the
  /// recipe follows.
  void add(const Tensor *leader, const void *owner,
           const std::function<Recipe(const Destination &)> &make);

  void write(const std::string &path);

private:
  static inline thread_local Exporter *current_ = nullptr;
  Exporter *outer_;
  runtime::Exported contents_;
  std::map<std::string, const void *> owners_; ///< By the recipe's name.
};

} // namespace kiln::attention
