// Expressions are traced as they are made, outside any function, so that a mistake fails the call
// that makes it. `kiln_variant_create` then copies them into a mask and a score function.

#include "capi/handles.h"
#include "dsl/fail.h"
#include "dsl/saved_variant/operations.h"
#include "dsl/scope.h"
#include "support/location.h"

using namespace kiln;
using namespace kiln::c_api;
using trace::Node;
using trace::NodePtr;

namespace {

struct Builder {
  Mutex mutex;
  Where where = location_at("expression", 0);
  std::unordered_map<kiln_expr, Value> values;

  const Value &operator[](kiln_expr expression) const {
    const auto found = values.find(expression);
    if (found == values.end())
      fail_argument("the expression ", expression, " is not one that this builder made");
    return found->second;
  }
};

using Builders = Handles<kiln_builder, Builder>;

template <class Make>
kiln_status add(kiln_builder *handle, kiln_expr *result, const Make &make) {
  return produce(result, [&] {
    const auto builder = Builders::get(handle, "builder");
    const std::scoped_lock lock(builder->mutex);
    return builder->values.emplace(++handles_made, make(*builder)).first->first;
  });
}

Value declare(const Builder &builder, const char *name, kiln_dtype dtype, int rank) {
  if (dtype < 0 || dtype >= std::ssize(dtypes))
    fail_argument("there is no dtype ", dtype, "; pass one such as KILN_I32");
  return trace::declare({not_null(name, "name"), dtypes[dtype], rank}, builder.where);
}

/// The expression within the function that is being traced, which has these fields.
Value replay(const Value &expression, const std::vector<Value> &fields, Where where) {
  if (expression.node()->type.kind != trace::Type::Kind::scalar)
    trace::fail_at(where, "a mask or score cannot be a table; read an element of it");
  std::unordered_map<const Node *, NodePtr> copies;
  const auto copy_of = [&](const NodePtr &node) {
    const auto found = copies.find(node.get());
    return found == copies.end() ? node : found->second;
  };
  for (const Node *node : trace::operands_first({.results = {expression.node()}})) {
    if (node->op == trace::Op::argument) {
      if (node->integer() >= std::ssize(fields))
        trace::fail_at(node->where, "a mask cannot read the score; use a score function");
      copies[node] = fields[node->integer()].node();
    } else if (!node->operands.empty()) {
      Node copy = *node;
      std::ranges::transform(copy.operands, copy.operands.begin(), copy_of);
      copies[node] = trace::make(std::move(copy));
    }
  }
  return Value(copy_of(expression.node()));
}

} // namespace

kiln_status kiln_builder_create(kiln_builder **result) {
  return produce(result, [] { return Builders::add(std::make_shared<Builder>()); });
}

kiln_status kiln_builder_destroy(kiln_builder *builder) {
  return Builders::destroy(builder, "builder");
}

kiln_status kiln_builder_locate(kiln_builder *builder, const char *file, uint32_t line) {
  return guarded([&] {
    const auto held = Builders::get(builder, "builder");
    const std::scoped_lock lock(held->mutex);
    held->where = location_at(not_null(file, "file"), line);
  });
}

kiln_status kiln_expr_field(kiln_builder *builder, kiln_field field, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) {
    if (field < 0 || field > KILN_FIELD_SCORE)
      fail_argument("there is no field ", field, "; pass one such as KILN_FIELD_Q");
    const auto type = trace::Type::scalar(field == KILN_FIELD_SCORE ? DType::f32 : DType::i64);
    return Value(trace::make(
        {.op = trace::Op::argument, .type = type, .value = int64_t{field}, .where = b.where}));
  });
}

kiln_status kiln_expr_bool(kiln_builder *builder, int value, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) { return Bool(value != 0, b.where); });
}

kiln_status kiln_expr_int(kiln_builder *builder, int64_t value, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) { return Int(value, b.where); });
}

kiln_status kiln_expr_float(kiln_builder *builder, float value, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) { return Float(value, b.where); });
}

kiln_status kiln_expr_double(kiln_builder *builder, double value, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) { return Double(value, b.where); });
}

kiln_status kiln_expr_scalar(kiln_builder *builder, const char *name, kiln_dtype dtype,
                             kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) { return declare(b, name, dtype, 0); });
}

kiln_status kiln_expr_table(kiln_builder *builder, const char *name, kiln_dtype dtype, int32_t rank,
                            kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) {
    if (rank == 0)
      trace::fail_at(b.where, "a table has rank 1 to 4; declare a scalar");
    return declare(b, name, dtype, rank);
  });
}

kiln_status kiln_expr_read(kiln_builder *builder, kiln_expr table, const kiln_expr *indices,
                           size_t count, kiln_expr *result) {
  return add(builder, result, [&](const Builder &b) {
    std::vector<Value> values;
    for (kiln_expr index : std::span(not_null(indices, "indices"), count))
      values.push_back(b[index]);
    return trace::read_table(b[table], values, b.where);
  });
}

kiln_status kiln_expr_contains(kiln_builder *builder, kiln_expr last, kiln_expr value,
                               kiln_expr *result) {
  return add(builder, result,
             [&](const Builder &b) { return trace::search_list(b[last], b[value], b.where); });
}

kiln_status kiln_expr_apply(kiln_builder *builder, kiln_op op, kiln_expr a, kiln_expr b,
                            kiln_expr c, kiln_expr *result) {
  return add(builder, result, [&](const Builder &held) {
    std::vector<Value> operands;
    const std::array given = {a, b, c};
    for (kiln_expr operand : std::span(given).first(c ? 3 : b ? 2 : 1))
      operands.push_back(held[operand]);
    return trace::apply_operation(op, operands, held.where);
  });
}

kiln_status kiln_variant_create(kiln_builder *builder, kiln_expr mask, kiln_expr score,
                                kiln_variant **result) {
  return produce(result, [&] {
    const auto held = Builders::get(builder, "builder");
    const std::scoped_lock lock(held->mutex);
    const Builder &b = *held;
    Variant variant;
    if (mask)
      variant.mask = {
          [&](const Position &p) { return replay(b[mask], trace::fields_of(p), b.where); },
          b.where};
    if (score)
      variant.score = {[&](const Float &s, const Position &p) {
                         std::vector<Value> fields = trace::fields_of(p);
                         fields.push_back(s);
                         return replay(b[score], fields, b.where);
                       },
                       b.where};
    return hold(variant);
  });
}
