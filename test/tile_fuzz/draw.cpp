// Draws a program from its stores back to its loads, so that nearly every step matters. Each throw
// of the dice has a statement or a braced initializer of its own, which fixes their order.

#include "test/helpers/dice.h"
#include "test/tile_fuzz/program.h"

#include <array>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>

namespace kiln::tile_fuzz {
namespace {

constexpr double exact_limit = 1 << 22; ///< Sums up to this are exact, also in the tensor cores.
constexpr int small = 8;                ///< Every dtype of numbers holds all up to this.
constexpr int max_ranges = 6;

class Drawing {
public:
  Drawing(test::Dice &dice, bool is_fed) : dice_(dice), is_fed_(is_fed) {}

  Program draw() && {
    program_.tiles = dice_.between(1, 3);
    program_.problems = dice_.between(1, 2);
    if (dice_.one_in(2))
      draw_schedule();
    if (is_fed_)
      program_.schedule.set("feeder", 1).set("consumers", dice_.among({1, 2, 2}));
    // Few extents, so that values can be used twice. Half of the programs have the usual ones.
    const bool is_usual = is_fed_ || dice_.one_in(2);
    for (int &extent : extents_)
      extent = is_usual ? dice_.among({64, 64, 64, 128})
                        : dice_.among({2, 5, 8, 16, 16, 24, 32, 32, 37, 48, 64, 80, 100, 128});
    if (!is_fed_ && dice_.one_in(10))
      extents_ = {dice_.among({192, 264, 320, 1000}), dice_.among({3, 8, 16}), 16};

    levels_.emplace_back();
    if (is_fed_)
      store_fed();
    else if (dice_.one_in(8))
      store_softmax(any_shape());
    else if (dice_.one_in(10))
      merge();
    else
      store(dice_.between(3, 10));
    if (dice_.one_in(2))
      store(dice_.between(0, 4));
    program_.body = levels_.back().body;
    return std::move(program_);
  }

private:
  /// The work loop's body, or one within it.
  struct Level {
    std::vector<int> body, values;
    int width = 0;          ///< Of a loop.
    int ranges = 1;         ///< At most.
    bool is_sealed = false; ///< Whether it must use no value from outside.
  };

  void draw_schedule() {
    for (const auto &[name, least, most] : {std::tuple{"consumers", 1, 4},
                                            {"split_columns", 0, 2},
                                            {"feeder", 0, 1},
                                            {"stages", 1, 4},
                                            {"outer_stages", 1, 3},
                                            {"lag", 0, 2},
                                            {"early_mmas", 0, 3},
                                            {"early_reads", 0, 2},
                                            {"ping_pong", 0, 1},
                                            {"dynamic_order", 0, 1},
                                            {"register_operand", 0, 1},
                                            {"staged_store", 0, 2},
                                            {"lazy_rescale", 0, 8},
                                            {"polynomial_exp", 0, 8},
                                            {"correction", 0, 1},
                                            {"pair", 0, 1}})
      if (dice_.one_in(3))
        program_.schedule.set(name, dice_.between(least, most));
  }

  // Shapes, places and arrays

  /// One that makes a tile of moderate size with `other`.
  int extent_beside(int other) {
    const int extent = extents_[dice_.between(0, 2)];
    return extent * other > 128 * 128 ? extents_[2] : extent;
  }

  Shape any_shape() {
    const int rows = extent_beside(1);
    return {dice_.one_in(10) ? 1 : rows, dice_.one_in(8) ? 1 : extent_beside(rows)};
  }

  DType any_dtype() {
    return dice_.among({DType::f32, DType::f32, DType::f16, DType::bf16, DType::bf16, DType::i32,
                        DType::i32, DType::boolean, DType::e4m3, DType::i8});
  }

  int first_column_variable(size_t level) const {
    return first_of_loops + 2 * (static_cast<int>(level) - 1);
  }

  int largest(const Affine &index) const {
    std::vector<int> variables{program_.tiles - 1, program_.problems - 1, 1};
    for (const Level &level : std::span(levels_).subspan(1))
      variables.insert(variables.end(), {(level.ranges - 1) * level.width, level.ranges - 1});
    return index.at(variables);
  }

