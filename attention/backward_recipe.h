#pragma once

// The backward's recipes. Their inputs are those of `Inputs` in calls.cpp, the gradients under
// their own names, in four dimensions "gradient_of_softmax_sinks" and each table's gradient,
// which has its table's name, and those of `division_inputs`.

#include "attention/recipe_book.h"
#include "attention/schedules/division.h"
#include "kernels/backward/kernels.h"

#include <kiln/attention.h>

namespace kiln::attention {

/// The class of a call that has been validated.
BackwardShape backward_shape_of(const AttentionArguments &arguments,
                                const GradientArguments &gradients);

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

/// Defines all that the kernels' parameters need, and zeroes what they add to.
void add_backward_values(RecipeBuilder &recipe, const BackwardShape &shape,
                         const BackwardWorkspace &workspace);

/// Whether a recipe's kernels divide the work on each tile. An exported one has both kinds.
enum class Divides { never, always, if_asked };

/// What a call's lengths choose of its recipe.
struct BackwardForm {
  bool prefers_dq_kernel = false;
  Divides keys = Divides::never;
  Divides queries = Divides::never;

  bool operator==(const BackwardForm &) const = default;
};

BackwardForm backward_form_of(bool prefers_dq_kernel, const Division &division);
constexpr BackwardForm form_for_any_call{false, Divides::if_asked, Divides::if_asked};

/// A recipe from before these existed passes over them.
std::array<Binding, 3> division_inputs(const Division &division);

/// Only the names of `tables` matter, and `block` is as in ShapeClass.
Recipe backward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                       const BackwardShape &shape, std::span<const Binding> tables, int block,
                       BackwardForm form);

} // namespace kiln::attention
