#pragma once

// A hidden pair has the weight 0, and 0 x NaN is NaN. So memory in a block of keys that a mask
// hides is harmless only if no tile reaches into that block: tiles must be aligned, and divide it.

#include <kiln/attention.h>

namespace kiln::attention {

/// The size of a block where the mask has no smaller one of its own.
constexpr int usual_block = 128;

/// Whether the only booleans are inequalities and their conjunctions, which leave one range.
bool is_conjunction(const trace::Region &mask);

class MaskBlocks {
public:
  explicit MaskBlocks(const Mask &mask);

  /// The block size that tiles must divide in any call, or 0 if they may have any size.
  int size() const { return shows_last_keys_ ? 0 : size_; }
  /// The same for one call.
  int size_for(const AttentionArguments &arguments) const;
  /// Whether a table chooses among blocks that have fewer queries and keys than the usual tile.
  bool has_small_map() const { return has_small_map_; }

private:
  int size_ = usual_block;
  bool has_small_map_ = false;
  /// Whether each query sees one range of keys, which holds its own. Tiles start at the range's
  /// edge, and end among keys that later queries see.
  bool shows_last_keys_ = true;
  /// Whether query i sees key i if there are as many of each, so that no key is hidden from all.
  bool shows_diagonal_ = true;
};

} // namespace kiln::attention
