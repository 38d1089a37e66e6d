#include <kiln/survey.h>

#include "attention/survey/survey.h"
#include "capi/call.h"

#include <kiln/explain.h>

using namespace kiln;
using namespace kiln::c_api;

kiln_status kiln_explain(const kiln_call *call, int64_t b, int64_t h, kiln_explanation *result) {
  thread_local std::string line, text, svg, order;
  return produce(result, [&] {
    const size_t size = sized(result, "result").size;
    const Call c(call);
    const Explanation found = explain(*c.attention(), c.arguments, c.bindings(), b, h);
    line = found.costliest_line;
    text = found.text();
    order = found.order;
    svg = found.picture.svg(concat("sequence ", b, ", head ", h));
    return kiln_explanation{.size = size,
                            .tile_q = found.tile_q,
                            .tile_k = found.tile_k,
                            .tiles = found.tiles,
                            .visited = found.visited,
                            .partial = found.partial,
                            .longest_row = found.longest_row,
                            .is_exact = found.is_exact,
                            .useful = found.useful,
                            .line_share = found.line_share,
                            .costliest_line = line.c_str(),
                            .text = text.c_str(),
                            .svg = svg.c_str(),
                            .order = order.c_str()};
  });
}

kiln_status kiln_count_tiles(const kiln_call *call, int64_t tile, const kiln_tensor *counts) {
  return guarded([&] {
    const Call c(call);
    attention::count_tiles(c.attention()->variant().mask, c.arguments, c.bindings(), tile,
                           to_tensor(counts, "counts"));
  });
}
