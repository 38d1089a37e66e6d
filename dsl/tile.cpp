#include <kiln/tile.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "dsl/tile_types.h"

namespace kiln {

using trace::fail_at;
using trace::make_in_kernel;
using trace::make_result;
using trace::NodePtr;
using trace::Op;
using trace::Type;

namespace {

std::string shape_of(const Tile &tile) { return to_string(tile.node()->type); }

Type product_type(const Tile &a, const Tile &b, Where where) {
  if (a.dtype() != b.dtype() || a.dtype() == DType::f32 || trace::widened(a.dtype()) != DType::f32)
    fail_at(where, "dot multiplies two e4m3, two f16 or two bf16 tiles, not ", shape_of(a), " and ",
            shape_of(b), "; cast them");
  if (a.columns() != b.rows())
    fail_at(where, "dot cannot multiply ", shape_of(a), " by ", shape_of(b),
            ": the inner extents differ");
  return Type::tile(a.rows(), b.columns(), DType::f32);
}

} // namespace

int Tile::rows() const { return node()->type.rows; }

int Tile::columns() const { return node()->type.columns; }

DType Tile::dtype() const { return node()->type.dtype; }

Tile transpose(const Tile &tile, Where where) {
  return Tile(make_in_kernel({.op = Op::transpose,
                              .type = Type::tile(tile.columns(), tile.rows(), tile.dtype()),
                              .operands = {tile.node()},
                              .where = where}));
}

Tile interleave(const Tile &tile, Where where) {
  if (tile.dtype() != DType::e4m3 || tile.columns() % 16 != 0)
    fail_at(where, "interleave takes e4m3 in a multiple of 16 columns, not ", shape_of(tile));
  return Tile(make_in_kernel({.op = Op::interleave,
                              .type = tile.node()->type,
                              .operands = {tile.node()},
                              .where = where}));
}

/// Casts a tile to the type of its sums.
static Tile as_summands(const Tile &tile, Where where) {
  return cast(tile, trace::widened(tile.dtype()) == DType::f32 ? DType::f32 : DType::i32, where);
}

static Tile reduce(const Tile &tile, int rows, int columns, bool takes_max, Where where) {
  const Tile summands = as_summands(tile, where);
  return Tile(make_in_kernel({.op = Op::reduce,
                              .type = Type::tile(rows, columns, summands.dtype()),
                              .operands = {summands.node()},
                              .value = int64_t{takes_max},
                              .where = where}));
}

Tile row_sums(const Tile &tile, Where where) {
  return reduce(tile, tile.rows(), 1, /*takes_max=*/false, where);
}

Tile row_maxima(const Tile &tile, Where where) {
  return reduce(tile, tile.rows(), 1, /*takes_max=*/true, where);
}

Tile column_sums(const Tile &tile, Where where) {
  return reduce(tile, 1, tile.columns(), /*takes_max=*/false, where);
}

Tile column_maxima(const Tile &tile, Where where) {
  return reduce(tile, 1, tile.columns(), /*takes_max=*/true, where);
}

static Tile prefix_sums(const Tile &tile, int64_t axis, Where where) {
  const NodePtr summands = as_summands(tile, where).node();
  return Tile(make_in_kernel({.op = Op::prefix_sum,
                              .type = summands->type,
                              .operands = {summands},
                              .value = axis,
                              .where = where}));
}

Tile row_prefix_sums(const Tile &tile, Where where) { return prefix_sums(tile, 1, where); }

Tile column_prefix_sums(const Tile &tile, Where where) { return prefix_sums(tile, 0, where); }

void print(const Tile &tile, const Bool &when, Where where) {
  const NodePtr statement =
      make_in_kernel({.op = Op::print,
                      .operands = {cast(tile, DType::f32, where).node(), when.node()},
                      .where = where});
  trace::Scope::current()->add_statement(statement);
}

Tile dot(const Tile &a, const Tile &b, Where where) {
  return Tile(make_in_kernel({.op = Op::dot,
                              .type = product_type(a, b, where),
                              .operands = {a.node(), b.node()},
                              .where = where}));
}

Tile dot(const Tile &a, const Tile &b, const Tile &addend, Where where) {
  const Type type = product_type(a, b, where);
  if (addend.node()->type != type)
    fail_at(where, "dot cannot add a tile of ", shape_of(addend), " to a product of ",
            to_string(type));
  return Tile(make_in_kernel({.op = Op::dot,
                              .type = type,
                              .operands = {a.node(), b.node(), addend.node()},
                              .where = where}));
}

OnlineSoftmax::OnlineSoftmax(int rows, Where where)
    : Value(make_in_kernel(
          {.op = Op::softmax_init,
           .type = {Type::Kind::softmax, DType::f32, trace::checked_tile_extent(rows, where), 1},
           .where = where})) {}

static OnlineSoftmax::Step take_step(OnlineSoftmax &softmax, const Tile &scores, const Value &scale,
                                     int64_t boost, Where where) {
  const Type state = softmax.node()->type;
  if (scores.dtype() != DType::f32 || scores.rows() != state.rows)
    fail_at(where, "this softmax takes f32 scores with ", state.rows, " rows, not ",
            shape_of(scores));
  const NodePtr step = make_in_kernel({.op = Op::softmax_step,
                                       .operands = {softmax.node(), scores.node(), scale.node()},
                                       .value = boost,
                                       .where = where});
  softmax = OnlineSoftmax(make_result(step, 2, state));
  return {Tile(make_result(step, 0, scores.node()->type)),
          Tile(make_result(step, 1, Type::tile(state.rows, 1, DType::f32)))};
}

OnlineSoftmax::Step OnlineSoftmax::step(const Tile &scores, const Float &scale, Where where) {
  return take_step(*this, scores, scale, 0, where);
}

OnlineSoftmax::Step OnlineSoftmax::step(const Tile &scores, const Tile &scales, int boost,
                                        Where where) {
  if (scales.node()->type != Type::tile(scores.rows(), 1, DType::f32))
    fail_at(where, "the scales are one f32 for each of ", scores.rows(), " rows, not ",
            shape_of(scales));
  return take_step(*this, scores, scales, boost, where);
}

static std::array<Tile, 3> finish_columns(const NodePtr &state, Where where) {
  const NodePtr totals =
      make_in_kernel({.op = Op::softmax_finish, .operands = {state}, .where = where});
  const auto column = [&](int index) {
    return Tile(make_result(totals, index, Type::tile(state->type.rows, 1, DType::f32)));
  };
  return {column(0), column(1), column(2)};
}

OnlineSoftmax::Totals OnlineSoftmax::finish(Where where) const {
  const std::array<Tile, 3> columns = finish_columns(node(), where);
  return {columns[0], columns[1]};
}

Tile OnlineSoftmax::lse_remainder(Where where) const { return finish_columns(node(), where)[2]; }

} // namespace kiln
