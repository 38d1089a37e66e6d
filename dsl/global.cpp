// The tile operations that reach global memory.

#include <kiln/tile.h>

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "dsl/tile_types.h"

#include <bit>
#include <numeric>

namespace kiln {

using trace::fail_at;
using trace::make_in_kernel;
using trace::NodePtr;
using trace::Op;
using trace::tile_type;
using trace::Type;

using Address = std::vector<NodePtr>;

struct GlobalAccess {
  static constexpr int64_t most_in_layer = 1 << 22;

  static int remaining_rank(const Global &global) {
    return global.tensor_.node()->parameter->rank() - static_cast<int>(global.indices_.size());
  }

  static void expect_matrix(const Global &matrix, Where where) {
    if (remaining_rank(matrix) != 2)
      fail_at(where, "tiles are loaded and stored in two dimensions, but ", remaining_rank(matrix),
              " of '", detail::parameter_name(matrix.tensor_),
              "' are left; index the others with []");
  }

  static void expect_stored_order(const Global &matrix, Where where) {
    if (!matrix.order_.empty())
      fail_at(where, "this needs the rows of '", detail::parameter_name(matrix.tensor_),
              "' as they are stored, and not in boxes");
  }

  static void expect_valid(const Boxes &order, Where where) {
    const auto &[grid, box] = order;
    int64_t layer = 1;
    for (int axis = 1; axis < grid.size(); ++axis)
      layer = grid[axis] < 1 || grid[axis] > most_in_layer
                  ? 0
                  : std::min(layer * grid[axis], INT64_C(1) << 30);
    if (order.empty() || grid[0] != dynamic || layer < 1 || layer > most_in_layer)
      fail_at(where, "a grid's first extent is `dynamic`, and the others give 1 to ", most_in_layer,
              " points, unlike ", grid.to_string());
    const auto is_size = [](uint64_t size) { return std::has_single_bit(size) && size <= 256; };
    if (box.size() != grid.size() || !std::ranges::all_of(box, is_size) ||
        box.size() - std::ranges::count(box, 1) > 3 || order.volume() < 16 || order.volume() > 256)
      fail_at(where, "a box has a power of two for each axis of its grid, at most three above 1, ",
              "and 16 to 256 points, unlike ", box.to_string());
  }

  /// It depends on nothing that is traced, and so belongs to no scope.
  static NodePtr view_in_boxes(const Global &matrix, Where where) {
    trace::Node view{.op = Op::boxes,
                     .type = matrix.tensor_.node()->type,
                     .operands = {matrix.tensor_.node()},
                     .where = where};
    for (const Dims &numbers : {matrix.order_.grid, matrix.order_.box})
      for (const int64_t number : numbers)
        view.operands.push_back(Int(number, where).node());
    return std::make_shared<const trace::Node>(std::move(view));
  }

  /// The tensor or a view of it, and the offsets of a tile of `matrix` that has `rows` rows.
  static Address address(const Global &matrix, const Int &first_row, int rows, const Int &column,
                         Where where) {
    expect_matrix(matrix, where);
    const bool is_in_boxes = !matrix.order_.empty();
    const int64_t unit = std::gcd(rows, matrix.order_.volume());
    const Int row = is_in_boxes ? first_row / unit * unit : first_row;
    Address operands{is_in_boxes ? view_in_boxes(matrix, where) : matrix.tensor_.node()};
    if (matrix.rows_)
      operands[0] = make_in_kernel({.op = Op::cut,
                                    .type = operands[0]->type,
                                    .operands = {operands[0], matrix.rows_->second.node()},
                                    .where = where});
    for (const Int &index : matrix.indices_)
      operands.push_back(index.node());
    operands.insert(operands.end(),
                    {(matrix.rows_ ? matrix.rows_->first + row : row).node(), column.node()});
    return operands;
  }

