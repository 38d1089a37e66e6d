#include "attention/reference/sequences.h"

#include "attention/reference/elements.h"
#include "support/message.h"

#include <kiln/reference.h>

#include <algorithm>

namespace kiln::reference {
namespace {

int64_t integer(const Tensor &tensor, const Dims &indices) {
  return element<int64_t>(tensor, offset_of(tensor, indices));
}

/// What becomes of a value that is out of range.
enum class Excess { clamped, refused };

/// The elements of `tensor`, which should be from 0 to `most`. `bound` says what that is.
std::vector<int64_t> read_counts(const Tensor &tensor, const char *name, int64_t most,
                                 const char *bound, Excess excess) {
  require_host_memory(tensor, name);
  std::vector<int64_t> counts(tensor.elements());
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    const int64_t count = integer(tensor, {i});
    counts[i] = std::clamp<int64_t>(count, 0, most);
    if (counts[i] != count && excess == Excess::refused)
      fail_argument(name, "[", i, "] is ", count, ", but it must be from 0 to ", most, ", ", bound);
  }
  return counts;
}

std::vector<int64_t> read_offsets(const Tensor &tensor, const char *name, int64_t rows,
                                  Excess excess) {
  std::vector<int64_t> offsets =
      read_counts(tensor, name, rows, "the number of packed rows", excess);
  if (const int64_t i = std::ranges::is_sorted_until(offsets) - offsets.begin();
      i < std::ssize(offsets))
    fail_argument(name, "[", i, "] is ", integer(tensor, {i}), ", below the ",
                  integer(tensor, {i - 1}),
                  " before it; offsets are the running sum of the lengths, and never fall");
  return offsets;
}

std::vector<Sequence> read_sequences(const AttentionArguments &arguments, Excess excess) {
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = arguments.sequences;
  const int64_t q_rows = arguments.q.shape()[2], k_rows = arguments.k.shape()[2];
  std::vector<Sequence> sequences(q_offsets ? q_offsets->elements() - 1 : arguments.q.shape()[0]);
  for (int64_t b = 0; b < std::ssize(sequences); ++b)
    sequences[b] = {.b = b, .q_len = q_rows, .k_len = k_rows, .queries = {b, 0}, .keys = {b, 0}};

  if (q_offsets) {
    const std::vector<int64_t> offsets = read_offsets(*q_offsets, "q_offsets", q_rows, excess);
    for (Sequence &each : sequences) {
      each.queries = {0, offsets[each.b]};
      each.q_len = offsets[each.b + 1] - offsets[each.b];
    }
  }
  if (k_offsets) {
    const std::vector<int64_t> offsets = read_offsets(*k_offsets, "k_offsets", k_rows, excess);
    for (Sequence &each : sequences) {
      each.keys = {0, offsets[each.b]};
      each.k_len = offsets[each.b + 1] - offsets[each.b];
    }
  }
  if (k_lengths) {
    const std::vector<int64_t> lengths =
        page_table ? read_counts(*k_lengths, "k_lengths", page_table->shape()[1] * k_rows,
                                 "the keys that a row of 'page_table' has pages for", excess)
                   : read_counts(*k_lengths, "k_lengths", k_rows, "the length of 'k'", excess);
    for (Sequence &each : sequences)
      each.k_len = lengths[each.b];
  }
  if (page_table)
    require_host_memory(*page_table, "page_table");
  return sequences;
}

void apply_scale(const std::optional<Tensor> &scales, int64_t b, int64_t head, int64_t token,
                 std::span<double> row) {
  if (!scales)
    return;
  Dims indices{b, head, token / Scales::block};
  for (int dim = 0; dim < indices.size(); ++dim)
    indices[dim] = std::min(indices[dim], scales->shape()[dim] - 1);
  const auto scale = element<double>(*scales, offset_of(*scales, indices));
  for (double &value : row)
    value *= scale;
}

/// Reads from `k` or `v`.
void read_cached(const Tensor &cache, const std::optional<Dims> &indices, std::span<double> row) {
  if (indices)
    read_row(cache, *indices, row);
  else
    std::ranges::fill(row, 0);
}

} // namespace

std::vector<Sequence> sequences_of(const AttentionArguments &arguments) {
  return read_sequences(arguments, Excess::clamped);
}

std::optional<Dims> key_indices(const AttentionArguments &arguments, const Sequence &sequence,
                                int64_t kv_head, int64_t k) {
  const std::optional<Tensor> &page_table = arguments.sequences.page_table;
  if (!page_table)
    return Dims{sequence.keys.entry, kv_head, sequence.keys.row + k};
  const int64_t page_size = arguments.k.shape()[2];
  const int64_t page = integer(*page_table, {sequence.b, k / page_size});
  if (page < 0 || page >= arguments.k.shape()[0])
    return std::nullopt;
  return Dims{page, kv_head, k % page_size};
}

std::vector<double> count_listed(const AttentionArguments &arguments, const Sequence &sequence,
                                 int64_t h, int64_t q) {
  std::vector<double> counts(sequence.k_len, arguments.indices ? 0 : 1);
  if (!arguments.indices)
    return counts;
  const Tensor &lists = *arguments.indices;
  require_host_memory(lists, "indices");
  const Dims at = sequence.query_indices(h / (arguments.q.shape()[1] / lists.shape()[1]), q);
  for (int64_t place = 0; place < lists.shape()[3]; ++place)
    if (const int64_t k = integer(lists, {at[0], at[1], at[2], place});
        k >= 0 && k < sequence.k_len)
      ++counts[k];
  return counts;
}

void read_query(const AttentionArguments &arguments, const Sequence &sequence, int64_t h, int64_t q,
                std::span<double> row) {
  read_row(arguments.q, sequence.query_indices(h, q), row);
  apply_scale(arguments.scales.q, sequence.b, h, q, row);
}

void read_key(const AttentionArguments &arguments, const Sequence &sequence, int64_t kv_head,
              int64_t k, std::span<double> row) {
  read_cached(arguments.k, key_indices(arguments, sequence, kv_head, k), row);
  apply_scale(arguments.scales.k, sequence.b, kv_head, k, row);
}

void read_value(const AttentionArguments &arguments, const Sequence &sequence, int64_t kv_head,
                int64_t k, std::span<double> row) {
  read_cached(arguments.v, key_indices(arguments, sequence, kv_head, k), row);
  apply_scale(arguments.scales.v, sequence.b, kv_head, k, row);
}

void check_sequences(const AttentionArguments &arguments) {
  arguments.validate();
  const std::vector<Sequence> sequences = read_sequences(arguments, Excess::refused);
  const std::optional<Tensor> &page_table = arguments.sequences.page_table;
  if (!page_table)
    return;
  const int64_t pool = arguments.k.shape()[0], page_size = arguments.k.shape()[2];
  for (const Sequence &each : sequences)
    for (int64_t i = 0; i * page_size < each.k_len; ++i)
      if (const int64_t page = integer(*page_table, {each.b, i}); page < 0 || page >= pool)
        fail_argument("page_table[", each.b, ", ", i, "] is ", page, ", outside the pool of ", pool,
                      " pages, and k_lengths[", each.b, "] = ", each.k_len,
                      " reaches it; give the sequence that page, or shorten it");
}

} // namespace kiln::reference
