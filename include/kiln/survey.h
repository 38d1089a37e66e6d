#pragma once

// What a mask leaves of a call's work, found on the host, for the C API. The call is a plain batch.
// Its tables must be in host memory, and of its other tensors only the shapes are read.

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

/// As kiln::Explanation. The texts last until this thread's next `kiln_explain`.
typedef struct kiln_explanation {
  size_t size;
  int64_t tile_q, tile_k, tiles, visited, partial, longest_row, is_exact;
  double useful, line_share;
  const char *costliest_line, *text, *svg, *order;
} kiln_explanation;

/// For head `h` of sequence `b`. Set the size of `result` first.
KILN_API kiln_status kiln_explain(const kiln_call *call, int64_t b, int64_t h,
                                  kiln_explanation *result);

/// Fills `counts`, int64 [rows, columns] in host memory. Its shape cuts the pairs into equal cells
/// of whole `tile` x `tile` tiles. Each cell gets its number of tiles with a visible pair, over all
/// sequences and heads. A tile that would take too long to classify counts as having one.
KILN_API kiln_status kiln_count_tiles(const kiln_call *call, int64_t tile,
                                      const kiln_tensor *counts);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
