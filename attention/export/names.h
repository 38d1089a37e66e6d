#pragma once

// The names of recipes, as in "forward in bf16, dim 64, v_dim 64, group 1, lse". Errors show them,
// and calls find an exported file's recipes by them, so a released name never changes.

#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"
#include "kernels/serving/cascade.h"
#include "kernels/serving/merge.h"
#include "kernels/serving/move.h"
#include "kernels/serving/quantize.h"
#include "kernels/serving/slots.h"

namespace kiln::attention {

using namespace kernels;

/// An exported file's kernels suit any call, so these names leave out the `block` that the tiles
/// divide.
std::string forward_name(const ShapeClass &shape);
std::string backward_name(const BackwardShape &shape, std::span<const Binding> tables);

std::string move_name(const MoveClass &shape);
std::string slots_name(const SlotClass &shape);
std::string merge_name(const MergeClass &shape, bool is_backward);
std::string quantize_name(const QuantizeClass &shape);
/// What the names of a cascade's two forwards start with.
std::string cascade_name(const CascadeClass &shape);

/// The name of a call's own recipe, and then those of others that serve it too.
using Candidates = std::vector<std::string>;
Candidates forward_candidates(ShapeClass shape, const std::string &prefix);
Candidates backward_candidates(BackwardShape shape, std::span<const Binding> tables);

} // namespace kiln::attention