  /// The same for the runs that `find` names. `vector` holds one number for each, along `axis`.
  /// `find` takes each run's first row, or if there are `names`, its element of those.
  static Address gathered(const RowFinder &find, const Int &first_row, int run, Type vector,
                          int64_t axis, const Int &column, Where where,
                          const std::vector<Tile> &names = {}) {
    Address operands(1);
    for (size_t number = 0, count = 1; number < count; ++number) {
      const auto number_of_run = [&](std::span<const Value> name) {
        const Global matrix = find(
            name.empty() ? first_row + trace::position_in_map(0, axis, where) * run
                         : Int(trace::widen(name[0], detail::ScalarType::integer, where).node()));
        expect_matrix(matrix, where);
        const Global whole = matrix.rows_ ? matrix : matrix.rows(0, matrix.extent(0, where), where);
        std::vector<Int> numbers = whole.indices_;
        numbers.insert(numbers.end(), {whole.rows_->first, whole.rows_->second});
        operands[0] = matrix.tensor_.node();
        count = numbers.size();
        // Out of range stays out of range in 32 bits.
        return clamp(numbers[number], -1, INT32_MAX);
      };
      const NodePtr numbers = trace::map_to(vector, names, number_of_run, where).node();
      operands.push_back(numbers);
    }
    const NodePtr view = make_in_kernel({.op = Op::gather,
                                         .type = operands[0]->type,
                                         .operands = operands,
                                         .value = int64_t{run},
                                         .where = where});
    return {view, Int(0, where).node(), column.node()};
  }

  static Tile make_load(const Address &address, int rows, int columns, Where where) {
    return Tile(make_in_kernel({.op = Op::load,
                                .type = tile_type(rows, columns, address[0]->type.dtype, where),
                                .operands = address,
                                .where = where}));
  }

  static void add_store(Address operands, const Tile &tile, bool adds, Where where) {
    const DType dtype = operands[0]->type.dtype;
    trace::check_tile_dtype(dtype, where);
    operands.insert(operands.begin(), cast(tile, dtype, where).node());
    add_statement({.op = Op::store, .operands = operands, .value = int64_t{adds}, .where = where});
  }

  static void add_scatter(const Global &tensor, const Places &places, const Tile &values,
                          bool takes_max, Where where) {
    const std::string_view name = detail::parameter_name(tensor.tensor_);
    expect_stored_order(tensor, where);
    if (tensor.rows_)
      fail_at(where, "a scatter takes all the rows of '", name, "'; add to its indices instead");
    if (tensor.dtype() != DType::f32 && (takes_max || tensor.dtype() != DType::i64))
      fail_at(where, "this scatters to f32", takes_max ? "" : " or i64", ", but '", name,
              "' holds ", name_of(tensor.dtype()));
    if (std::ssize(places.indices) != remaining_rank(tensor))
      fail_at(where, "'", name, "' has ", remaining_rank(tensor),
              " dimensions here, but there are ", places.indices.size(), " indices");
    if (places.tile.rows() != values.rows() || places.tile.columns() != values.columns())
      fail_at(where, "these are the places of a tile of ", to_string(places.tile.node()->type),
              ", but the values are ", to_string(values.node()->type));

    std::vector<NodePtr> operands{cast(values, DType::f32, where).node(), tensor.tensor_.node()};
    const auto add_indices = [&](const detail::ScalarBody &index) {
      const Type type = Type::tile(values.rows(), values.columns(), DType::i32);
      operands.push_back(trace::map_to(type, {places.tile}, index, where).node());
    };
    for (const Int &index : tensor.indices_)
      add_indices([&](auto) { return index; });
    for (int dim = 0; dim < remaining_rank(tensor); ++dim)
      add_indices([&](std::span<const Value> element) {
        const Value value = trace::widen(element[0], detail::ScalarType::real, where);
        const Int index =
            places.indices[dim](Float(value.node()), trace::position_in_map(places.row, 0, where),
                                trace::position_in_map(places.column, 1, where));
        return max(min(index, tensor.extent(dim, where) - 1), 0);
      });
    add_statement(
        {.op = Op::scatter, .operands = operands, .value = int64_t{takes_max}, .where = where});
  }

