// The tile operations that compute each element by a scalar function.

#include <kiln/loops.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/tile_types.h"

#include <algorithm>

namespace kiln {

using detail::ScalarOp;
using detail::ScalarType;
using trace::fail_at;
using trace::map_to;
using trace::Op;
using trace::position_in_map;
using trace::scalar_type_of;
using trace::tile_type;
using trace::Type;
using trace::widen;

namespace {

/// The type of a scalar, or of a tile's elements.
ScalarType element_type_of(const Value &value) { return scalar_type_of(value.node()->type.dtype); }

bool is_tile(const Value &value) { return value.node()->type.kind == Type::Kind::tile; }

/// Without a `result`, the tile's dtype follows the function's.
Tile make_map(Type type, std::optional<ScalarType> result, const std::vector<Tile> &tiles,
              const detail::ScalarBody &element, Where where) {
  trace::Node node{.op = Op::map, .type = type, .where = where};
  std::vector<ScalarType> elements;
  for (const Tile &tile : tiles) {
    node.operands.push_back(tile.node());
    elements.push_back(element_type_of(tile));
  }
  node.region = trace::trace_body("map's function", result, elements, element, where);
  if (const DType returned = node.region->results[0]->type.dtype; !result)
    node.type.dtype = returned == DType::i64 ? DType::i32 : returned;
  return Tile(trace::make_in_kernel(std::move(node)));
}

Tile map_broadcasting(const std::vector<Tile> &tiles, const detail::ScalarBody &element,
                      Where where) {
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
  return make_map(type, std::nullopt, tiles, element, where);
}

/// The type in which `op` takes each of its operands.
std::vector<ScalarType> operand_types(ScalarOp op, std::span<const Value> operands) {
  using enum ScalarType;
  if (op == ScalarOp::select) {
    const ScalarType chosen = std::max(element_type_of(operands[1]), element_type_of(operands[2]));
    return {boolean, chosen, chosen};
  }
  if (op == ScalarOp::bit_and || op == ScalarOp::bit_or || op == ScalarOp::bit_xor)
    return {boolean, boolean};
  const ScalarType common = std::max({element_type_of(operands[0]), element_type_of(operands[1]),
                                      op == ScalarOp::divide ? real : integer});
  return {common, common};
}

} // namespace

Value trace::widen(const Value &scalar, ScalarType type, Where where) {
  const ScalarType own = element_type_of(scalar);
  if (own > type)
    fail_at(where, "this takes ", type == ScalarType::boolean ? "booleans" : "integers",
            ", but is given ", own == ScalarType::real ? "floats" : "integers",
            type == ScalarType::boolean ? "; compare them, as in `x != 0`" : "; cast them");
  if (scalar.node()->type.dtype == DType::f64)
    return Float(Double(scalar.node()), where);
  if (own == type)
    return scalar;
  const Int number =
      own == ScalarType::boolean ? Int(Bool(scalar.node()), where) : Int(scalar.node());
  return type == ScalarType::integer ? Value(number) : Float(number, where);
}

Tile trace::map_to(Type type, const std::vector<Tile> &tiles, const detail::ScalarBody &element,
                   Where where) {
  return make_map(type, scalar_type_of(type.dtype), tiles, element, where);
}

Int trace::position_in_map(const Int &first, int64_t axis, Where where) {
  return IntOperand(first, where) +
         Int(make(
             {.op = Op::index, .type = Type::scalar(DType::i64), .value = axis, .where = where}));
}

Tile zeros(int rows, int columns, Where where) { return zeros(rows, columns, DType::f32, where); }

Tile zeros(int rows, int columns, DType dtype, Where where) {
  const auto zero = [&](auto) -> Value {
    if (scalar_type_of(dtype) == ScalarType::real)
      return Float(0, where);
    return widen(Bool(false, where), scalar_type_of(dtype), where);
  };
  return map_to(tile_type(rows, columns, dtype, where), {}, zero, where);
}

Tile cast(const Tile &tile, DType dtype, Where where) {
  if (tile.dtype() == dtype)
    return tile;
  const Type type = tile_type(tile.rows(), tile.columns(), dtype, where);
  if (dtype == DType::boolean)
    return Operand<Tile>(tile, where) != 0;
  const auto convert = [&](std::span<const Value> element) -> Value {
    if (is_float(dtype) || (!is_float(tile.dtype()) && size_of(tile.dtype()) <= size_of(dtype)))
      return widen(element[0], scalar_type_of(dtype), where);
    const Int whole =
        is_float(tile.dtype()) ? Int(Float(element[0].node()), where) : Int(element[0].node());
    const int64_t most = dtype == DType::i8 ? INT8_MAX : INT32_MAX;
    return clamp({whole, where}, -most - 1, most);
  };
  return map_to(type, {tile}, convert, where);
}

Tile detail::map(const ScalarBody &element, std::initializer_list<ScalarType> parameters,
                 std::initializer_list<Tile> tiles, Where where) {
  const auto body = [&](std::span<const Value> elements) {
    std::vector<Value> arguments;
    for (ScalarType type : parameters)
      arguments.push_back(widen(elements[arguments.size()], type, where));
    return element(arguments);
  };
  return map_broadcasting(tiles, body, where);
}

Tile detail::apply_to_elements(ScalarOp op, std::initializer_list<Value> operands, Where where) {
  const std::vector<ScalarType> types = operand_types(op, operands);
  std::vector<Value> outside;
  std::vector<Tile> tiles;
  for (const Value &operand : operands) {
    outside.push_back(is_tile(operand) ? operand : widen(operand, types[outside.size()], where));
    if (is_tile(operand))
      tiles.emplace_back(operand.node());
  }
  const auto body = [&](std::span<const Value> elements) {
    std::vector<Value> x;
    for (auto element = elements.begin(); const Value &operand : outside)
      x.push_back(is_tile(operand) ? widen(*element++, types[x.size()], where) : operand);
    return x.size() == 2 ? apply(op, {x[0], x[1]}, where) : apply(op, {x[0], x[1], x[2]}, where);
  };
  return map_broadcasting(tiles, body, where);
}

Tile tabulate(const Range &rows, const Range &columns,
              const std::function<AnyScalar(Int, Int)> &element, Where where) {
  const auto body = [&](auto) -> Value {
    return element(position_in_map(rows.first, 0, where), position_in_map(columns.first, 1, where));
  };
  return make_map(tile_type(rows.size, columns.size, DType::f32, where), std::nullopt, {}, body,
                  where);
}

Tile tabulate(const Range &rows, const std::function<AnyScalar(Int)> &element, Where where) {
  return tabulate(rows, {0, 1}, [&](const Int &row, const Int &) { return element(row); }, where);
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
  const auto change = [&](const Tile &values) {
    return map_at(row, column, values, element, where);
  };
  return when(condition, cast(tile, DType::f32, where), change, where);
}

} // namespace kiln
