#pragma once

// The backward's recipes (see runtime/recipes/recipe.h). Their inputs are those of `Inputs` in
// calls.cpp, those of `division_inputs`, and the gradients under their own names. The sinks'
// gradient is "gradient_of_softmax_sinks", and a table's has its table's name; both have four
// dimensions.

#include "attention/recipe_book.h"
#include "attention/schedules/choose.h"
#include "attention/schedules/division.h"
#include "kernels/backward/kernels.h"

#include <kiln/attention.h>

namespace kiln::attention {

/// The class of a call that has been validated.
BackwardShape backward_shape_of(const AttentionArguments &arguments,
                                const GradientArguments &gradients);

/// Only the names of `tables` matter, and `block` is as in ShapeClass.
BackwardClass backward_class_of(const Variant &variant, const BackwardShape &shape,
                                std::span<const Binding> tables, int block);

/// What the kernels expect of the workspace.
struct BackwardWorkspace {
  bool deterministic = false;
  DqSums dq_sums = DqSums::none;
  /// The rows of a tile on each side, which matter if that side is packed.
  int tile_keys = 0;
  int tile_queries = 0;
  /// The tables that get gradients, and how many times the score function reads each.
  std::vector<std::pair<std::string, int64_t>> tables;
};

BackwardWorkspace workspace_of(const BackwardClass &backward, bool deterministic);

/// Defines the values that a deterministic Sum needs. The product of `addends` is the most values
/// that any element gets.
void add_integer_sum(RecipeBuilder &recipe, const std::string &table, const Sizes &addends);
/// Defines all that the kernels' parameters need, and zeroes what they add to.
void add_backward_values(RecipeBuilder &recipe, const BackwardShape &shape,
                         const BackwardWorkspace &workspace);

Kernel trace_add_parts(Target target, DType dtype);
/// Launches the kernels that complete the gradients of tables and sinks.
void finish_sums(RecipeBuilder &recipe, Target target, const BackwardClass &backward,
                 bool deterministic);

/// Whether a recipe's kernels divide the work on each tile. An exported one has both kinds.
enum class Divides { never, always, if_asked };

/// The choices in a recipe that depend on the call's lengths.
struct BackwardForm {
  DqWay dq = DqWay::by_sums;
  /// Whether the LSEs of all heads can be viewed as one column.
  bool has_flat_rows = false;
  Divides keys = Divides::never;
  Divides queries = Divides::never;

  bool operator==(const BackwardForm &) const = default;
};

BackwardForm backward_form_of(const AttentionArguments &call, DqWay dq, const Division &division);
constexpr BackwardForm form_for_any_call{.keys = Divides::if_asked, .queries = Divides::if_asked};

/// The inputs that say how the work is divided. A recipe from an older file ignores them.
std::array<Binding, 3> division_inputs(const Division &division);

/// `tables` and `block` are as for `backward_class_of`.
Recipe backward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                       const BackwardShape &shape, std::span<const Binding> tables, int block,
                       BackwardForm form);

} // namespace kiln::attention