  /// Where a tile of `size` starts along one axis: a multiple of `unit`.
  Affine offset(int size, int unit = 1) {
    Affine index;
    if (dice_.one_in(4))
      index.constant = unit * dice_.between(1, 3);
    if (dice_.one_in(8))
      index.terms.push_back({one, unit});
    if (dice_.one_in(2))
      index.terms.push_back({tile, (size + unit - 1) / unit * unit});
    for (size_t level = 1; level < levels_.size(); ++level) {
      const int first = first_column_variable(level);
      if (dice_.one_in(2))
        index.terms.push_back(levels_[level].width % unit == 0 ? Affine::Term{first, 1}
                                                               : Affine::Term{first + 1, unit});
    }
    return index;
  }

  /// An extent that a tile at `offset` either fills or overhangs.
  int extent_for(const Affine &offset, int size) {
    return largest(offset) + (dice_.one_in(3) ? dice_.between(1, size) : size);
  }

  int add_array(Array array) {
    array.values.resize(array.index(array.slices, 0, 0));
    for (float &value : array.values)
      value = static_cast<float>(array.dtype == DType::boolean ? dice_.between(0, 1)
                                                               : dice_.between(-3, 3));
    program_.arrays.push_back(std::move(array));
    return static_cast<int>(program_.arrays.size()) - 1;
  }

  // Steps

  Step step(int id) const { return program_.steps[id]; }

  int name(Step step) {
    // The least bound leaves room for a pattern to take any step's place.
    step.bound = step.dtype == DType::boolean ? 1 : std::max(step.bound, 3.0);
    program_.steps.push_back(std::move(step));
    return static_cast<int>(program_.steps.size()) - 1;
  }

  int add(const Step &step) {
    const int id = name(step);
    levels_.back().body.push_back(id);
    if (!is_store(step.op) && !has_body(step.op))
      levels_.back().values.push_back(id);
    return id;
  }

  DType widened(int id) const { return is_float(step(id).dtype) ? DType::f32 : DType::i32; }
  DType widened(int a, int b) const { return is_float(step(a).dtype) ? DType::f32 : widened(b); }

  int within(int id, double bound) {
    return step(id).bound <= bound ? id : add({Op::wrap, step(id).shape, widened(id), 4, {id}});
  }

  /// A cast to i8 saturates, so it needs no range of its own.
  static double range_of(DType dtype) {
    return dtype == DType::e4m3 ? 256 : dtype == DType::f16 ? 1 << 15 : exact_limit / 2;
  }

  int as(int id, DType dtype, double bound = exact_limit) {
    id = within(id, std::min(bound, range_of(dtype)));
    const Step from = step(id);
    const double rounding = from.bound > small ? 1.125 : 1;
    return from.dtype == dtype ? id
                               : add({Op::cast, from.shape, dtype, from.bound * rounding, {id}});
  }

  std::optional<int> steering(int rarity) {
    if (fuel_ <= 0 || !dice_.one_in(rarity))
      return std::nullopt;
    const int x = value({1, 1});
    return as(x, any_dtype(), max_steering);
  }

  int load(Shape shape, DType dtype) {
    Step load{.op = dice_.among({Op::load, Op::load, Op::load, Op::load_cut, Op::load_runs}),
              .shape = shape,
              .dtype = dtype,
              .slice = {.terms = {{problem, 1}}},
              .row = offset(shape.rows)};
    // A gather's first column must provably be a multiple of 16 bytes.
    const bool is_aligned = load.op == Op::load_runs || !dice_.one_in(8);
    load.column = offset(shape.columns, is_aligned ? 16 / size_of(dtype) : 1);
    load.steering = steering(12);
    const int rows = extent_for(load.row, shape.rows);
    if (load.op == Op::load_cut)
      load.numbers = {dice_.between(0, 9), dice_.between(0, rows)};
    if (load.op == Op::load_runs)
      load.numbers = {std::gcd(shape.rows, dice_.among({1, 2, 8, 16, shape.rows}))};
    load.arrays = {add_array(
        {dtype, program_.problems, rows, extent_for(load.column, shape.columns), dice_.one_in(2)})};
    return add(load);
  }

  /// A step that depends on its elements' positions.
  int positioned(Step step) {
    step.numbers = {dice_.between(1, 6)};
    step.row = offset(step.shape.rows);
    step.column = offset(step.shape.columns);
    return add(step);
  }

  int leaf(Shape shape) {
    const DType dtype = any_dtype();
    if (dice_.one_in(8))
      return lookup(shape);
    if (dice_.one_in(12))
      return integers(shape);
    return dice_.one_in(5) ? positioned({Op::tabulate, shape, dtype}) : load(shape, dtype);
  }

