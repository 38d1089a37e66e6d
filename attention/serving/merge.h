#pragma once

#include "attention/recipe_book.h"
#include "kernels/serving/merge.h"

namespace kiln::kernels {

constexpr std::string_view merge_kernel = "merge";

/// Adds the launch that merges "a_out", "a_lse", "b_out" and "b_lse", with any "sinks", into "out"
/// and any "lse".
void add_merge(RecipeBuilder &recipe, Target target, const MergeClass &shape);

} // namespace kiln::kernels
