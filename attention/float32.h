#pragma once

// What f32 inputs add to the recipes of both directions. kernels/terms.h has the method.

#include "attention/recipe_book.h"

namespace kiln::attention {

/// Cuts the terms of the named tensors from the workspace, and writes them, if there are any.
void add_terms(RecipeBuilder &recipe, Target target, int count,
               const std::vector<std::string> &tensors);

/// The variant, with functions as accurate as inputs of so many `terms` need. The hardware's tanh
/// has only 11 bits.
Variant precise_enough(const Variant &variant, int terms);

} // namespace kiln::attention