  /// A table's elements by row, by column, by both, or by diagonal.
  int lookup(Shape shape) {
    const DType dtype =
        dice_.among({DType::f32, DType::bf16, DType::e4m3, DType::i32, DType::boolean});
    Step lookup{.op = Op::lookup,
                .shape = shape,
                .dtype = is_float(dtype) ? DType::f32 : dtype,
                .numbers = dice_.among<std::vector<int>>(
                    {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 0, 0, 1}, {0, 0, -1, 1}, {0, 1, 1, 0}}),
                .slice = {.terms = {{problem, 1}}},
                .row = offset(shape.rows),
                .column = offset(shape.columns, dice_.among({1, 16}))};
    lookup.arrays = {add_array({dtype, program_.problems, extent_for(lookup.row, shape.rows),
                                extent_for(lookup.column, shape.columns), false})};
    return add(lookup);
  }

  /// What a counter, a search or a question about a mask gives.
  int integers(Shape shape) {
    if (dice_.one_in(2)) {
      // The last tile's counter may be out of bounds.
      const int rows = std::max(program_.tiles - dice_.among({0, 0, 1}), 1);
      return add({.op = Op::fetch_add,
                  .shape = shape,
                  .dtype = DType::i32,
                  .bound = 3 + 2 * max_ranges * max_ranges,
                  .numbers = {dice_.between(-2, 2)},
                  .arrays = {add_array({DType::i32, program_.problems, rows, 1, false})},
                  .slice = {.terms = {{problem, 1}}},
                  .row = {.terms = {{tile, 1}}}});
    }
    // Each element of a search is a loop of its own.
    if (shape.rows == 1 || shape.columns <= 8)
      return positioned({Op::search, shape, DType::i32});
    return add({.op = Op::visible,
                .shape = shape,
                .dtype = DType::i32,
                .bound = visible_columns,
                .numbers = {dice_.between(0, 1), dice_.between(0, 1)},
                .row = offset(shape.rows)});
  }

  /// Any tile of that shape: an earlier one, one from outside the loop, or a new one.
  int value(Shape shape) {
    for (const Level &level : levels_ | std::views::reverse) {
      for (const int id : level.values)
        if (step(id).shape == shape && dice_.one_in(fuel_ > 0 ? 12 : 4))
          return id;
      if (level.is_sealed)
        break;
    }
    if (levels_.size() > 1 && !levels_.back().is_sealed && dice_.one_in(5)) {
      Level inner = std::move(levels_.back());
      levels_.pop_back();
      const int id = value(shape);
      levels_.push_back(std::move(inner));
      return id;
    }
    return fuel_-- > 0 ? computed(shape) : leaf(shape);
  }

  int computed(Shape shape) {
    if ((shape.rows == 1 || shape.columns == 1) && dice_.one_in(2))
      return reduction(shape);
    if (levels_.size() > 1 && levels_.back().width == shape.columns && dice_.one_in(2))
      return masked(shape);
    using Draw = int (Drawing::*)(Shape);
    const Draw draw = dice_.among<Draw>(
        {&Drawing::leaf,       &Drawing::cast,     &Drawing::transposed, &Drawing::sliced,
         &Drawing::joined,     &Drawing::binary,   &Drawing::binary,     &Drawing::binary,
         &Drawing::binary,     &Drawing::selected, &Drawing::mapped_at,  &Drawing::scan,
         &Drawing::product,    &Drawing::product,  &Drawing::product,    &Drawing::looped,
         &Drawing::looped,     &Drawing::branched, &Drawing::updated,    &Drawing::attended,
         &Drawing::permutation});
    return (this->*draw)(shape);
  }

  int cast(Shape shape) {
    const int x = value(shape);
    return as(x, any_dtype());
  }

  int transpose(int id) {
    const Step x = step(id);
    return add({Op::transpose, {x.shape.columns, x.shape.rows}, x.dtype, x.bound, {id}});
  }

  int transposed(Shape shape) { return transpose(value({shape.columns, shape.rows})); }

  int permute(int id, int kind) {
    const Step x = step(id);
    return add({Op::permute_columns, x.shape, x.dtype, x.bound, {id}, {kind}});
  }

  int permutation(Shape shape) {
    const int x = value(shape);
    return permute(x, dice_.between(0, 4));
  }

