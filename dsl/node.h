#pragma once

// What tracing records. Values are the nodes of an immutable DAG, and only writes and the loops
// and branches that hold them are statements. The order in which C++ made the nodes between two
// statements is therefore never seen: code is emitted depth-first from the statements, with each
// node in the scope in which it was made.

#include "dsl/trace.h"

#include <kiln/boxes.h>
#include <kiln/scalar.h>

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace kiln::trace {

struct Type {
  enum class Kind { none, scalar, tensor, tile, softmax, tiles };

  static Type scalar(DType dtype) { return {Kind::scalar, dtype}; }
  static Type tile(int rows, int columns, DType dtype) {
    return {Kind::tile, dtype, rows, columns};
  }
  bool operator==(const Type &) const = default;

  Kind kind = Kind::none;   ///< `none` for a statement, and for a node with several results.
  DType dtype = DType::f32; ///< A scalar is boolean, i64, f32 or f64.
  int rows = 0;
  int columns = 0;
};

/// The scalar type that an element of `dtype` is read as.
constexpr DType widened(DType dtype) {
  if (dtype == DType::boolean || dtype == DType::f64)
    return dtype;
  return is_float(dtype) ? DType::f32 : DType::i64;
}

/// The comments give the operands, `value` in braces and the region's arguments in parentheses.
enum class Op {
  constant,       ///< {the number}
  parameter,      ///<
  argument,       ///< Of a region.
  result,         ///< node {which of its results}
  scalar,         ///< the operands of `scalar_op` {a Precision}. Shift counts and `to_int` are
                  ///< always in range.
  lookup,         ///< table, indices...
  contains,       ///< lookup, value. Whether the element that is read equals the value, or one
                  ///< before it along the table's last dimension does.
  extent,         ///< tensor {dim}
  index,          ///< {0 for the row, 1 for the column} of the element that a map computes
  checked,        ///< value, condition, code, details...
  find_first,     ///< count (number)
  cut,            ///< tensor, end
  boxes,          ///< tensor, a constant for each axis of the grid, and one for each of the box
  gather,         ///< tensor, vectors of indices..., a vector of ends {run}
  load,           ///< tensor, offsets...
  store,          ///< tile, tensor, offsets... {1 if it adds}
  atomic,         ///< amount, tensor, indices... {1 to count up to the amount, 0 to add it}
  scatter,        ///< values, tensor, tiles of indices... {1 for the largest magnitude, 0 to add}
  map,            ///< tiles... (elements...)
  branch,         ///< condition, values... (). Gives the region's results, or else the values.
  reduce,         ///< tile {1 for maxima, 0 for sums}, over each axis on which the result is 1 long
  prefix_sum,     ///< tile {0 down the columns, 1 along the rows}
  print,          ///< tile, condition
  to_scalar,      ///< tile
  slice,          ///< tile, a constant row and column
  insert,         ///< tile, base, a constant row and column
  permute,        ///< tile, a constant source for each column
  transpose,      ///< tile
  dot,            ///< a, b, an optional addend. In f32, it is in tf32.
  softmax_init,   ///<
  softmax_step,   ///< state, scores, a scale or a column of them {boost}. Gives the weights, the
                  ///< rescale and the next state.
  softmax_finish, ///< state. Gives the sum, the LSE and its remainder.
  visible_tiles,  ///< first row, row end, column end, aligned {rows} (row, column)
  within,         ///< tiles, first, end
  visible_count,  ///< tiles
  nth_visible,    ///< tiles, n
  mask,           ///< tile, first row, first column, column end, partial, fill (row, column)
  tile_loop,      ///< tiles, state... (first column, partial, state...). Gives the state.
  work_loop,      ///< section, counts... (indices...)
};

/// Numbers a traced body. 0 is outside them all, and such nodes go at the top of the kernel.
using ScopeId = uint64_t;

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  Op op = Op::constant;
  detail::ScalarOp scalar_op = {};
  Type type;
  std::vector<NodePtr> operands;
  Number value;
  std::shared_ptr<const Region> region;
  std::shared_ptr<const Parameter> parameter;
  Where where;
  ScopeId scope = 0;
  size_t earlier_statements = 0; ///< How many its scope had when it was made.
  int depth = 0; ///< The longest chain of nodes below it, which bounds all recursion.

  int64_t integer() const { return std::get<int64_t>(value); }
};

inline bool is_real(const Node &node) {
  return node.type == Type::scalar(DType::f32) || node.type == Type::scalar(DType::f64);
}

struct Region {
  ScopeId scope = 0;
  std::vector<NodePtr> arguments;
  std::vector<NodePtr> statements;
  std::vector<NodePtr> results;
};

/// Every node that the region needs, once, each after its operands and its own region's nodes.
std::vector<const Node *> operands_first(const Region &region);

/// The parameter behind a tensor or a view of one.
inline const Node &viewed(const Node &tensor) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a node is never a temporary.
  return tensor.parameter ? tensor : *tensor.operands[0];
}

/// The order of rows that an Op::boxes describes.
Boxes order_of(const Node &view);

/// The parameters that these nodes write.
std::unordered_set<const Node *> written_by(const std::vector<const Node *> &nodes);

/// The nodes to emit in each of a kernel's regions. Arguments are not among them.
class EmissionOrder {
public:
  explicit EmissionOrder(const Kernel &kernel);
  const std::vector<const Node *> &of(const Region &region) { return nodes_[region.scope]; }
  /// Whether the node loads a tensor that the kernel also writes.
  bool is_ordered_load(const Node &node) const {
    return node.op == Op::load && written_.contains(&viewed(*node.operands[0]));
  }

private:
  void keep_between_statements(const Region &region);

  std::unordered_set<const Node *> written_;
  std::unordered_map<ScopeId, std::vector<const Node *>> nodes_;
};

/// The place of a parameter's node among the kernel's parameters.
size_t parameter_index(const Kernel &kernel, const Node &node);

} // namespace kiln::trace