  static Int add_atomic(const Global &matrix, const Int &row, const Int &column, const Int &amount,
                        bool counts, Where where) {
    const std::string_view name = detail::parameter_name(matrix.tensor_);
    if (matrix.dtype() != DType::i32)
      fail_at(where, "a counter is an i32, but '", name, "' holds ", name_of(matrix.dtype()));
    if (matrix.rows_)
      fail_at(where, "an atomic takes all the rows of '", name, "'; add to its row instead");
    expect_stored_order(matrix, where);
    Address operands = address(matrix, row, 1, column, where);
    operands.insert(operands.begin(), amount.node());
    return Int(add_statement({.op = Op::atomic,
                              .type = Type::scalar(DType::i64),
                              .operands = operands,
                              .value = int64_t{counts},
                              .where = where}));
  }

  static NodePtr add_statement(trace::Node node) {
    NodePtr statement = make_in_kernel(std::move(node));
    trace::Scope::current()->add_statement(statement);
    return statement;
  }

  static Value declare(std::string_view name, DType dtype, const Dims &shape, Where where) {
    if (dtype != DType::i64)
      trace::check_tile_dtype(dtype, where);
    trace::Parameter parameter{.name = std::string(name),
                               .kind = trace::Parameter::Kind::tensor,
                               .dtype = dtype,
                               .location = where};
    if (shape.size() < 2)
      fail_at(where, "a Global has at least two dimensions, but '", name, "' has ", shape.size());
    for (int64_t extent : shape) {
      if (extent < 0 && extent != dynamic)
        fail_at(where, "'", name, "' has the negative extent ", extent,
                "; did you mean `dynamic`?");
      parameter.extents.push_back(extent == dynamic ? std::nullopt : std::optional(extent));
    }
    return Value(trace::make_parameter(std::move(parameter)));
  }
};

Global::Global(std::string_view name, DType dtype, const Dims &shape, Where where)
    : tensor_(GlobalAccess::declare(name, dtype, shape, where)) {}

DType Global::dtype() const { return tensor_.node()->type.dtype; }

Int Global::extent(int dim, Where where) const {
  if (dim < 0 || dim >= GlobalAccess::remaining_rank(*this))
    fail_at(where, "'", detail::parameter_name(tensor_), "' has ",
            GlobalAccess::remaining_rank(*this), " dimensions here, and so no dimension ", dim);
  if (rows_ && dim == 0)
    return max(rows_->second - rows_->first, 0);
  const Int stored(trace::make({.op = Op::extent,
                                .type = Type::scalar(DType::i64),
                                .operands = {tensor_.node()},
                                .value = std::ssize(indices_) + dim,
                                .where = where}));
  return order_.empty() || dim != 0 ? stored : order_.count_places(stored);
}

Global Global::operator[](const IntOperand &index) const {
  if (GlobalAccess::remaining_rank(*this) == 2)
    fail_at(index.where, "the last two dimensions of '", detail::parameter_name(tensor_),
            "' are addressed by `load` and `store`, not by []");
  Global part = *this;
  part.indices_.push_back(index);
  return part;
}

Global Global::rows(const Int &first, const Int &count, Where where) const {
  GlobalAccess::expect_matrix(*this, where);
  GlobalAccess::expect_stored_order(*this, where);
  const Int available = extent(0, where);
  const Int before = rows_ ? rows_->first : Int(0, where);
  const Int start = clamp(first, 0, available);
  Global part = *this;
  part.rows_.emplace(before + start,
                     before + select(first < 0, 0, start + clamp(count, 0, available - start)));
  return part;
}

Global Global::in_boxes(const Boxes &order, Where where) const {
  GlobalAccess::expect_matrix(*this, where);
  GlobalAccess::expect_stored_order(*this, where);
  GlobalAccess::expect_valid(order, where);
  if (rows_)
    fail_at(where, "boxes take all the rows of '", detail::parameter_name(tensor_), "'");
  Global part = *this;
  part.order_ = order;
  return part;
}

Tile load(const Global &matrix, const Range &rows, const Range &columns, Where where) {
  return GlobalAccess::make_load(
      GlobalAccess::address(matrix, rows.first, rows.size, columns.first, where), rows.size,
      columns.size, where);
}

Tile load_runs(const RowFinder &find, const Range &rows, int run, const Range &columns,
               Where where) {
  if (run < 1 || rows.size % run != 0)
    fail_at(where, "runs of ", run, " do not divide ", rows.size, " rows");
  constexpr int lanes = 32; // One warp finds the runs.
  const Type vector = Type::tile(1, (rows.size / run + lanes - 1) / lanes * lanes, DType::i32);
  return GlobalAccess::make_load(
      GlobalAccess::gathered(find, rows.first, run, vector, 1, columns.first, where), rows.size,
      columns.size, where);
}

void store(const Global &matrix, const Int &row, const Int &column, const Tile &tile, Where where) {
  GlobalAccess::add_store(GlobalAccess::address(matrix, row, tile.rows(), column, where), tile,
                          /*adds=*/false, where);
}

static void store_found_rows(const RowFinder &find, const Int &column, const Tile &tile, bool adds,
                             Where where) {
  const Type vector = Type::tile(tile.rows(), 1, DType::i32);
  GlobalAccess::add_store(tile.rows() == 1
                              ? GlobalAccess::address(find(0), 0, 1, column, where)
                              : GlobalAccess::gathered(find, 0, 1, vector, 0, column, where),
                          tile, adds, where);
}

void store_rows(const RowFinder &find, const Int &column, const Tile &tile, Where where) {
  store_found_rows(find, column, tile, /*adds=*/false, where);
}

void store_rows(const Tile &numbers, const RowFinder &find, const Int &column, const Tile &tile,
                Where where) {
  const Type vector = Type::tile(tile.rows(), 1, DType::i32);
  if (numbers.node()->type != vector)
    fail_at(where, "this needs a number for each row, in a tile of ", to_string(vector),
            ", not of ", to_string(numbers.node()->type));
  if (tile.rows() == 1)
    return store(find(scalar_of<Int>(numbers, where)).rows(0, 1, where), 0, column, tile, where);
  GlobalAccess::add_store(GlobalAccess::gathered(find, 0, 1, vector, 0, column, where, {numbers}),
                          tile, /*adds=*/false, where);
}

static Global expect_sums(const Global &matrix, Where where) {
  if (matrix.dtype() != DType::f32)
    fail_at(where, "store_add adds to f32, not to ", name_of(matrix.dtype()));
  return matrix;
}

void store_add(const Global &matrix, const Int &row, const Int &column, const Tile &tile,
               Where where) {
  GlobalAccess::add_store(
      GlobalAccess::address(expect_sums(matrix, where), row, tile.rows(), column, where), tile,
      /*adds=*/true, where);
}

void store_add_rows(const RowFinder &find, const Int &column, const Tile &tile, Where where) {
  store_found_rows([&](const Int &row) { return expect_sums(find(row), where); }, column, tile,
                   /*adds=*/true, where);
}

Int fetch_add(const Global &matrix, const Int &row, const Int &column, const Int &amount,
              Where where) {
  return GlobalAccess::add_atomic(matrix, row, column, amount, /*counts=*/false, where);
}

Bool arrives_last(const Global &matrix, const Int &row, const Int &column, const Int &expected,
                  Where where) {
  const Int others = clamp({expected, where}, 1, INT32_MAX) - 1;
  return GlobalAccess::add_atomic(matrix, row, column, others, /*counts=*/true, where) == others;
}

void scatter_add(const Global &tensor, const Places &places, const Tile &values, Where where) {
  GlobalAccess::add_scatter(tensor, places, values, /*takes_max=*/false, where);
}

void scatter_max_abs(const Global &tensor, const Places &places, const Tile &values, Where where) {
  GlobalAccess::add_scatter(tensor, places, values, /*takes_max=*/true, where);
}

} // namespace kiln
