#pragma once

// What a server needs beside Attention; docs/guides/serving.md introduces it. Any thread may call
// these. They queue work on `stream` without waiting for it, and may be captured in a CUDA graph.
// Outputs must not overlap inputs.

#include <kiln/attention.h>

#include <memory>
#include <optional>

namespace kiln {

/// Rotary position embedding: turns each pair among a row's first `rotary_dim` columns.
struct Rotary {
  /// f16, bf16 or f32 [positions, rotary_dim / 2]. A position past them is a fault.
  Tensor cos, sin;
  /// Pair i is columns 2i and 2i + 1, instead of i and i + rotary_dim / 2.
  bool interleaved = false;
};

struct AppendArguments {
  /// f16, bf16 or f32 [batch, kv_heads, new, dim], or packed as queries are by
  /// `sequences.q_offsets`.
  Tensor new_k;
  std::optional<Tensor> new_v = {}; ///< Leave out both `new_v` and `v` if `v` is a part of `k`.
  /// The cache as attention takes it, in the dtype of `new_k` or in e4m3.
  Tensor k;
  std::optional<Tensor> v = {};
  Sequences sequences = {};          ///< `k_lengths` must already count the new tokens.
  Scales scales = {};                ///< An e4m3 cache's tokens are divided by these.
  std::optional<Rotary> rotary = {}; ///< For the keys.
  /// i32 or i64 [tokens], in place of `sequences`, for tokens of [1, kv_heads, tokens, dim]. Slot s
  /// is row s % page_size of page s / page_size. A negative one skips its token; no other may
  /// repeat. There is then no `rotary`, and each of `scales` is [1, kv_heads or 1, 1].
  std::optional<Tensor> slots = {};
};

/// Writes the last tokens of each sequence, or each token to its slot. A token whose place is
/// outside the cache is a fault: see <kiln/faults.h>. A sequence of length 0 is unused.
KILN_API void append(const AppendArguments &arguments, Stream stream = nullptr);

struct RotateArguments {
  Tensor q;   ///< f16, bf16 or f32 [batch, heads, q_len, dim], or packed.
  Tensor out; ///< Like `q`. Rows of no sequence are copied.
  Rotary rotary;
  Sequences sequences = {}; ///< It needs `k_lengths`, and reads `q_offsets` too.
  /// Gives all of a sequence's queries the position of its first.
  bool same_position = false;
};

/// Rotates each query at its place among the keys, Position::q_pos.
KILN_API void rotate_queries(const RotateArguments &arguments, Stream stream = nullptr);

/// Attention's result over some of the keys, or its gradient.
struct Partial {
  Tensor out; ///< f16, bf16 or f32 [batch, heads, q_len, v_dim]
  Tensor lse; ///< f32 [batch, heads, q_len]
};

struct MergeArguments {
  Partial a, b; ///< Where `lse` is -inf, `out` may hold anything.
  Tensor out;
  std::optional<Tensor> lse = {};
  std::optional<Tensor> sinks = {}; ///< As attention's. Give them to the last merge only.
};

struct MergeGradients {
  Tensor dout;                       ///< Input.
  Partial da, db;                    ///< Outputs: each part's `dout` and `dlse`.
  std::optional<Tensor> dlse = {};   ///< Input; zero by default.
  std::optional<Tensor> dsinks = {}; ///< Output.
};

/// Attention over the keys of both parts.
KILN_API void merge(const MergeArguments &arguments, Stream stream = nullptr);
/// It reads neither `arguments.out` nor `arguments.lse`.
KILN_API void merge_backward(const MergeArguments &arguments, const MergeGradients &gradients,
                             Stream stream = nullptr);

/// The keys and values with which every sequence of a batch starts, as a batch of one.
struct Prefix {
  Tensor k, v;
  Sequences sequences = {}; ///< Only `k_lengths` and `page_table`.
  Scales scales = {};       ///< Only `k` and `v`.
};

/// Attention over a shared prefix and then each sequence's own keys. All queries attend to the
/// prefix in one call. The variant sees the positions and lengths of the whole sequences.
class KILN_API Cascade {
public:
  explicit Cascade(const Variant &variant = {}, const AttentionOptions &options = {});

  /// `arguments` hold the keys and values after the prefix. They must have no dropout, and 16-bit
  /// queries.
  void forward(const Prefix &prefix, const AttentionArguments &arguments,
               const Bindings &bindings = {}, Stream stream = nullptr) const;

  /// Runs the cascades of a file that `export_calls` wrote. It never compiles, so it refuses any
  /// other call.
  static Cascade load(const std::string &path);

private:
  class Parts;
  std::shared_ptr<Parts> parts_;
};

struct QuantizeArguments {
  Tensor x;   ///< f16, bf16 or f32 [batch, heads, length, dim]
  Tensor out; ///< e4m3, of the same shape.
  /// An output, as in Scales: f32 [batch, heads, blocks], where an extent of 1 shares one scale.
  Tensor scales;
  /// First multiplies each row by a fixed orthogonal matrix, which spreads outliers over its
  /// columns. Do so to both queries and keys, whose products it keeps, and never to values.
  bool hadamard = false;
};

/// out = x / scale, where a scale is the largest magnitude that it covers / 448, and at least
/// 2^-40.
KILN_API void quantize(const QuantizeArguments &arguments, Stream stream = nullptr);

} // namespace kiln
