#include "kernels/serving/cascade.h"

#include "kernels/batch.h"

namespace kiln::kernels {
namespace {

/// How many keys the prefix has, or each of the suffixes.
struct KeyCounts {
  KeyCounts(const std::string &part, Lengths kind)
      : kind(kind), capacity(part + "_capacity"), table(part + "_lengths") {}

  /// The count of sequence `b`, clamped as attention clamps it.
  Int of(const Int &b) const {
    if (kind == Lengths::fixed)
      return capacity;
    const Int entry = clamp(table(b), 0, capacity);
    return kind == Lengths::listed ? entry : clamp(table(b + 1), entry, capacity) - entry;
  }

  Lengths kind;
  Scalar<int32_t> capacity;
  Table<int32_t, 1> table;
};

using Remapping = std::function<Position(Position)>;

/// In the prefix's call, all queries are one sequence.
Remapping from_prefix(const CascadeClass &shape) {
  const Scalar<int32_t> rows("cascade_rows"), batch("cascade_batch");
  const Table<int32_t, 1> offsets("cascade_offsets");
  const KeyCounts suffixes("cascade_suffix", shape.suffix);
  return [=, steps = shape.search_steps](const Position &p) {
    const Int divisor = max(rows, 1); // An exported file then needs no kernel to check it.
    const Token token =
        steps == 0 ? Token{p.q / divisor, p.q % divisor, rows}
                   : find_token(offsets, batch, rows, steps, p.q + clamp(offsets(0), 0, rows));
    const auto &[b, q, q_len] = token;
    const Int k_len = p.k_len + suffixes.of(b);
    return Position{b, p.h, q, p.k, q + k_len - q_len, q_len, k_len};
  };
}

Remapping from_suffix(const CascadeClass &shape) {
  return [prefix = KeyCounts("cascade_prefix", shape.prefix)](const Position &p) {
    const Int before = prefix.of(0);
    return Position{p.b, p.h, p.q, p.k + before, p.q_pos + before, p.q_len, p.k_len + before};
  };
}

Variant remapped(const Variant &variant, const Remapping &to) {
  Variant result;
  if (!variant.mask.empty())
    result.mask = [&](Position p) { return variant.mask(to(p)); };
  if (!variant.score.empty())
    result.score = [&](Float s, Position p) { return variant.score(s, to(p)); };
  return result;
}

} // namespace

Variant prefix_variant(const Variant &variant, const CascadeClass &shape) {
  return remapped(variant, from_prefix(shape));
}

Variant suffix_variant(const Variant &variant, const CascadeClass &shape) {
  return remapped(variant, from_suffix(shape));
}

} // namespace kiln::kernels