  int sliced(Shape shape) {
    const auto margin = [&] { return dice_.among({0, 0, 0, 3, 8, 16, 64}); };
    const Shape before{margin(), margin()}, after{margin() % 16, margin() % 16};
    const int x = value({std::min(before.rows + shape.rows + after.rows, 1024),
                         std::min(before.columns + shape.columns + after.columns, 1024)});
    const Step whole = step(x);
    return add({.op = Op::slice,
                .shape = shape,
                .dtype = whole.dtype,
                .bound = whole.bound,
                .operands = {x},
                .row = {std::min(before.rows, whole.shape.rows - shape.rows)},
                .column = {std::min(before.columns, whole.shape.columns - shape.columns)}});
  }

  int joined(Shape shape) {
    const bool by_rows = dice_.one_in(2);
    int Shape::*const axis = by_rows ? &Shape::rows : &Shape::columns;
    if (shape.*axis == 1)
      return binary(shape);
    Shape first = shape, second = shape;
    first.*axis = dice_.one_in(2) ? shape.*axis / 2 : dice_.between(1, shape.*axis - 1);
    second.*axis -= first.*axis;
    const int a = value(first);
    const int b = as(value(second), step(a).dtype);
    return add({by_rows ? Op::join_rows : Op::join_columns,
                shape,
                step(a).dtype,
                std::max(step(a).bound, step(b).bound),
                {a, b}});
  }

  /// A value that broadcasts to the shape.
  int partner(Shape shape) {
    return value({dice_.one_in(4) ? 1 : shape.rows, dice_.one_in(3) ? 1 : shape.columns});
  }

  int combine(Op op, int a, int b) {
    const double limit = op == Op::multiply ? 1 << 10 : exact_limit / 2;
    a = op == Op::and_not ? as(a, DType::boolean) : within(a, limit);
    b = op == Op::and_not ? as(b, DType::boolean) : within(b, limit);
    const Step x = step(a), y = step(b);
    const DType dtype = op == Op::less || op == Op::and_not ? DType::boolean
                        : op == Op::maximum                 ? DType::f32
                                                            : widened(a, b);
    return add({op,
                {std::max(x.shape.rows, y.shape.rows), std::max(x.shape.columns, y.shape.columns)},
                dtype,
                op == Op::multiply ? x.bound * y.bound : x.bound + y.bound,
                {a, b}});
  }

  int binary(Shape shape) {
    const Op op = dice_.among(
        {Op::add, Op::add, Op::subtract, Op::multiply, Op::maximum, Op::less, Op::and_not});
    const std::array both{value(shape), partner(shape)};
    const int first = dice_.between(0, 1);
    return combine(op, both[first], both[1 - first]);
  }

  int selected(Shape shape) {
    const int condition = as(partner(shape), DType::boolean);
    const int a = value(shape);
    const int b = partner(shape);
    const bool are_boolean = step(a).dtype == DType::boolean && step(b).dtype == DType::boolean;
    return add({Op::select,
                shape,
                are_boolean ? DType::boolean : widened(a, b),
                std::max(step(a).bound, step(b).bound),
                {condition, a, b}});
  }

  int mapped_at(Shape shape) {
    const int x = as(value(shape), DType::f32);
    return positioned({.op = dice_.among({Op::map_at, Op::map_at_if}),
                       .shape = shape,
                       .bound = step(x).bound + 3,
                       .operands = {x},
                       .slice = offset(1)});
  }

  int masked(Shape shape) {
    const int x = as(value(shape), DType::f32);
    return add({Op::mask, shape, DType::f32, step(x).bound, {x}});
  }

  int along(Op op, Shape result, Shape operand, int count) {
    const int x = within(value(operand), exact_limit / count);
    return add({op, result, widened(x), step(x).bound * count, {x}});
  }

  int reduction(Shape shape) {
    const int count = extent_beside(shape.rows * shape.columns);
    if (shape.columns == 1 && (shape.rows != 1 || dice_.one_in(2)))
      return along(dice_.among({Op::row_sums, Op::row_maxima}), shape, {shape.rows, count}, count);
    return along(dice_.among({Op::column_sums, Op::column_maxima}), shape, {count, shape.columns},
                 count);
  }

  int scan(Shape shape) {
    return dice_.one_in(2) ? along(Op::row_prefix_sums, shape, shape, shape.columns)
                           : along(Op::column_prefix_sums, shape, shape, shape.rows);
  }

