#include "values.h"

#include "support/message.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace kiln::cli {
namespace {

/// A Fill gives floats, which hold whole numbers exactly only so far.
void add_integers(Values &values, const std::string &name, const Dims &shape, int64_t largest,
                  Fill fill) {
  constexpr int64_t most = 1 << 24;
  if (largest > most)
    fail_argument("'", name, "' would hold ", largest, ", but this program makes none above ", most,
                  "; choose a smaller problem");
  values.add_table(name, DType::i32, shape, std::move(fill));
}

/// Each adds the Sequences' tensors, and returns the shape of the tokens: [entries, rows].
Dims add_offsets(Values &values, const std::string &name, int64_t batch, int64_t length) {
  add_integers(values, name, {batch + 1}, batch * length, [=](int64_t b) { return b * length; });
  return {1, batch * length};
}

Dims add_pages(const Problem &p, Values &values) {
  const int64_t pages = (p.k_len + p.page_size - 1) / p.page_size, pool = p.batch * pages;
  add_integers(values, "k_lengths", {p.batch}, p.k_len, [n = p.k_len](int64_t) { return n; });
  add_integers(values, "page_table", {p.batch, pages}, pool,
               [pool, seed = p.seed, order = std::vector<int32_t>()](int64_t index) mutable {
                 if (order.empty()) {
                   order.resize(pool);
                   std::iota(order.begin(), order.end(), 0);
                   std::ranges::shuffle(order, std::mt19937_64(seed));
                 }
                 return order[index];
               });
  return {pool, p.page_size};
}

} // namespace

void add_attention_tensors(const Problem &p, Values &values) {
  const Dims queries =
      p.packed ? add_offsets(values, "q_offsets", p.batch, p.q_len) : Dims{p.batch, p.q_len};
  const Dims keys = p.page_size ? add_pages(p, values)
                    : p.packed  ? add_offsets(values, "k_offsets", p.batch, p.k_len)
                                : Dims{p.batch, p.k_len};
  const auto add_input = [&](const std::string &name, DType dtype, const Dims &shape) {
    values.tensor(name, dtype, shape, values.normal());
    if (dtype == DType::e4m3)
      values.tensor(name + "_scales", DType::f32, {p.batch, shape[1], 1},
                    [uniform = values.uniform()](int64_t index) { return 0.5F + uniform(index); });
  };
  const DType dtype = dtype_named(p.dtype);
  const DType kv_dtype = p.kv_dtype.empty() ? dtype : dtype_named(p.kv_dtype);
  add_input("q", dtype, {queries[0], p.heads, queries[1], p.dim});
  add_input("k", kv_dtype, {keys[0], p.kv_heads, keys[1], p.dim});
  add_input("v", kv_dtype, {keys[0], p.kv_heads, keys[1], p.v_dim});
  values.tensor("out", dtype == DType::e4m3 ? DType::bf16 : dtype,
                {queries[0], p.heads, queries[1], p.v_dim}, poison);
  values.tensor("lse", DType::f32, {queries[0], p.heads, queries[1]}, poison);
  if (p.max_scores)
    values.tensor("max_scores", DType::f32, {queries[0], p.heads, queries[1]}, poison);
  if (p.top != 0)
    add_integers(values, "indices", {queries[0], p.kv_heads, queries[1], p.top}, p.k_len,
                 [n = p.k_len, uniform = values.uniform()](int64_t index) {
                   return std::min<int64_t>(static_cast<int64_t>(uniform(index) * n), n - 1);
                 });
  if (p.sinks)
    values.tensor("sinks", DType::f32, {p.heads}, values.normal());
}

AttentionArguments attention_arguments(const Problem &problem, const Placed &placed) {
  const auto tensor_if = [&](bool is_added, std::string_view name) {
    return is_added ? std::optional(placed.tensor(name)) : std::nullopt;
  };
  const auto scales_of = [&](const std::string &name) {
    return tensor_if(placed.tensor(name).dtype() == DType::e4m3, name + "_scales");
  };
  const bool paged = problem.page_size != 0;
  return {.q = placed.tensor("q"),
          .k = placed.tensor("k"),
          .v = placed.tensor("v"),
          .out = placed.tensor("out"),
          .lse = tensor_if(!problem.no_lse, "lse"),
          .scale = problem.scale,
          .sinks = tensor_if(problem.sinks, "sinks"),
          .dropout = {problem.dropout, problem.seed},
          .sequences = {.q_offsets = tensor_if(problem.packed, "q_offsets"),
                        .k_offsets = tensor_if(problem.packed && !paged, "k_offsets"),
                        .k_lengths = tensor_if(paged, "k_lengths"),
                        .page_table = tensor_if(paged, "page_table")},
          .scales = {scales_of("q"), scales_of("k"), scales_of("v")},
          .max_scores = tensor_if(problem.max_scores, "max_scores"),
          .indices = tensor_if(problem.top != 0, "indices"),
          .allow_tf32 = problem.tf32};
}

} // namespace kiln::cli
