#pragma once

// Each of a cascade's two attentions has the user's variant behind a function that turns its own
// positions into those of the whole sequence. They bind the names that start with "cascade_".

#include <kiln/variant.h>

#include <compare>

namespace kiln::kernels {

/// Whether the keys' lengths come from the shapes, from `k_lengths` or from `k_offsets`.
enum class Lengths { fixed, listed, offsets };

/// What decides how positions are found.
struct CascadeClass {
  int search_steps; ///< The halvings that find a packed query's sequence, or 0 if none is packed.
  Lengths prefix, suffix;

  auto operator<=>(const CascadeClass &) const = default;
};

Variant prefix_variant(const Variant &variant, const CascadeClass &shape);
Variant suffix_variant(const Variant &variant, const CascadeClass &shape);

} // namespace kiln::kernels
