#include <kiln/loops.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "dsl/tile_types.h"

namespace kiln {

using trace::fail_at;
using trace::make_in_kernel;
using trace::Node;
using trace::NodePtr;
using trace::Op;
using trace::Scope;
using trace::Type;

namespace {

/// A fresh copy for each node that holds it, so that every region has one owner. With `copies`,
/// rows count from the first, and that many stand for each.
detail::TracedBody predicate_of(const Tiles &tiles, Where where, int copies = 1) {
  const auto body = [&](std::span<const Value> pair) {
    const Int row(pair[0].node());
    return tiles.visible.empty()
               ? Bool(true, where)
               : tiles.visible(copies == 1 ? row : tiles.rows.first + row / copies,
                               Int(pair[1].node()));
  };
  using enum detail::ScalarType;
  return detail::trace_function("predicate", boolean, std::array{integer, integer}, body, where);
}

Node describe(const Tiles &tiles, Where where) {
  if (tiles.rows.size < 1)
    fail_at(where, "visible tiles have at least one row, not ", tiles.rows.size);
  return {.op = Op::visible_tiles,
          .type = {.kind = Type::Kind::tiles,
                   .columns = trace::checked_tile_extent(tiles.width, where)},
          .operands = {tiles.rows.first.node(), tiles.row_end.node(), tiles.column_end.node(),
                       Bool(tiles.aligned, where).node()},
          .value = int64_t{tiles.rows.size},
          .region = predicate_of(tiles, where),
          .where = where};
}

Int ask_of(const Tiles &tiles, Op question, std::vector<NodePtr> operands, Where where) {
  operands.insert(operands.begin(), trace::make_under_kernel(describe(tiles, where)));
  return Int(trace::make(
      {.op = question, .type = Type::scalar(DType::i64), .operands = operands, .where = where}));
}

} // namespace

struct LoopTracer {
  static detail::TracedBody trace(const Tiles &tiles, const std::vector<Value> &initial,
                                  const detail::LoopBody &body, Where where) {
    Scope scope(Scope::Kind::loop, "loop");
    const Int first(scope.add_argument(Type::scalar(DType::i64), where));
    const Bool partial(scope.add_argument(Type::scalar(DType::boolean), where));
    std::vector<Value> carried;
    for (const Value &value : initial)
      carried.emplace_back(scope.add_argument(value.node()->type, where));

    std::vector<NodePtr> next;
    for (const Value &value : body(Columns(tiles, first, partial), carried)) {
      const Type &before = initial[next.size()].node()->type;
      if (value.node()->type != before)
        fail_at(where, "element ", next.size(), " of this loop's state starts as ",
                to_string(before), ", but the body returns ", to_string(value.node()->type));
      next.push_back(value.node());
    }
    return scope.close(std::move(next), where);
  }
};

Int visible_count(const Tiles &tiles, Where where) {
  return ask_of(tiles, Op::visible_count, {}, where);
}

Int nth_visible(const Tiles &tiles, const Int &n, Where where) {
  return ask_of(tiles, Op::nth_visible, {clamp({n, where}, 0, INT32_MAX).node()}, where);
}

Tile Columns::mask(const Tile &tile, const AnyScalar &fill, Where where) const {
  return mask_copies(tile, 1, fill, where);
}

Tile Columns::mask_copies(const Tile &tile, int copies, const AnyScalar &fill, Where where) const {
  if (copies < 1)
    fail_at(where, "each row has at least one copy, not ", copies);
  // With no predicate, the rows do not matter.
  const int least_rows = tiles_.visible.empty() ? tile.rows() : tiles_.rows.size * copies;
  const int rows = copies == 1 ? least_rows : std::max(least_rows, tile.rows());
  const Int first_row = copies == 1 ? tiles_.rows.first : Int(0, where);
  const Type type = Type::tile(rows, tiles_.width, tile.dtype());
  if (tile.node()->type != type)
    fail_at(where, "these columns mask a tile of ", to_string(type), ", not ",
            to_string(tile.node()->type));
  const Value element = trace::widen(fill, trace::scalar_type_of(tile.dtype()), where);
  return Tile(
      make_in_kernel({.op = Op::mask,
                      .type = type,
                      .operands = {tile.node(), first_row.node(), first.node(),
                                   tiles_.column_end.node(), partial_.node(), element.node()},
                      .region = predicate_of(tiles_, where, copies),
                      .where = where}));
}

std::vector<Value> detail::loop(const Tiles &tiles, const std::vector<Value> &initial,
                                const LoopBody &body, Where where) {
  trace::checked_tile_extent(tiles.rows.size, where);
  Node node{
      .op = Op::tile_loop, .operands = {make_in_kernel(describe(tiles, where))}, .where = where};
  for (const Value &value : initial)
    node.operands.push_back(value.node());
  node.region = LoopTracer::trace(tiles, initial, body, where);

  const NodePtr loop = make_in_kernel(std::move(node));
  if (!loop->region->statements.empty())
    Scope::current()->add_statement(loop);
  std::vector<Value> results;
  for (const Value &value : initial)
    results.emplace_back(trace::make_result(loop, std::ssize(results), value.node()->type));
  return results;
}

void detail::work_loop(std::span<const Int> counts, const Int &section, const WorkBody &body,
                       Where where) {
  Scope *kernel = Scope::current();
  if (!kernel || kernel->kind() != Scope::Kind::kernel)
    fail_at(where, "a work loop belongs directly in the body of a Kernel");

  Node node{.op = Op::work_loop, .operands = {section.node()}, .where = where};
  {
    Scope scope(Scope::Kind::loop, "work loop");
    std::vector<Value> indices;
    for (const Int &count : counts) {
      node.operands.push_back(count.node());
      indices.emplace_back(scope.add_argument(Type::scalar(DType::i64), where));
    }
    body(indices);
    node.region = scope.close({}, where);
  }
  kernel->add_statement(trace::make(std::move(node)));
}

} // namespace kiln
