// The two calls that put tokens at their places among the keys.

#include <kiln/serving.h>

#include "attention/serving/checks.h"
#include "attention/serving/move.h"

namespace kiln {

using namespace kernels;

namespace {

/// Checks the lengths and offsets of new tokens, and returns how many sequences there are.
int64_t count_new_sequences(const char *name, const Tensor &tokens, const Sequences &sequences) {
  if (!sequences.k_lengths || sequences.k_offsets)
    refuse("the tokens of '", name,
           "' are the last of 'k_lengths'; give those, and no 'k_offsets'");
  int64_t batch = tokens.shape()[0];
  if (const auto &offsets = sequences.q_offsets) {
    if (batch != 1 || offsets->rank() != 1 || offsets->elements() == 0)
      refuse("in a packed batch '", name, "' is [1, heads, tokens, dim] and 'q_offsets' is ",
             "[batch + 1], but they are ", tokens.shape().to_string(), " and ",
             offsets->shape().to_string());
    batch = offsets->elements() - 1;
    expect_tensor("q_offsets", *offsets, DType::i32, {batch + 1});
  }
  expect_tensor("k_lengths", *sequences.k_lengths, DType::i32, {batch});
  return batch;
}

void expect_rotary(const Rotary &rotary, int64_t dim) {
  const Tensor &cos = rotary.cos;
  if (cos.dtype() != DType::f16 && cos.dtype() != DType::bf16 && cos.dtype() != DType::f32)
    refuse("'cos' must be f16, bf16 or f32, but it is ", name_of(cos.dtype()), "; convert it");
  if (cos.rank() != 2 || cos.shape()[0] == 0 || 2 * cos.shape()[1] > dim)
    refuse(
        "'cos' must be [positions, rotary_dim / 2], with a position and a rotary_dim of at most ",
        dim, ", but its shape is ", cos.shape().to_string());
  expect_tensor("sin", rotary.sin, cos.dtype(), cos.shape());
}

} // namespace

void append(const AppendArguments &arguments, Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary] = arguments;
  expect_16_bit_tokens("new_k", new_k);
  expect_by_heads("k", k);
  const Dims &from = new_k.shape();
  const int64_t batch = count_new_sequences("new_k", new_k, sequences), heads = from[1];
  int64_t parts = batch, capacity = k.shape()[2];
  if (const auto &table = sequences.page_table) {
    expect_rank("page_table", *table, 2, "[batch, pages]");
    expect_tensor("page_table", *table, DType::i32, {batch, table->shape()[1]});
    parts = k.shape()[0];
    capacity *= table->shape()[1];
  }

  const DType dtype = k.dtype() == DType::e4m3 ? DType::e4m3 : new_k.dtype();
  expect_tensor("k", k, dtype, {parts, heads, k.shape()[2], from[3]});
  if (new_v.has_value() != v.has_value())
    refuse("give both 'new_v' and 'v', or neither");
  if (v) {
    expect_16_bit_tokens("new_v", *new_v);
    const int64_t v_dim = new_v->shape()[3];
    expect_tensor("new_v", *new_v, new_k.dtype(), {from[0], heads, from[2], v_dim});
    expect_tensor("v", *v, dtype, {parts, heads, k.shape()[2], v_dim});
  }
  if ((scales.k || scales.v) && dtype != DType::e4m3)
    refuse("only an e4m3 cache has scales, but 'k' is ", name_of(dtype), "; leave them out");
  if (scales.k)
    expect_block_scales("scales.k", *scales.k, batch, heads, capacity);
  if (scales.v)
    expect_block_scales("scales.v", *scales.v, batch, heads, capacity);
  if (rotary)
    expect_rotary(*rotary, from[3]);
  call_move(arguments, /*to_cache=*/true, /*same_position=*/false, stream);
}

void rotate_queries(const RotateArguments &arguments, Stream stream) {
  const auto &[q, out, rotary, sequences, same_position] = arguments;
  expect_16_bit_tokens("q", q);
  expect_tensor("out", out, q.dtype(), q.shape());
  if (q.elements() != 0 && q.data() && out.data() == q.data())
    refuse("queries cannot be rotated in place; give 'out' memory of its own");
  count_new_sequences("q", q, sequences);
  expect_rotary(rotary, q.shape()[3]);
  call_move({.new_k = q, .k = out, .sequences = sequences, .rotary = rotary},
            /*to_cache=*/false, same_position, stream);
}

} // namespace kiln
