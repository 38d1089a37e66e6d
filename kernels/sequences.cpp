#include "kernels/sequences.h"

#include "kernels/checks.h"

#include <numeric>

namespace kiln::kernels {
namespace {

bool packs(const AttentionArguments &arguments, Side side) {
  const Sequences &sequences = arguments.sequences;
  return (side == Side::queries ? sequences.q_offsets : sequences.k_offsets).has_value();
}

} // namespace

Packing packing_of(const AttentionArguments &arguments) {
  constexpr int64_t largest = 128;
  const Sequences &sequences = arguments.sequences;
  const int64_t divisor = sequences.page_table ? std::gcd(arguments.k.shape()[2], largest) : 0;
  return {packs(arguments, Side::queries), packs(arguments, Side::keys),
          sequences.k_lengths.has_value(), static_cast<int>(divisor)};
}

int64_t count_sequences(const AttentionArguments &arguments) {
  const std::optional<Tensor> &offsets = arguments.sequences.q_offsets;
  return offsets ? offsets->shape()[0] - 1 : arguments.q.shape()[0];
}

int64_t count_tiles(const AttentionArguments &arguments, Side side, int tokens) {
  const int64_t rows = (side == Side::queries ? arguments.q : arguments.k).shape()[2];
  return packs(arguments, side) ? rows / tokens + count_sequences(arguments) + 2
                                : ceil_divide(rows, tokens);
}

int64_t key_capacity(const AttentionArguments &arguments) {
  const std::optional<Tensor> &pages = arguments.sequences.page_table;
  return arguments.k.shape()[2] * (pages ? pages->shape()[1] : 1);
}

void bind_sequences(const AttentionArguments &arguments, OwnBindings &own) {
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = arguments.sequences;
  if (q_offsets) {
    own.add("q_offsets", *q_offsets);
    own.add("sequence_count", count_sequences(arguments));
  }
  if (k_offsets)
    own.add("k_offsets", *k_offsets);
  if (k_lengths)
    own.add("k_lengths", *k_lengths);
  if (page_table) {
    own.add("page_table", *page_table);
    own.add("page_count", page_table->shape()[1]);
  }
}

void bind_slots(const AttentionArguments &arguments, Side side, int tokens,
                WorkspaceCutter &workspace, OwnBindings &own) {
  if (packs(arguments, side))
    own.add(side == Side::queries ? "q_slots" : "k_slots",
            workspace.cut(DType::f32, {count_tiles(arguments, side, tokens), 1}));
}

} // namespace kiln::kernels
