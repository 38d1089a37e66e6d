// Whether a call's shapes and dtypes fit together. The runtime checks addresses and strides.

#include <kiln/attention.h>
#include <kiln/gemm.h>

#include "attention/checks.h"
#include "attention/sequences.h"
#include "runtime/overlap.h"

#include <algorithm>
#include <cmath>

namespace kiln {

using namespace attention;

namespace {

void expect_head_dim(const char *name, const Tensor &tensor, int most) {
  const int64_t dim = tensor.shape()[3];
  const int step = tensor.dtype() == DType::e4m3 ? 16 : 8;
  if (dim < step || dim > most || dim % step != 0)
    fail_argument("the head dim of '", name, "' must be a multiple of ", step, " from ", step,
                  " to ", most, ", not ", dim, dim < most ? "; pad it with zeros" : "");
}

void expect_dtypes(const AttentionArguments &call) {
  const DType q = call.q.dtype();
  if (q != DType::e4m3)
    expect_float("q", q);
  if (call.k.dtype() != DType::e4m3)
    expect_dtype("k", call.k, q);
  expect_dtype("v", call.v, call.k.dtype());
  if (q == DType::e4m3)
    expect_16_bit_float("out", call.out.dtype());
  else
    expect_dtype("out", call.out, q);
}

/// Returns the number of sequences.
int64_t expect_sequences(const AttentionArguments &call) {
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = call.sequences;
  int64_t batch = call.q.shape()[0];
  if (q_offsets) {
    expect_rank("q_offsets", *q_offsets, 1, "[batch + 1]");
    expect_dtype("q_offsets", *q_offsets, DType::i32);
    if (batch != 1)
      fail_argument("with 'q_offsets', 'q' must be [1, heads, tokens, dim], but its shape is ",
                    call.q.shape().to_string());
    batch = q_offsets->shape()[0] - 1;
    if (constexpr int64_t most = (1 << sequence_bits) - 3; batch < 0 || batch > most)
      fail_argument(
          "'q_offsets' has one more element than there are sequences, of which there are 0 to ",
          most, "; it has ", batch + 1);
  }
  if (k_offsets && (!q_offsets || k_lengths || page_table))
    fail_argument("'k_offsets' needs 'q_offsets', and excludes 'k_lengths' and 'page_table'");
  if (k_offsets) {
    expect_shape("k_offsets", *k_offsets, {batch + 1}, "[batch + 1]");
    expect_dtype("k_offsets", *k_offsets, DType::i32);
  }
  if (k_lengths) {
    expect_shape("k_lengths", *k_lengths, {batch}, "[batch]");
    expect_dtype("k_lengths", *k_lengths, DType::i32);
  }
  if (page_table) {
    if (!k_lengths)
      fail_argument("'page_table' needs 'k_lengths'");
    expect_rank("page_table", *page_table, 2, "[batch, pages]");
    expect_shape("page_table", *page_table, {batch, page_table->shape()[1]}, "[batch, pages]");
    expect_dtype("page_table", *page_table, DType::i32);
  }
  return batch;
}

void expect_scales(const char *name, const std::optional<Tensor> &scales, const Tensor &of,
                   int64_t batch, int64_t length) {
  if (!scales)
    return;
  if (of.dtype() != DType::e4m3)
    fail_argument("'", name, "' is given, but only an e4m3 tensor has scales");
  expect_rank(name, *scales, 3, "[batch, heads, blocks]");
  expect_dtype(name, *scales, DType::f32);
  const Dims whole{batch, of.shape()[1], ceil_divide(length, Scales::block)};
  for (int dim = 0; dim < 3; ++dim)
    if (scales->shape()[dim] != 1 && scales->shape()[dim] != whole[dim])
      fail_argument("'", name, "' must be [batch, heads, blocks] = ", whole.to_string(),
                    " or have extents of 1, but its shape is ", scales->shape().to_string());
}

void expect_indices(const AttentionArguments &call) {
  const Tensor &indices = *call.indices;
  constexpr const char *dims = "[batch, kv_heads or 1, q_len, top]";
  expect_rank("indices", indices, 4, dims);
  const Dims &q = call.q.shape();
  const int64_t heads = indices.shape()[1] == 1 ? 1 : call.k.shape()[1], top = indices.shape()[3];
  expect_shape("indices", indices, {q[0], heads, q[2], top}, dims);
  expect_dtype("indices", indices, DType::i32);
  if (top > longest_sequence)
    fail_argument("'indices' lists at most ", longest_sequence, " keys for a query, not ", top);
  if (call.k.dtype() == DType::e4m3)
    fail_argument("a call with 'indices' takes f16, bf16 or f32, not e4m3; convert the tensors");
}

/// `gradient` is named `name`, which is "d" and then the name of `of`.
void expect_gradient(const char *name, const Tensor &gradient, const Tensor &of) {
  if (gradient.shape() != of.shape())
    fail_argument("'", name, "' must have the shape of '", name + 1, "', ", of.shape().to_string(),
                  ", but its shape is ", gradient.shape().to_string());
  expect_dtype(name, gradient, of.dtype());
}

bool is_dense(const Tensor &tensor) {
  int64_t stride = 1;
  for (int dim = tensor.rank() - 1; dim >= 0; stride *= tensor.shape()[dim--])
    if (tensor.shape()[dim] != 1 && tensor.strides()[dim] != stride)
      return tensor.elements() == 0;
  return true;
}

void expect_table_gradient(const Binding &binding) {
  const auto fail = [&](const auto &...parts) {
    fail_argument("the gradient of table '", binding.name, "' ", parts...);
  };
  const Tensor *tensor = std::get_if<Tensor>(&binding.value);
  if (!tensor)
    fail("is bound to a number; only a Table has a gradient, and it goes to a tensor");
  if (tensor->dtype() != DType::f32)
    fail("must be f32 whatever the table's dtype, but it is ", name_of(tensor->dtype()));
  if (!is_dense(*tensor))
    fail("must be dense and row-major, but its shape is ", tensor->shape().to_string(),
         " and its strides are ", tensor->strides().to_string());
}

} // namespace

float AttentionArguments::scale_or_default() const {
  return scale ? *scale : static_cast<float>(1 / std::sqrt(static_cast<double>(q.shape()[3])));
}

void AttentionArguments::validate() const {
  expect_rank("q", q, 4, "[batch, heads, q_len, dim]");
  expect_rank("k", k, 4, "[batch, kv_heads, k_len, dim]");
  expect_rank("v", v, 4, "[batch, kv_heads, k_len, v_dim]");
  const int64_t batch = q.shape()[0], heads = q.shape()[1], q_len = q.shape()[2],
                dim = q.shape()[3];
  const int64_t kv_heads = k.shape()[1], k_len = k.shape()[2], v_dim = v.shape()[3];
  const int64_t sequence_count = expect_sequences(*this);
  const int64_t k_batch = sequences.page_table  ? k.shape()[0]
                          : sequences.k_offsets ? 1
                                                : sequence_count;
  expect_shape("k", k, {k_batch, kv_heads, k_len, dim}, "[batch, kv_heads, k_len, dim]");
  expect_shape("v", v, {k_batch, kv_heads, k_len, v_dim}, "[batch, kv_heads, k_len, v_dim]");
  expect_shape("out", out, {batch, heads, q_len, v_dim}, "[batch, heads, q_len, v_dim]");
  if (heads != 0 && (kv_heads == 0 || heads % kv_heads != 0))
    fail_argument("the ", kv_heads, " heads of 'k' and 'v' must divide the ", heads,
                  " of 'q'; the tensors are [batch, heads, length, dim]");
  expect_dtypes(*this);
  const bool is_float8 = k.dtype() == DType::e4m3;
  expect_head_dim(is_float8 ? "k" : "q", k, 576);
  expect_head_dim("v", v, 512);
  expect_scales("scales.q", scales.q, q, sequence_count, q_len);
  expect_scales("scales.k", scales.k, k, sequence_count, key_capacity(*this));
  expect_scales("scales.v", scales.v, v, sequence_count, key_capacity(*this));
  for (const auto &[name, column] : {std::pair{"lse", &lse}, {"max_scores", &max_scores}}) {
    if (!*column)
      continue;
    expect_shape(name, **column, {batch, heads, q_len}, "[batch, heads, q_len]");
    expect_dtype(name, **column, DType::f32);
  }
  if (sinks) {
    expect_shape("sinks", *sinks, {heads}, "[heads]");
    expect_dtype("sinks", *sinks, DType::f32);
  }
  if (indices)
    expect_indices(*this);
  if (scale && !std::isfinite(*scale))
    fail_argument("the scale must be finite, not ", *scale);
  expect_dropout(dropout);
}

void GradientArguments::validate(const AttentionArguments &forward) const {
  forward.validate();
  if (!forward.lse)
    fail_argument("the backward pass needs the forward's 'lse'; pass one to both calls");
  if ((forward.sequences.page_table && !forward.indices) || forward.k.dtype() == DType::e4m3)
    fail_argument(
        "the backward pass takes no pages and no e4m3; gather or convert 'k' and 'v' first");
  if (!forward.indices)
    expect_head_dim("q", forward.q, 512);
  expect_gradient("dout", dout, forward.out);
  expect_gradient("dq", dq, forward.q);
  expect_gradient("dk", dk, forward.k);
  expect_gradient("dv", dv, forward.v);
  if (dlse)
    expect_gradient("dlse", *dlse, *forward.lse);
  if (dsinks && !forward.sinks)
    fail_argument(
        "'dsinks' is given, but the forward call has no 'sinks'; pass them, or leave it out");
  if (dsinks)
    expect_gradient("dsinks", *dsinks, *forward.sinks);

  for (const Binding &table : tables) {
    expect_table_gradient(table);
    if (std::ranges::count(tables, table.name, &Binding::name) > 1)
      fail_argument("the gradient of table '", table.name, "' is given twice; give it once");
  }
  constexpr uintptr_t alignment = 256;
  if (!workspace.empty() && reinterpret_cast<uintptr_t>(workspace.data()) % alignment != 0)
    fail_argument("the workspace is at ", static_cast<void *>(workspace.data()),
                  ", which is not a multiple of ", alignment, " bytes; align it");
}

void attention::expect_separate_gradients(const AttentionArguments &forward,
                                          const GradientArguments &gradients) {
  struct Named {
    std::string_view name;
    const Tensor *tensor;
  };
  const auto any = [](const std::optional<Tensor> &tensor) { return tensor ? &*tensor : nullptr; };
  const auto has_data = [](const Tensor *tensor) {
    return tensor && tensor->data() && tensor->elements() != 0;
  };
  const Tensor workspace(gradients.workspace.data(), DType::boolean,
                         {std::ssize(gradients.workspace)});
  const Named outputs[] = {{"dq", &gradients.dq},
                           {"dk", &gradients.dk},
                           {"dv", &gradients.dv},
                           {"dsinks", any(gradients.dsinks)},
                           {"workspace", &workspace}};
  const Named inputs[] = {{"q", &forward.q},
                          {"k", &forward.k},
                          {"v", &forward.v},
                          {"out", &forward.out},
                          {"lse", any(forward.lse)},
                          {"sinks", any(forward.sinks)},
                          {"dout", &gradients.dout},
                          {"dlse", any(gradients.dlse)},
                          {"indices", any(forward.indices)}};
  const auto expect_apart = [&](const Named &output, std::span<const Named> others) {
    for (const auto &[name, other] : others)
      if (other != output.tensor && has_data(other) && has_data(output.tensor) &&
          runtime::overlap(*output.tensor, *other))
        fail_argument("'", output.name, "' is an output, and overlaps '", name,
                      "'; give it memory of its own");
  };
  const auto expect_separate = [&](const Named &output) {
    expect_apart(output, outputs);
    expect_apart(output, inputs);
  };
  std::ranges::for_each(outputs, expect_separate);
  for (const Binding &table : gradients.tables)
    expect_separate({table.name, std::get_if<Tensor>(&table.value)});
}

void GemmArguments::validate() const {
  expect_rank("a", a, 2, "[m, k]");
  expect_rank("b", b, 2, "[n, k]");
  expect_shape("b", b, {b.shape()[0], a.shape()[1]}, "[n, k]");
  expect_shape("out", out, {a.shape()[0], b.shape()[0]}, "[m, n]");
  expect_16_bit_float("a", a.dtype());
  expect_dtype("b", b, a.dtype());
  expect_dtype("out", out, a.dtype());
}

} // namespace kiln