  int factor(Shape shape, DType dtype, double bound = small) {
    if (dice_.one_in(2))
      return as(value(shape), dtype, bound);
    return dice_.one_in(2) ? load(shape, dtype)
                           : transpose(load({shape.columns, shape.rows}, dtype));
  }

  int dot(Shape shape, std::optional<int> addend) {
    Step dot{Op::dot, shape};
    DType dtype = dice_.among({DType::f16, DType::bf16});
    const int depth = extent_beside(std::max(shape.rows, shape.columns));
    const bool is_narrow = std::max({shape.rows, shape.columns, depth}) <= 64;
    if (addend ? step(*addend).dtype == DType::i32 : dice_.one_in(5)) {
      dtype = DType::i8;
      dot.dtype = DType::i32;
    } else if (!addend && depth <= 128 && dice_.one_in(4)) {
      dtype = DType::e4m3; // Its sum is exact only below 2^14.
    } else if (depth <= 128 && dice_.one_in(6)) {
      dtype = DType::f32;
      dot.op = Op::dot_tf32;
    } else if (is_narrow && dice_.one_in(5)) {
      dtype = DType::f32; // Large factors rarely fit.
    }
    // Some left factors are large enough to saturate in i8, and to be cut in tf32.
    const bool is_large = !addend && depth <= 64 && (dtype == DType::i8 || dtype == DType::f32);
    int a = factor({shape.rows, depth}, dtype, is_large ? 4096 : small);
    if (size_of(dtype) == 1 && dice_.one_in(4))
      a = permute(a, 0);
    const Shape right{depth, shape.columns};
    const int b = is_fed_ ? as(binary(right), dtype, small) : factor(right, dtype);
    dot.operands = {a, b};
    dot.bound = step(a).bound * step(b).bound * depth;
    if (addend) {
      dot.operands.push_back(*addend);
      dot.bound += step(*addend).bound;
    }
    return add(dot);
  }

  DType any_sum_dtype() { return dice_.one_in(5) ? DType::i32 : DType::f32; }

  int product(Shape shape) {
    if (!dice_.one_in(3))
      return dot(shape, std::nullopt);
    const int addend = value(shape);
    return dot(shape, as(addend, any_sum_dtype()));
  }

  int attend(Shape shape, bool has_softmax) {
    const DType dtype = dice_.among({DType::f16, DType::bf16});
    const auto cache = [&] {
      return dice_.one_in(is_fed_ ? 2 : 6) ? dice_.among({DType::e4m3, DType::i8}) : dtype;
    };
    const int depth = std::min(extent_beside(shape.rows), 128);
    const int keys = dice_.between(1, 150);
    const int first = dice_.one_in(4) ? dice_.between(1, keys) : 0;
    return add({.op = Op::attend,
                .shape = shape,
                .bound = 1.125 * small * 3 * depth * 3 * keys,
                .operands = {factor({shape.rows, depth}, dtype)},
                .numbers = {is_fed_ ? 64 : dice_.among({16, 32, 48, 64}), dice_.between(0, 2),
                            first, first > 0 ? dice_.between(first, keys) : keys,
                            std::gcd(shape.rows, dice_.among({1, 1, 1, 4})), dice_.among({0, 0, 2}),
                            has_softmax ? dice_.between(1, 2) : 0, dice_.among({0, 0, 1, 2})},
                .arrays = {add_array({cache(), program_.problems, keys, depth, true}),
                           add_array({cache(), program_.problems, keys, shape.columns, true})},
                .slice = {.terms = {{problem, 1}}},
                .row = {.terms = {{tile, shape.rows}}}});
  }

  int attended(Shape shape) { return levels_.size() > 1 ? product(shape) : attend(shape, false); }

  /// A loop either adds to a sum, which has room for all its ranges, or keeps its state small.
  static constexpr double sum_bound = (max_ranges + 1) * small * small * 1024;

  int carried(Shape shape) {
    if (is_fed_ || dice_.one_in(2)) {
      const DType dtype = any_sum_dtype();
      const int first =
          dice_.one_in(2) ? add({Op::zeros, shape, dtype}) : as(value(shape), dtype, 1024);
      return name({Op::carried, shape, dtype, sum_bound, {first}});
    }
    const DType dtype = any_dtype();
    return name({Op::carried, shape, dtype, small, {as(value(shape), dtype, small)}});
  }

