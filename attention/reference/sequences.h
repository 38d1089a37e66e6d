#pragma once

// Where each sequence's tokens are, and their values. As in the kernels, offsets and lengths clamp
// into range, a page outside the pool reads as zeros, and an index past the length means none.

#include <kiln/attention.h>

#include <vector>

namespace kiln::reference {

struct Sequence {
  /// Where the first token is, along dimensions 0 and 2.
  struct Start {
    int64_t entry = 0;
    int64_t row = 0;
    bool operator==(const Start &) const = default;
  };

  int64_t b = 0;
  int64_t q_len = 0;
  int64_t k_len = 0;
  Start queries = {};
  Start keys = {}; ///< Unless they are in pages.

  /// The leading indices of query `q` in `q`, `out`, `lse` and their gradients.
  Dims query_indices(int64_t h, int64_t q) const { return {queries.entry, h, queries.row + q}; }
  bool operator==(const Sequence &) const = default;
};

/// The call's sequences, in order. Throws ErrorKind::argument if offsets decrease, which leaves the
/// result undefined.
std::vector<Sequence> sequences_of(const AttentionArguments &arguments);

/// The leading indices of a key in `k`, `v` and their gradients, unless its page is missing.
std::optional<Dims> key_indices(const AttentionArguments &arguments, const Sequence &sequence,
                                int64_t kv_head, int64_t k);
/// How often query `q` lists each key of its sequence: once, in a call without `indices`.
std::vector<double> count_listed(const AttentionArguments &arguments, const Sequence &sequence,
                                 int64_t h, int64_t q);

/// Each reads one token of a sequence, times its scale.
void read_query(const AttentionArguments &arguments, const Sequence &sequence, int64_t h, int64_t q,
                std::span<double> row);
void read_key(const AttentionArguments &arguments, const Sequence &sequence, int64_t kv_head,
              int64_t k, std::span<double> row);
void read_value(const AttentionArguments &arguments, const Sequence &sequence, int64_t kv_head,
                int64_t k, std::span<double> row);

} // namespace kiln::reference
