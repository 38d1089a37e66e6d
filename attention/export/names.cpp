#include "attention/export/names.h"

#include "kernels/terms.h"
#include "support/message.h"

namespace kiln::attention {
namespace {

/// One more part of a name, if it applies.
std::string also(bool applies, const auto &...parts) {
  return applies ? concat(", ", parts...) : "";
}

std::string name_dims(const char *direction, const auto &shape) {
  const auto &[packs_queries, packs_keys, has_key_lengths, page_divisor] = shape.packing;
  return concat(direction, " in ", name_of(shape.dtype), ", dim ", shape.dim, ", v_dim ",
                shape.v_dim, ", group ", shape.group, also(shape.terms == 1, "tf32"),
                also(shape.drops, "dropout"), also(packs_queries, "q_offsets"),
                also(packs_keys, "k_offsets"), also(has_key_lengths, "k_lengths"),
                also(page_divisor != 0, "pages of a multiple of ", page_divisor),
                also(shape.has_indices, "indices"));
}

std::string name_search(int steps) {
  return also(steps != 0, "q_offsets for up to ", (int64_t{1} << steps) - 1, " sequences");
}

} // namespace

std::string forward_name(const ShapeClass &shape) {
  return concat(name_dims("forward", shape), shape.writes_lse ? ", lse" : ", no lse",
                also(shape.writes_max_scores, "max_scores"), also(shape.has_sinks, "sinks"),
                also(shape.folds_scale, "a positive scale"),
                also(shape.float8 == Float8Inputs::cache, "e4m3 keys and values"),
                also(shape.float8 == Float8Inputs::all, "e4m3 inputs"),
                also(shape.float8 == Float8Inputs::cache && !shape.has_block_scales,
                     "one scale for each head"),
                also(shape.widens_queries, "e4m3 queries"),
                also(shape.has_values_in_keys, "values in the keys"),
                also(shape.has_few_queries, shape.has_one_query ? "one query" : "few queries"),
                also(shape.has_work_list, "a work list"));
}

Candidates forward_candidates(ShapeClass shape, const std::string &prefix) {
  Candidates names;
  // Every way of dividing the work takes any number of queries. The call's own way comes first.
  for (const auto &[few, one] : {std::pair{shape.has_few_queries, shape.has_one_query},
                                 {true, false},
                                 {false, false},
                                 {true, true}}) {
    shape.has_few_queries = few;
    shape.has_one_query = one;
    for (int choice = 0; choice < 2; ++choice) {
      names.push_back(prefix + forward_name(shape));
      shape.has_work_list = !shape.has_work_list;
    }
  }
  // Some classes are special cases of others.
  ShapeClass general = shape;
  general.has_values_in_keys = false;
  general.terms = count_terms(shape.dtype, /*allows_tf32=*/false);
  general.has_block_scales = shape.float8 != Float8Inputs::none;
  if (shape.float8 == Float8Inputs::all) {
    general.float8 = Float8Inputs::cache;
    general.widens_queries = true;
  }
  if (general != shape)
    std::ranges::copy(forward_candidates(general, prefix), std::back_inserter(names));
  if (std::exchange(shape.folds_scale, false))
    std::ranges::copy(forward_candidates(shape, prefix), std::back_inserter(names));
  return names;
}

std::string backward_name(const BackwardShape &shape, std::span<const Binding> tables) {
  std::string name = concat(name_dims("backward", shape), also(shape.has_dlse, "dlse"),
                            also(shape.has_dsinks, "dsinks"),
                            also(shape.has_values_in_keys, "values in the keys"));
  for (const Binding &table : tables)
    name += concat(", the gradient of '", table.name, "'");
  return name;
}

Candidates backward_candidates(BackwardShape shape, std::span<const Binding> tables) {
  Candidates names{backward_name(shape, tables)};
  if (std::exchange(shape.has_values_in_keys, false))
    names.push_back(backward_name(shape, tables));
  if (std::exchange(shape.terms, count_terms(shape.dtype, /*allows_tf32=*/false)) == 1)
    names.push_back(backward_name(shape, tables));
  return names;
}

std::string move_name(const MoveClass &shape) {
  return concat(shape.to_cache ? "append" : "rotate_queries", " from ", name_of(shape.from), " to ",
                name_of(shape.to), also(shape.has_values, "values"), also(shape.paged, "pages"),
                also(shape.has_k_scales, "k_scales"), also(shape.has_v_scales, "v_scales"),
                shape.angles ? concat(", rotary in ", name_of(*shape.angles)) : "",
                also(shape.interleaved, "interleaved"), also(shape.same_position, "same_position"),
                name_search(shape.search_steps));
}

std::string slots_name(const SlotClass &shape) {
  return concat("append from ", name_of(shape.from), " to ", name_of(shape.to), ", slots in ",
                name_of(shape.slots), ", dim ", shape.dim,
                also(shape.v_dim != 0, "v_dim ", shape.v_dim), also(shape.has_k_scales, "k_scales"),
                also(shape.has_v_scales, "v_scales"));
}

std::string merge_name(const MergeClass &shape, bool is_backward) {
  return concat(is_backward ? "merge_backward" : "merge", " in ", name_of(shape.dtype),
                also(shape.has_sinks, "sinks"), also(shape.has_lse, is_backward ? "dlse" : "lse"),
                also(shape.has_dsinks, "dsinks"));
}

std::string quantize_name(const QuantizeClass &shape) {
  return concat("quantize from ", name_of(shape.dtype), ", dim ", shape.dim,
                also(shape.hadamard, "hadamard"));
}

std::string cascade_name(const CascadeClass &shape) {
  return concat("cascade", also(shape.prefix == Lengths::listed, "a prefix with k_lengths"),
                also(shape.suffix == Lengths::listed, "k_lengths"),
                also(shape.suffix == Lengths::offsets, "k_offsets"),
                name_search(shape.search_steps), ": ");
}

} // namespace kiln::attention