  int next_state(int id) {
    const Step state = step(id);
    if (state.bound != sum_bound)
      return as(combine(Op::add, id, value(state.shape)), state.dtype, small);
    if (dice_.one_in(is_fed_ ? 8 : 3))
      return combine(Op::add, id, as(partner(state.shape), state.dtype, 1024));
    // Like attention, a loop may rescale its sum.
    if (dice_.one_in(3))
      id = add({Op::multiply,
                state.shape,
                state.dtype,
                sum_bound,
                {id, as(value({state.shape.rows, 1}), DType::boolean)}});
    return dot(state.shape, id);
  }

  /// Draws the body of a loop or a branch, and returns its first result.
  int carrying(Shape shape, Step outer, Level level) {
    outer.operands = {carried(shape)};
    if (dice_.one_in(3))
      outer.operands.push_back(carried(dice_.one_in(2) ? Shape{shape.rows, 1} : shape));
    level.values = outer.operands;
    levels_.push_back(level);
    for (const int id : outer.operands) {
      const int next = next_state(id);
      program_.steps[id].operands.push_back(next);
    }
    if (dice_.one_in(4))
      store(std::min(fuel_, 2));
    close_body(outer);
    std::ranges::copy(outer.operands, std::back_inserter(levels_.back().values));
    return outer.operands[0];
  }

  void close_body(Step outer) {
    outer.body = levels_.back().body;
    levels_.pop_back();
    add(outer);
  }

  int looped(Shape shape) {
    if (levels_.size() > 2)
      return binary(shape);
    const int width = dice_.one_in(2) ? shape.columns : extent_beside(1);
    const int end = dice_.between(0, width * (max_ranges - 2) / static_cast<int>(levels_.size()));
    Step loop{.op = Op::loop,
              .numbers = {width, dice_.one_in(3)},
              .row = dice_.one_in(3) ? Affine{end} : Affine{.terms = {{one, end}}}};
    if (dice_.one_in(3))
      loop.row.terms.push_back({tile, width});
    else if (width >= 2 * max_steering)
      loop.steering = steering(4);
    const int last = largest(loop.row) + (loop.steering ? 2 * max_steering : 0);
    return carrying(shape, loop,
                    {.width = width, .ranges = std::max((last + width - 1) / width, 1)});
  }

  int branched(Shape shape) {
    return carrying(shape, {.op = Op::when, .row = offset(1), .steering = steering(2)}, {});
  }

  /// A step that loads the work item's own part of a new array.
  Step own_part(Shape shape) {
    const DType dtype = any_dtype();
    Step load{.op = Op::load,
              .shape = shape,
              .dtype = dtype,
              .bound = small,
              .slice = {.terms = {{problem, 1}}},
              .row = {.terms = {{tile, shape.rows}}}};
    load.arrays = {add_output(load, dtype)};
    return load;
  }

  void overwrite(Step part, int id) {
    part.op = Op::store;
    part.operands = {within(id, small)};
    add(part);
  }

  int updated(Shape shape) {
    const Step part = own_part(shape);
    const int before = add(part);
    overwrite(part, combine(Op::add, before, value(shape)));
    return dice_.one_in(2) ? before : add(part);
  }

  // Stores

  int add_output(const Step &store, DType dtype) {
    Array array{dtype, largest(store.slice) + 1, extent_for(store.row, store.shape.rows),
                extent_for(store.column, store.shape.columns), !dice_.one_in(3)};
    // Staged stores are documented to need rows that end on a multiple of 16 bytes.
    if (program_.schedule.get("staged_store") > 0)
      array.columns = (array.columns + 15) / 16 * 16;
    return add_array(array);
  }

  /// Gives the store an array, in which each of its executions has a place of its own unless it
  /// combines.
  Array &add_store(Step store, DType dtype) {
    const bool combines = store.op >= Op::store_add;
    store.slice = {.terms = {{problem, 1}}};
    for (size_t level = 1; level < levels_.size() && !combines; ++level)
      store.slice.terms.push_back({first_column_variable(level) + 1, largest(store.slice) + 1});
    store.row = combines ? offset(store.shape.rows)
                         : Affine{dice_.among({0, 0, 5}), {{tile, store.shape.rows}}};
    store.column = dice_.one_in(4) ? offset(store.shape.columns, dice_.among({1, 16})) : Affine();
    store.arrays = {add_output(store, dtype)};
    add(store);
    return program_.arrays.back();
  }

