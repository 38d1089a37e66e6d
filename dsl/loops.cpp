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

/// Traces the predicate afresh for each node that holds it, so that every region has one owner.
/// With `copies`, row r stands for the tiles' row r / `copies`, counted from their first.
detail::TracedBody predicate_of(const Tiles &tiles, Where where, int copies = 1) {
  const auto body = [&](std::span<const Value> pair) {
    const Int row(pair[0].node()), column(pair[1].node());
    const Bool sees =
        tiles.visible.empty()
            ? Bool(true, where)
            : tiles.visible(copies == 1 ? row : tiles.rows.first + row / copies, column);
    return tiles.limits ? sees && column >= tiles.limits->first : sees;
  };
  using enum detail::ScalarType;
  return detail::trace_function("predicate", boolean, std::array{integer, integer}, body, where);
}

Int column_end_of(const Tiles &tiles) {
  return tiles.limits ? min(tiles.column_end, tiles.limits->second) : tiles.column_end;
}

Node describe(const Tiles &tiles, Where where) {
  if (tiles.rows.size < 1)
    fail_at(where, "visible tiles have at least one row, not ", tiles.rows.size);
  return {.op = Op::visible_tiles,
          .type = {.kind = Type::Kind::tiles,
                   .columns = trace::checked_tile_extent(tiles.width, where)},
          .operands = {tiles.rows.first.node(), tiles.row_end.node(), column_end_of(tiles).node(),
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

/// What a loop over tiles that are not reversed visits. Their limits stay out of the predicate.
NodePtr sequence_of(const Tiles &tiles, Where where) {
  trace::checked_tile_extent(tiles.rows.size, where);
  Tiles whole = tiles;
  whole.limits.reset();
  NodePtr sequence = make_in_kernel(describe(whole, where));
  if (!tiles.limits)
    return sequence;
  return make_in_kernel(
      {.op = Op::within,
       .type = sequence->type,
       .operands = {sequence, tiles.limits->first.node(), tiles.limits->second.node()},
       .where = where});
}

/// The nodes of what a body returned, which must have the types of what it started with.
std::vector<NodePtr> checked_state(const std::vector<Value> &before,
                                   const std::vector<Value> &after, std::string_view owner,
                                   Where where) {
  std::vector<NodePtr> next;
  for (const Value &value : after) {
    const Type &type = before[next.size()].node()->type;
    if (value.node()->type != type)
      fail_at(where, "element ", next.size(), " of this ", owner, "'s state starts as ",
              to_string(type), ", but the body returns ", to_string(value.node()->type));
    next.push_back(value.node());
  }
  return next;
}

/// Makes a loop or a branch whose last operands are `state`, and gives the state after it.
std::vector<Value> add_control(Node node, const std::vector<Value> &state) {
  for (const Value &value : state)
    node.operands.push_back(value.node());
  const NodePtr control = make_in_kernel(std::move(node));
  if (!control->region->statements.empty())
    Scope::current()->add_statement(control);
  std::vector<Value> results;
  for (const Value &value : state)
    results.emplace_back(trace::make_result(control, std::ssize(results), value.node()->type));
  return results;
}

} // namespace

struct LoopTracer {
  /// A reversed loop counts its steps upward, and at step n visits tile number `last` - n.
  static detail::TracedBody trace(const Tiles &tiles, const std::optional<Int> &last,
                                  const std::vector<Value> &initial, const detail::LoopBody &body,
                                  Where where) {
    Scope scope(Scope::Kind::loop, "loop");
    Int first(scope.add_argument(Type::scalar(DType::i64), where));
    Bool partial(scope.add_argument(Type::scalar(DType::boolean), where));
    if (last) {
      first = max(*last - first, 0) * tiles.width;
      partial = !tiles.visible.empty() || first + tiles.width > tiles.column_end;
    }
    if (tiles.limits)
      partial =
          partial || first < tiles.limits->first || first + tiles.width > tiles.limits->second;
    std::vector<Value> carried;
    for (const Value &value : initial)
      carried.emplace_back(scope.add_argument(value.node()->type, where));
    return scope.close(
        checked_state(initial, body(Columns(tiles, first, partial), carried), "loop", where),
        where);
  }
};

Tiles within(const Tiles &tiles, const Int &first, const Int &end) {
  constexpr int most =
      1 << 30; // No tensor has as many columns, and a tile from there fits 32 bits.
  const auto [least, limit] = tiles.limits.value_or(std::pair<Int, Int>(0, most));
  Tiles limited = tiles;
  limited.limits.emplace(clamp(first, least, limit), clamp(end, least, limit));
  return limited;
}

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
                                   column_end_of(tiles_).node(), partial_.node(), element.node()},
                      .region = predicate_of(tiles_, where, copies),
                      .where = where}));
}

std::vector<Value> detail::loop(const Tiles &tiles, const std::vector<Value> &initial,
                                const LoopBody &body, Where where) {
  if (!tiles.is_reversed)
    return add_control({.op = Op::tile_loop,
                        .operands = {sequence_of(tiles, where)},
                        .region = LoopTracer::trace(tiles, std::nullopt, initial, body, where),
                        .where = where},
                       initial);
  const Int count = visible_count(tiles, where);
  const Int last = nth_visible(tiles, count - 1, where) / tiles.width;
  const Int steps = select(count > 0, last - nth_visible(tiles, 0, where) / tiles.width + 1, 0);
  return add_control({.op = Op::tile_loop,
                      .operands = {sequence_of(kiln::tiles(steps, 1), where)},
                      .region = LoopTracer::trace(tiles, last, initial, body, where),
                      .where = where},
                     initial);
}

std::vector<Value> detail::when(const Bool &condition, const std::vector<Value> &otherwise,
                                const std::function<std::vector<Value>()> &body, Where where) {
  Node node{.op = Op::branch, .operands = {condition.node()}, .where = where};
  {
    Scope scope(Scope::Kind::loop, "branch");
    node.region = scope.close(checked_state(otherwise, body(), "branch", where), where);
  }
  return add_control(std::move(node), otherwise);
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
