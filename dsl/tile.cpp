#include <kiln/tile.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "dsl/tile_types.h"

#include <cmath>

namespace kiln {

using trace::fail_at;
using trace::make_in_kernel;
using trace::make_result;
using trace::NodePtr;
using trace::Op;
using trace::Type;

namespace {

std::string shape_of(const Tile &tile) { return to_string(tile.node()->type); }

/// The dtype in which elements are summed.
DType sum_dtype(DType dtype) { return is_float(dtype) ? DType::f32 : DType::i32; }

Type product_type(const Tile &a, const Tile &b, const std::optional<Tile> &addend, Where where) {
  if (a.dtype() != b.dtype() || !(is_float(a.dtype()) || a.dtype() == DType::i8))
    fail_at(where, "dot multiplies two tiles of one float dtype, or two of i8, not ", shape_of(a),
            " and ", shape_of(b), "; cast them");
  if (a.columns() != b.rows())
    fail_at(where, "dot cannot multiply ", shape_of(a), " by ", shape_of(b),
            ": the inner extents differ");
  const Type type = Type::tile(a.rows(), b.columns(), sum_dtype(a.dtype()));
  if (addend && addend->node()->type != type)
    fail_at(where, "dot cannot add a tile of ", shape_of(*addend), " to a product of ",
            to_string(type));
  return type;
}

/// One product on the tensor cores.
Tile make_dot(const Tile &a, const Tile &b, const std::optional<Tile> &addend, Where where) {
  trace::Node node{.op = Op::dot,
                   .type = product_type(a, b, addend, where),
                   .operands = {a.node(), b.node()},
                   .where = where};
  if (addend)
    node.operands.push_back(addend->node());
  return Tile(make_in_kernel(std::move(node)));
}

Tile dot_in_tf32(const Tile &a, const Tile &b, const std::optional<Tile> &addend, Where where) {
  if (a.dtype() != DType::f32 || b.dtype() != DType::f32)
    fail_at(where, "dot_tf32 multiplies two tiles of f32, not ", shape_of(a), " and ", shape_of(b),
            "; use dot");
  return make_dot(a, b, addend, where);
}

/// Three bf16 tiles whose sum is the f32 one, the largest first.
std::array<Tile, 3> split_into_terms(const Tile &tile, Where where) {
  // The tensor cores transpose for free.
  if (tile.node()->op == Op::transpose) {
    const auto [high, middle, low] = split_into_terms(Tile(tile.node()->operands[0]), where);
    return {transpose(high, where), transpose(middle, where), transpose(low, where)};
  }
  const auto keep_finite = [](const Float &x) {
    constexpr float largest = 0x1.fep127F; // Anything finite above this would round to infinity.
    return select(abs(x) < INFINITY, clamp(x, -largest, largest), x);
  };
  const Tile high = cast(map(keep_finite, {tile, where}), DType::bf16, where);
  const Tile rest = Operand<Tile>(tile, where) - high;
  const Tile middle = cast(rest, DType::bf16, where);
  return {high, middle, cast(Operand<Tile>(rest, where) - middle, DType::bf16, where)};
}

/// Sums the six products of terms that f32 resolves, the smallest first.
Tile dot_in_f32(const Tile &a, const Tile &b, const std::optional<Tile> &addend, Where where) {
  product_type(a, b, addend, where);
  const std::array<Tile, 3> x = split_into_terms(a, where), y = split_into_terms(b, where);
  Tile small = dot(x[2], y[0], where);
  for (const auto &[i, j] : {std::pair{0, 2}, {1, 1}, {1, 0}, {0, 1}})
    small = dot(x[i], y[j], small, where);
  // The smaller terms of an infinity are NaN, and the largest product alone gives its result.
  const auto drop_nan = [](const Float &sum) { return select(sum == sum, sum, 0); };
  const Tile product = dot(x[0], y[0], map(drop_nan, {small, where}), where);
  return addend ? Operand<Tile>(*addend, where) + product : product;
}

Tile insert_at(const Tile &tile, const Tile &base, int row, int column, Where where) {
  return Tile(make_in_kernel(
      {.op = Op::insert,
       .type = base.node()->type,
       .operands = {tile.node(), base.node(), Int(row, where).node(), Int(column, where).node()},
       .where = where}));
}

/// `second` goes at (`row`, `column`), which is just past `first` on one axis.
Tile join_at(const Tile &first, const Tile &second, int row, int column, Where where) {
  if (first.dtype() != second.dtype() ||
      (row == 0 ? first.rows() != second.rows() : first.columns() != second.columns()))
    fail_at(where, "cannot join ", shape_of(first), " and ", shape_of(second),
            "; they need one dtype and equally many ", row == 0 ? "rows" : "columns");
  const Tile base = zeros(row + second.rows(), column + second.columns(), first.dtype(), where);
  return insert_at(second, insert_at(first, base, 0, 0, where), row, column, where);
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

Tile slice(const Tile &tile, int row, int column, int rows, int columns, Where where) {
  const Type type = trace::tile_type(rows, columns, tile.dtype(), where);
  if (row < 0 || column < 0 || row > tile.rows() - rows || column > tile.columns() - columns)
    fail_at(where, "a slice of ", rows, 'x', columns, " from (", row, ", ", column,
            ") is not within a tile of ", shape_of(tile));
  // A transpose that comes last is free for a `dot`.
  if (tile.node()->op == Op::transpose)
    return transpose(slice(Tile(tile.node()->operands[0]), column, row, columns, rows, where),
                     where);
  return Tile(
      make_in_kernel({.op = Op::slice,
                      .type = type,
                      .operands = {tile.node(), Int(row, where).node(), Int(column, where).node()},
                      .where = where}));
}

Tile join_rows(const Tile &top, const Tile &bottom, Where where) {
  return join_at(top, bottom, top.rows(), 0, where);
}

Tile join_columns(const Tile &left, const Tile &right, Where where) {
  return join_at(left, right, 0, left.columns(), where);
}

Tile permute_columns(const Tile &tile, const std::function<int(int)> &source, Where where) {
  std::vector<NodePtr> operands{tile.node()};
  std::vector<bool> is_taken(tile.columns());
  for (int column = 0; column < tile.columns(); ++column) {
    const int from = source(column);
    if (from < 0 || from >= tile.columns() || is_taken[from])
      fail_at(where, "a permutation names each of the ", tile.columns(),
              " columns once, but this one takes column ", column, " from column ", from,
              from < 0 || from >= tile.columns() ? "" : ", which is taken already");
    is_taken[from] = true;
    operands.push_back(Int(from, where).node());
  }
  return Tile(make_in_kernel(
      {.op = Op::permute, .type = tile.node()->type, .operands = operands, .where = where}));
}

Value detail::scalar_of(const Tile &tile, ScalarType type, Where where) {
  if (tile.rows() != 1 || tile.columns() != 1)
    fail_at(where, "only a tile of one element is a scalar, not ", shape_of(tile),
            "; sum it or slice it");
  const DType dtype = trace::widened(tile.dtype());
  const Tile element = dtype == DType::boolean ? tile : cast(tile, sum_dtype(dtype), where);
  const Value scalar(make_in_kernel({.op = Op::to_scalar,
                                     .type = Type::scalar(dtype),
                                     .operands = {element.node()},
                                     .where = where}));
  return trace::widen(scalar, type, where);
}

static Tile reduce(const Tile &tile, int rows, int columns, bool takes_max, Where where) {
  const Tile summands = cast(tile, sum_dtype(tile.dtype()), where);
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
  const NodePtr summands = cast(tile, sum_dtype(tile.dtype()), where).node();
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
  return (a.dtype() == DType::f32 ? dot_in_f32 : make_dot)(a, b, std::nullopt, where);
}

Tile dot(const Tile &a, const Tile &b, const Tile &addend, Where where) {
  return (a.dtype() == DType::f32 ? dot_in_f32 : make_dot)(a, b, addend, where);
}

Tile dot_tf32(const Tile &a, const Tile &b, Where where) {
  return dot_in_tf32(a, b, std::nullopt, where);
}

Tile dot_tf32(const Tile &a, const Tile &b, const Tile &addend, Where where) {
  return dot_in_tf32(a, b, addend, where);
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