  void store(int fuel) {
    const Op op =
        dice_.among({Op::store, Op::store, Op::store, Op::store, Op::store, Op::store_rows,
                     Op::store_add, Op::store_add_rows, Op::scatter_add, Op::scatter_max_abs});
    fuel_ = fuel;
    const Shape shape = any_shape();
    const int x = value(shape);
    if (dice_.one_in(12))
      add({.op = Op::print, .shape = shape, .operands = {x}});
    const DType dtype = op == Op::scatter_add && dice_.one_in(3) ? DType::i64
                        : op >= Op::store_add                    ? DType::f32
                        : dice_.one_in(2)                        ? step(x).dtype
                                                                 : any_dtype();
    Step store{op, shape};
    double bound = range_of(dtype);
    if (op >= Op::store_add) {
      double additions = program_.tiles;
      for (const Level &level : levels_)
        additions *= level.ranges;
      bound /= additions * (op == Op::scatter_add ? shape.rows * shape.columns : 1);
    }
    if (op >= Op::scatter_add)
      store.numbers = {dice_.between(0, 1), dice_.among({0, 0, 1, -1}), dice_.among({0, 0, 1, -1}),
                       dice_.between(0, 1)};
    store.operands = {within(x, bound)};
    Array &array = add_store(store, dtype);
    if (op == Op::scatter_max_abs)
      std::ranges::fill(array.values, 1); // It must not be negative.
  }

  void store_softmax(Shape shape) {
    fuel_ = 2;
    const int x = attend(shape, true);
    levels_.back().values.pop_back(); // It is inexact, so nothing else may use it.
    // The weights round to 8 bits, and the values are at most 3.
    add_store({.op = Op::store, .shape = shape, .operands = {x}}, DType::f32).tolerance = 0.02;
  }

  /// Stores the result of a loop in which a feeder would have work: a computed right operand, or a
  /// left one of 64 rows that two consumers need.
  void store_fed() {
    const Shape shape = dice_.among<Shape>({{64, 64}, {64, 128}, {64, 128}, {64, 256}, {128, 64}});
    if (dice_.one_in(3))
      return store_softmax(shape);
    fuel_ = dice_.between(0, 3);
    const int x = dice_.one_in(3) ? attend(shape, false) : looped(shape);
    add_store({.op = Op::store, .shape = shape, .operands = {x}}, DType::f32);
  }

  /// Each tile stores a part, and the last to arrive adds them up.
  void merge() {
    fuel_ = dice_.between(0, 5);
    const Shape shape = any_shape();
    Step part = own_part(shape);
    overwrite(part, value(shape));
    const int counters = add_array({DType::i32, program_.problems, 1, 1, false});
    std::ranges::fill(program_.arrays[counters].values, 0);

    levels_.push_back({.is_sealed = true});
    fuel_ = dice_.between(0, 2);
    int sum = value(shape);
    for (int index = 0; index < program_.tiles; ++index) {
      part.row = {index * shape.rows};
      sum = combine(Op::add, sum, add(part));
    }
    add_store({.op = Op::store, .shape = shape, .operands = {sum}}, DType::f32);
    close_body({.op = Op::arrives_last, .arrays = {counters}, .slice = part.slice});
  }

  test::Dice &dice_;
  bool is_fed_; ///< Whether the program is drawn for `feeder=1`.
  Program program_{};
  std::array<int, 3> extents_{};
  std::vector<Level> levels_;
  int fuel_ = 0; ///< How many more steps may be more than leaves.
};

/// In blocks of 64 x 8. A kernel is unrolled over them, so they set the time that it takes to
/// compile.
int count_blocks(const Program &program) {
  int blocks = 0;
  for (const int id : program.live_steps()) {
    const Step &step = program.steps[id];
    if (!is_store(step.op))
      blocks += (step.shape.rows + 63) / 64 * ((step.shape.columns + 7) / 8);
  }
  return blocks;
}

} // namespace

Program draw_program(int seed) {
  constexpr int most_blocks = 160;
  test::Dice dice(seed);
  const bool is_fed = dice.one_in(5), may_be_large = dice.one_in(10);
  while (true)
    if (Program program = Drawing(dice, is_fed).draw();
        may_be_large || count_blocks(program) <= most_blocks)
      return program;
}

} // namespace kiln::tile_fuzz
