#pragma once

// The forward's recipes (see runtime/recipes/recipe.h). Their inputs are those of `Inputs` in
// calls.cpp, and:
//
//   resident_blocks   how many blocks the device runs at once, which splits are chosen to fill
//   table_fault       the code of the fault for a stray read, if the device must look for one

#include "attention/bounds/table_checks.h"
#include "attention/recipe_book.h"
#include "kernels/forward/kernels.h"

namespace kiln::attention {

/// The kernel that a Plan is for.
constexpr std::string_view main_kernel = "attention";

/// The class of a call that has been validated.
ShapeClass shape_class_of(const AttentionArguments &arguments, const Variant &variant,
                          const AttentionOptions &options);

/// Defines all that the kernels' parameters need. With `splits` of 0, each call chooses them.
void add_forward_values(RecipeBuilder &recipe, const ShapeClass &shape, TileRows rows, int splits);

/// With `suspects`, a last kernel looks for stray reads at those indices.
Recipe forward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                      const ShapeClass &shape, const TableChecks &tables, const Suspects *suspects);

} // namespace kiln::attention
