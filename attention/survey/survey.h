#pragma once

// Finds a mask's visible tiles on the host, in a time that follows its edges and not its pairs.
// Intervals settle ever smaller boxes of tiles (see roots.h), and pairs are evaluated only where
// those leave a doubt.

#include "attention/survey/slices.h"

#include <kiln/attention.h>

namespace kiln::attention {

/// Takes a box of whole tiles, which are all partial or all full. The last may be cut short.
using TileSink = std::function<void(const Box &, TileKind)>;

/// The operations after which a survey gives up, which take about a second. It counts no time, so
/// that every process gets the same answer.
constexpr int64_t survey_budget = 450'000'000;

/// Passes on every tile with a visible pair, once, and returns whether it passed on only those. A
/// survey that gives up calls each tile partial that is still in doubt. Tables must be in host
/// memory.
bool survey_tiles(const Mask &mask, const PictureFrame &frame, const Bindings &bindings,
                  const TileSink &sink, int64_t budget = survey_budget);

/// A call's lengths. It throws unless the call is a plain batch, and for an index that its shapes
/// prove to be outside its table.
PictureFrame frame_of(const Variant &variant, const AttentionArguments &arguments,
                      const Bindings &bindings);

/// Fills `counts`, which is i64 [rows, columns] in host memory and cuts the pairs into equal
/// cells of whole tiles. Each gets its number of visible tiles, over all sequences and heads.
void count_tiles(const Mask &mask, const AttentionArguments &arguments, const Bindings &bindings,
                 int64_t tile, const Tensor &counts);

} // namespace kiln::attention
