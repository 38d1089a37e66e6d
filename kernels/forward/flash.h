#pragma once

#include "kernels/forward/pairs.h"
#include "kernels/forward/partial.h"
#include "kernels/forward/query_tile.h"

namespace kiln::kernels {

/// The algorithm alone: the attention of one work item's queries to these tiles of keys.
Attended flash_attention(const ShapeClass &shape, const QueryTile &q, const Tiles &visible,
                         const Cache &cache, const ForwardPairs &pairs);

} // namespace kiln::kernels
