#pragma once

#include <kiln/attention.h>
#include <kiln/picture.h>

#include <cstdint>
#include <string>

namespace kiln {

/// What the forward kernel does for one head of one sequence.
struct KILN_API Explanation {
  Picture picture;
  int64_t tile_q = 0; ///< The queries in one of the kernel's tiles.
  int64_t tile_k = 0;
  int64_t tiles = 0;
  int64_t visited = 0;     ///< The tiles that are not skipped.
  int64_t partial = 0;     ///< Those of them that are masked pair by pair.
  int64_t longest_row = 0; ///< The most that one tile of queries visits.
  /// False if some tiles would have taken too long to classify. Those count as visited and partial.
  bool is_exact = true;
  /// The share of the visited tiles' pairs that are visible. If there are many partial tiles, it is
  /// estimated from a sample.
  double useful = 1;
  /// "file:line" of the line of the mask or the score function whose operations run most often, or
  /// empty if none runs, and that line's share of them all.
  std::string costliest_line = {};
  double line_share = 0;
  /// The order in which the kernel takes the tokens, such as "boxes of 8 x 8 in a grid of 64 x 64",
  /// or "as stored". The picture and all the counts are of tiles in that order.
  std::string order = "as stored";

  std::string text() const;
};

/// Compiles and runs nothing. Tables must be in host memory, and the other tensors' data may be
/// null. The lengths are at most 2^20.
KILN_API Explanation explain(const Attention &attention, const AttentionArguments &arguments,
                             const Bindings &bindings = {}, int64_t b = 0, int64_t h = 0);

} // namespace kiln
