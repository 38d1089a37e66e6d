#pragma once

// How precisely each float of a mask or score function is computed. One wrong bit may turn a
// *decision*: a comparison, a rounding to a whole number, a remainder or a cast to an integer.
// The score, in contrast, comes from 16-bit inputs, and its arithmetic is the kernel's main loop.

#include <cstdint>
#include <unordered_map>

namespace kiln {
class Bool;
class Score;
} // namespace kiln

namespace kiln::trace {

struct Node;
struct Region;

/// The `value` of a node of Op::scalar.
enum class Precision : int64_t {
  /// For what changes with the score, and for all of a tile kernel: arithmetic may be fused and
  /// regrouped, and functions are the hardware's approximations.
  fast,
  /// For the rest of a score: IEEE arithmetic, and functions within a few ulps.
  accurate,
  /// For what reaches a decision: IEEE arithmetic, and functions computed in f64 and then rounded.
  exact,
};

Precision precision_of(const Node &node);

/// Whether the node needs every bit of its float operands.
bool decides(const Node &node);

using Precisions = std::unordered_map<const Node *, Precision>;

/// The precision that each float operation needs, which is never less than it has.
Precisions find_precisions(const Region &function);

/// The same function, in which tanh, exp and the like are at least accurate, as f32 inputs need.
Score with_accurate_functions(const Score &score);

/// Marks a comparison as no decision, so that it asks no more precision of its operands.
Bool as_computed(const Bool &comparison);

} // namespace kiln::trace
