#include <kiln/masks.h>

#include "dsl/saved_variant/operations.h"
#include "support/message.h"

namespace kiln {

Mask operator&&(const Mask &a, const Mask &b) {
  if (a.empty() || b.empty())
    return a.empty() ? b : a;
  return [&](const Position &p) { return a(p) && b(p); };
}

Mask operator||(const Mask &a, const Mask &b) {
  return [&](const Position &p) { return a(p) || b(p); };
}

Mask operator!(const Mask &mask) {
  return [&](const Position &p) { return !mask(p); };
}

Mask remap(const Mask &mask, const std::function<Position(Position)> &to) {
  return [&](const Position &p) { return mask(to(p)); };
}

namespace masks {
namespace {

/// A pair within a part of the sequence whose queries and keys are the same tokens.
Position within(const Position &p, const Int &q, const Int &k) {
  return {.b = p.b, .h = p.h, .q = q, .k = k, .q_pos = q, .q_len = p.k_len, .k_len = p.k_len};
}

} // namespace

Mask top_left(const Mask &mask) {
  return remap(mask, [](Position p) {
    p.q_pos = p.q;
    return p;
  });
}

Mask causal() {
  return [](const Position &p) { return p.k <= p.q_pos; };
}

Mask sliding_window(const Int &keys) {
  return [&](const Position &p) { return p.k <= p.q_pos && p.q_pos - p.k < keys; };
}

Mask band(const Int &left, const Int &right) {
  return [&](const Position &p) { return p.q_pos - p.k <= left && p.k - p.q_pos <= right; };
}

Mask streaming(const Int &sinks, const Int &keys) {
  return [&](const Position &p) { return p.k <= p.q_pos && (p.k < sinks || p.q_pos - p.k < keys); };
}

Mask prefix_lm(const Int &prefix) {
  return [&](const Position &p) { return p.k < prefix || p.k <= p.q_pos; };
}

Mask prefix_lm(const TableOf<Int, 1> &prefix) {
  return [&](const Position &p) { return prefix_lm(prefix(p.b))(p); };
}

Mask chunked(const Int &size, const Mask &inner) {
  return [&](const Position &p) {
    return p.q_pos / size == p.k / size && inner(within(p, p.q_pos % size, p.k % size));
  };
}

Mask dilated(const Int &reach, const Int &dilation) {
  return band(reach, reach) && [&](const Position &p) { return (p.q_pos - p.k) % dilation == 0; };
}

Mask padding(const TableOf<Int, 1> &length) {
  return [&](const Position &p) { return p.k < length(p.b); };
}

Mask documents(const TableOf<Int, 2> &doc) {
  return [&](const Position &p) { return doc(p.b, p.q_pos) == doc(p.b, p.k); };
}

Mask documents(const TableOf<Int, 2> &doc, const TableOf<Int, 2> &start, const Mask &inner) {
  return documents(doc) && remap(inner, [&](const Position &p) {
           // A visible pair's two tokens have one start, and the query's is read once for a whole
           // row.
           const Int first = start(p.b, doc(p.b, p.q_pos));
           return within(p, p.q_pos - first, p.k - first);
         });
}

Mask global_window(const Int &reach, const TableOf<Bool, 1> &is_global) {
  return band(reach, reach) ||
         [&](const Position &p) { return is_global(p.q_pos) || is_global(p.k); };
}

Mask block_diffusion(const Int &half, const Int &block) {
  return [&](const Position &p) {
    const Bool q_clean = p.q_pos >= half;
    const Bool k_clean = p.k >= half;
    const Int q_block = p.q_pos % half / block;
    const Int k_block = p.k % half / block;
    return (!q_clean && !k_clean && k_block == q_block) ||
           (!q_clean && k_clean && k_block < q_block) || (q_clean && k_clean && k_block <= q_block);
  };
}

Mask tree(const Int &prefix, const TableOf<Bool, 2> &ancestor) {
  return [&](const Position &p) { return p.k < prefix || ancestor(p.q, p.k - prefix); };
}

Mask block_sparse(const Int &block, const TableOf<Bool, 4> &map) {
  return [&](const Position &p) { return map(p.b, p.h, p.q / block, p.k / block); };
}

Mask block_lists(const Int &block, const TableOf<Int, 4> &lists, int width) {
  if (width < 0)
    fail_argument("block_lists takes a width of at least 0, not ", width);
  return [&](const Position &p) {
    if (width == 0)
      return Bool(false);
    const Int last = lists(p.b, p.h, p.q / block, width - 1);
    return Bool(trace::search_list(last, p.k / block, Where::current()).node());
  };
}

Mask dense(const TableOf<Bool, 4> &visible) {
  return [&](const Position &p) { return visible(p.b, p.h, p.q, p.k); };
}

} // namespace masks
} // namespace kiln
