#pragma once

#include "attention/backward_recipe.h"

namespace kiln::attention {

/// The backward of a call with `indices`. It has the inputs of `backward_recipe`.
Recipe listed_backward_recipe(Target target, const Variant &variant,
                              const AttentionOptions &options, const BackwardShape &shape,
                              std::span<const Binding> tables);

} // namespace kiln::attention
