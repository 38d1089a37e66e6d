#include <kiln/tile.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "dsl/tile_types.h"

namespace kiln {

using trace::fail_at;
using trace::make_in_kernel;
using trace::make_result;
using trace::map_to;
using trace::NodePtr;
using trace::Op;
using trace::position_in_map;
using trace::tile_type;
using trace::Type;

namespace {

std::string shape_of(const Tile &tile) { return to_string(tile.node()->type); }

Type product_type(const Tile &a, const Tile &b, Where where) {
  if (a.dtype() != b.dtype() || a.dtype() == DType::f32)
    fail_at(where, "dot multiplies two e4m3, two f16 or two bf16 tiles, not ", shape_of(a), " and ",
            shape_of(b), "; cast them");
  if (a.columns() != b.rows())
    fail_at(where, "dot cannot multiply ", shape_of(a), " by ", shape_of(b),
            ": the inner extents differ");
  return Type::tile(a.rows(), b.columns(), DType::f32);
}

} // namespace

Tile trace::map_to(Type type, std::initializer_list<Tile> tiles, const detail::ScalarBody &element,
                   Where where) {
  using enum detail::ScalarType;
  Node node{.op = Op::map, .type = type, .where = where};
  node.region = detail::trace_function("map's function", type.dtype == DType::i32 ? integer : real,
                                       std::vector(tiles.size(), real), element, where);
  for (const Tile &tile : tiles)
    node.operands.push_back(tile.node());
  return Tile(make_in_kernel(std::move(node)));
}

Int trace::position_in_map(const Int &first, int64_t axis, Where where) {
  return IntOperand(first, where) +
         Int(make(
             {.op = Op::index, .type = Type::scalar(DType::i64), .value = axis, .where = where}));
}

int Tile::rows() const { return node()->type.rows; }

int Tile::columns() const { return node()->type.columns; }

DType Tile::dtype() const { return node()->type.dtype; }

Tile zeros(int rows, int columns, Where where) {
  return map_to(
      tile_type(rows, columns, DType::f32, where), {}, [&](auto) { return Float(0, where); },
      where);
}

Tile cast(const Tile &tile, DType dtype, Where where) {
  if (tile.dtype() == dtype)
    return tile;
  return map_to(
      tile_type(tile.rows(), tile.columns(), dtype, where), {tile},
      [](std::span<const Value> elements) { return elements[0]; }, where);
}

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

static Tile reduce(const Tile &tile, bool takes_max, Where where) {
  return Tile(make_in_kernel({.op = Op::reduce,
                              .type = Type::tile(tile.rows(), 1, DType::f32),
                              .operands = {cast(tile, DType::f32, where).node()},
                              .value = int64_t{takes_max},
                              .where = where}));
}

Tile row_sums(const Tile &tile, Where where) { return reduce(tile, /*takes_max=*/false, where); }

Tile row_maxima(const Tile &tile, Where where) { return reduce(tile, /*takes_max=*/true, where); }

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

Tile detail::map(const ScalarBody &element, std::initializer_list<Tile> tiles, Where where) {
  Type type = Type::tile(1, 1, DType::f32);
  for (const Tile &tile : tiles) {
    const auto broadcast = [&](int so_far, int extent) {
      if (so_far != 1 && extent != 1 && so_far != extent)
        fail_at(where, "cannot combine a tile of ", type.rows, 'x', type.columns, " with one of ",
                tile.rows(), 'x', tile.columns(), "; only an extent of 1 broadcasts");
      return std::max(so_far, extent);
    };
    type = Type::tile(broadcast(type.rows, tile.rows()), broadcast(type.columns, tile.columns()),
                      DType::f32);
  }
  return map_to(type, tiles, element, where);
}

Tile map_at(const Int &row, const Int &column, const Tile &tile,
            const Function<Float(Float, Int, Int)> &element, Where where) {
  return map(
      [&](const Float &value) {
        return element(value, position_in_map(row, 0, where), position_in_map(column, 1, where));
      },
      {tile, where});
}

Tile map_at_if(const Bool &condition, const Int &row, const Int &column, const Tile &tile,
               const Function<Float(Float, Int, Int)> &element, Where where) {
  const Tile unchanged = cast(tile, DType::f32, where);
  trace::Node node{.op = Op::branch,
                   .type = unchanged.node()->type,
                   .operands = {condition.node(), unchanged.node()},
                   .where = where};
  {
    trace::Scope scope(trace::Scope::Kind::loop, "branch");
    node.region = scope.close({map_at(row, column, unchanged, element, where).node()}, where);
  }
  return Tile(make_in_kernel(std::move(node)));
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
