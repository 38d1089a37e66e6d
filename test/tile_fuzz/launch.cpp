// A program as a kernel, written against the public headers as a user would.

#include "test/tile_fuzz/program.h"

#include <kiln/device.h>
#include <kiln/faults.h>
#include <kiln/kernel.h>
#include <kiln/loops.h>

#include <cmath>
#include <map>

namespace kiln::tile_fuzz {
namespace {

std::string name_of_array(size_t index) { return "x" + std::to_string(index); }

/// As whichever scalar the tile's dtype gives.
Int integer_of(const Tile &tile) {
  if (tile.dtype() == DType::boolean)
    return Int(scalar_of<Bool>(tile));
  return is_float(tile.dtype()) ? Int(scalar_of<Float>(tile)) : scalar_of<Int>(tile);
}

class Tracer {
public:
  Tracer(const Program &program, const std::vector<Global> &globals)
      : program_(program), live_(program.live_steps()), globals_(globals) {}

  void trace_kernel(const Int &one) {
    work_loop({program_.tiles * one, program_.problems}, 1, [&](Int tile, Int problem) {
      variables_ = std::vector{tile, problem, one};
      trace(program_.body);
    });
  }

private:
  void trace(const std::vector<int> &body) {
    for (const int id : body) {
      if (!live_.contains(id))
        continue;
      const Step &step = program_.steps[id];
      if (has_body(step.op))
        trace_with_body(step);
      else if (is_store(step.op))
        trace_store(step);
      else
        define(id, value_of(step));
    }
  }

  /// Never assigns, since a traced body may not assign to what is outside it.
  void define(int id, const Tile &tile) {
    values_.erase(id);
    values_.emplace(id, tile);
  }

  /// A range's first column and its number are zeros unless the body is a loop's.
  void trace_body(const Step &step, const Int &first, const Int &range) {
    std::vector<Int> inside{step.op == Op::arrives_last ? 0 : variables_[tile]};
    for (const Int &variable : std::span(variables_).subspan(1))
      inside.push_back(variable);
    inside.push_back(first);
    inside.push_back(range);
    variables_.swap(inside);
    trace(step.body);
    variables_.swap(inside);
  }

  void trace_with_body(const Step &step) {
    if (step.op == Op::arrives_last)
      when(arrives_last(matrix(step), 0, 0, program_.tiles), [&] { trace_body(step, 0, 0); });
    else if (step.operands.size() == 1)
      trace_carrying(step, std::index_sequence<0>());
    else
      trace_carrying(step, std::index_sequence<0, 1>());
  }

  template <size_t... I>
  void trace_carrying(const Step &step, std::index_sequence<I...>) {
    const auto state = [&](size_t operand) {
      return std::tuple{values_.at(program_.steps[step.operands[I]].operands[operand])...};
    };
    const auto carry = [&](const auto &...tiles) { (define(step.operands[I], tiles), ...); };
    const auto branch = [&](const auto &...tiles) {
      carry(tiles...);
      trace_body(step, 0, 0);
      return state(1);
    };
    const auto iteration = [&](const Columns &columns, const auto &...tiles) {
      carry(tiles...);
      loops_.push_back(columns);
      trace_body(step, columns.first, columns.first / columns.size);
      loops_.pop_back();
      return state(1);
    };
    if (step.op == Op::when)
      return std::apply(carry, when(row_of(step) % 2 == 0, state(0), branch));
    const Tiles rising = tiles(row_of(step), step.numbers[0]);
    std::apply(carry, loop(step.numbers[1] != 0 ? reversed(rising) : rising, state(0), iteration));
  }

  Int row_of(const Step &step) const {
    const Int row = step.row.at(variables_);
    return step.steering ? row + integer_of(values_.at(*step.steering)) + max_steering : row;
  }

  Global matrix(const Step &step, size_t index = 0) const {
    return globals_[step.arrays[index]][step.slice.at(variables_)];
  }

  Tile value_of(const Step &step) const {
    const auto x = [&](size_t index) { return values_.at(step.operands[index]); };
    const Range rows{row_of(step), step.shape.rows};
    const Range columns{step.column.at(variables_), step.shape.columns};
    const auto own_pattern = [&](Int row, Int column) {
      return pattern(step.numbers[0], row, column);
    };
    const auto add_pattern = [&](Float value, Int row, Int column) {
      return value + own_pattern(row, column);
    };
    switch (step.op) {
    case Op::load:
      return load(matrix(step), rows, columns);
    case Op::load_cut:
      return load(matrix(step).rows(step.numbers[0], step.numbers[1]), rows, columns);
    case Op::load_runs: {
      const auto find = [&](const Int &row) {
        const auto [first, count] =
            run_at(row, step.numbers[0], program_.arrays[step.arrays[0]].rows);
        return matrix(step).rows(first, count);
      };
      return load_runs(find, rows, step.numbers[0], columns);
    }
    case Op::tabulate:
      return cast(tabulate(rows, columns, own_pattern), step.dtype);
    case Op::lookup:
      return tabulate(rows, columns, [&](Int i, Int j) { return lookup(step, i, j); });
    case Op::search:
      return search(step, rows, columns);
    case Op::visible:
      return tabulate(rows, columns, [&](Int i, Int n) {
        const Tiles set =
            visible_tiles(predicate(step.numbers[0]), {i, 1}, i + 1, visible_columns, 16);
        return step.numbers[1] != 0 ? nth_visible(set, n) : visible_count(set);
      });
    case Op::fetch_add:
      return zeros(rows.size, columns.size, step.dtype) +
             fetch_add(matrix(step), rows.first, 0, step.numbers[0]);
    case Op::cast:
      return cast(x(0), step.dtype);
    case Op::transpose:
      return transpose(x(0));
    case Op::slice:
      return slice(x(0), step.row.constant, step.column.constant, rows.size, columns.size);
    case Op::join_rows:
      return join_rows(x(0), x(1));
    case Op::join_columns:
      return join_columns(x(0), x(1));
    case Op::permute_columns:
      return permute_columns(x(0),
                             [&](int j) { return permuted(step.numbers[0], j, columns.size); });
    case Op::add:
      return x(0) + x(1);
    case Op::subtract:
      return x(0) - x(1);
    case Op::multiply:
      return x(0) * x(1);
    case Op::maximum:
      return map([](Float a, Float b) { return max(a, b); }, x(0), x(1));
    case Op::less:
      return x(0) < x(1);
    case Op::and_not:
      return x(0) && !x(1);
    case Op::select:
      return select(x(0), x(1), x(2));
    case Op::wrap:
      return is_float(step.dtype) ? map([](Float a) { return a - 8 * floor(a / 8) - 4; }, x(0))
                                  : map([](Int a) { return a % 9 - 4; }, x(0));
    case Op::map_at:
      return map_at(rows.first, columns.first, x(0), add_pattern);
    case Op::map_at_if:
      return map_at_if(step.slice.at(variables_) % 2 == 0, rows.first, columns.first, x(0),
                       add_pattern);
    case Op::mask:
      return loops_.back().mask(x(0), 2);
    case Op::row_sums:
      return row_sums(x(0));
    case Op::row_maxima:
      return row_maxima(x(0));
    case Op::row_prefix_sums:
      return row_prefix_sums(x(0));
    case Op::column_sums:
      return column_sums(x(0));
    case Op::column_maxima:
      return column_maxima(x(0));
    case Op::column_prefix_sums:
      return column_prefix_sums(x(0));
    case Op::dot:
      return step.operands.size() > 2 ? dot(x(0), x(1), x(2)) : dot(x(0), x(1));
    case Op::dot_tf32:
      return step.operands.size() > 2 ? dot_tf32(x(0), x(1), x(2)) : dot_tf32(x(0), x(1));
    case Op::attend:
      return attend(step, x(0), rows);
    default: // Only zeros is left.
      return zeros(rows.size, columns.size, step.dtype);
    }
  }

  static Predicate predicate(int mask) {
    return [mask](Int row, Int column) { return is_visible(mask, row, column); };
  }

  AnyScalar lookup(const Step &step, const Int &row, const Int &column) const {
    const auto read = [&]<class T>(T) -> AnyScalar {
      return Table<T, 3>(name_of_array(step.arrays[0]))(step.slice.at(variables_),
                                                        scattered(step, 0, row, column),
                                                        scattered(step, 1, row, column));
    };
    switch (program_.arrays[step.arrays[0]].dtype) {
    case DType::boolean:
      return read(bool());
    case DType::i32:
      return read(int32_t());
    case DType::e4m3:
      return read(Float8());
    case DType::bf16:
      return read(BFloat16());
    default:
      return read(float());
    }
  }

  /// Its check fails only in the tile's padding, where it must not be made.
  static Tile search(const Step &step, const Range &rows, const Range &columns) {
    static const Fault outside("outside", [](auto) { return "the padding was checked"; });
    return tabulate(rows, columns, [&](Int i, Int j) {
      const Int found = find_first(
          i % (max_tries + 1), [&](Int k) { return pattern<Int>(step.numbers[0], i, j + k) > 0; });
      return checked(found, i >= rows.first + rows.size || j >= columns.first + columns.size,
                     outside.code(), {});
    });
  }

  Tile attend(const Step &step, const Tile &q, const Range &rows) const {
    const Attend options(step.numbers);
    const Global k = matrix(step, 0), v = matrix(step, 1);
    const int width = step.shape.columns;
    Tiles visible = visible_tiles(predicate(options.mask), {rows.first, rows.size / options.copies},
                                  program_.tiles * rows.size, k.extent(0), options.width);
    visible.aligned = options.is_aligned;
    if (options.is_reversed)
      visible = reversed(visible);
    if (options.first != 0)
      visible = within(visible, options.first * variables_[one], options.end);
    const auto scores = [&](const Columns &keys, float fill) {
      const Tile products = dot(q, transpose(cast(load(k, keys, {0, q.columns()}), q.dtype())));
      return keys.mask_copies(products, options.copies, fill);
    };
    const auto weigh = [&](const Columns &keys, const Tile &weights, const Tile &sum) {
      return dot(cast(weights, q.dtype()), cast(load(v, keys, {0, width}), q.dtype()), sum);
    };
    if (!options.has_softmax)
      return loop(visible, zeros(rows.size, width), [&](const Columns &keys, const Tile &sum) {
        return weigh(keys, scores(keys, 0), sum);
      });
    const auto [sum, softmax] =
        loop(visible, std::tuple{zeros(rows.size, width), OnlineSoftmax(rows.size)},
             [&](const Columns &keys, const Tile &sum, OnlineSoftmax softmax) {
               const Tile s = scores(keys, -INFINITY);
               const auto [weights, rescale] =
                   options.boost == 0
                       ? softmax.step(s, softmax_scale)
                       : softmax.step(s, zeros(rows.size, 1) + softmax_scale, options.boost);
               return std::tuple{weigh(keys, weights, sum * rescale), softmax};
             });
    const auto [total, lse] = softmax.finish();
    return options.adds_lse
               ? sum / total + select(lse == -INFINITY, 0, lse + softmax.lse_remainder())
               : sum / total;
  }

  void trace_store(const Step &step) const {
    const Tile &tile = values_.at(step.operands[0]);
    const Int row = row_of(step), column = step.column.at(variables_);
    const auto find = [&](const Int &index) {
      const auto [first, count] = row_for(index, tile.rows());
      return matrix(step).rows(row + first, count);
    };
    const auto places = [&] {
      const auto along = [&](int axis) {
        return [&, axis](Float, Int i, Int j) { return scattered(step, axis, i, j); };
      };
      return Places{row, column, tile, {along(0), along(1)}};
    };
    switch (step.op) {
    case Op::store:
      return store(matrix(step), row, column, tile);
    case Op::store_rows:
      return store_rows(find, column, tile);
    case Op::print:
      return print(tile, variables_[one] == 0);
    case Op::store_add:
      return store_add(matrix(step), row, column, tile);
    case Op::store_add_rows:
      return store_add_rows(find, column, tile);
    case Op::scatter_add:
      return scatter_add(matrix(step), places(), tile);
    default:
      return scatter_max_abs(matrix(step), places(), tile);
    }
  }

  const Program &program_;
  const std::set<int> live_;
  const std::vector<Global> &globals_;
  std::map<int, Tile> values_;
  std::vector<Int> variables_;
  std::vector<Columns> loops_;
};

/// An array on the device. Its rows are aligned, and the gaps between them must stay as they are.
class DeviceArray {
public:
  explicit DeviceArray(const Array &array)
      : columns_(array.columns), pitch_((array.columns + 15) / 16 * 16),
        buffer_(Device::best(), array.dtype, {array.slices, array.rows, pitch_}) {
    std::vector<float> padded(buffer_.tensor().elements(), gap);
    for (size_t i = 0; i < array.values.size(); ++i)
      padded[i / columns_ * pitch_ + i % columns_] = array.values[i];
    buffer_.write(padded);
  }

  Tensor tensor() const { return buffer_.tensor().sliced(2, 0, columns_); }

  /// A row whose gap was written ends in NaN.
  std::vector<float> values() const {
    std::vector<float> values;
    for (int64_t i = 0; const float value : buffer_.floats())
      if (i++ % pitch_ < columns_)
        values.push_back(value);
      else if (value != gap)
        values.back() = NAN;
    return values;
  }

private:
  static constexpr float gap = 1; ///< Every dtype holds it, and a load past the end must not.

  int64_t columns_, pitch_;
  Buffer buffer_;
};

} // namespace

std::vector<std::vector<float>> launch(const Program &program) {
  const Scalar<int> one("one");
  std::vector<Global> globals;
  std::vector<DeviceArray> arrays;
  for (const Array &array : program.arrays) {
    globals.emplace_back(name_of_array(globals.size()), array.dtype,
                         Dims{dynamic, dynamic, array.declares_width ? array.columns : dynamic});
    arrays.emplace_back(array);
  }
  std::vector<Binding> bindings{one = 1};
  for (size_t i = 0; i < arrays.size(); ++i)
    bindings.push_back(globals[i] = arrays[i].tensor());

  Kernel(
      "fuzzed", [&] { Tracer(program, globals).trace_kernel(one); }, program.schedule)
      .launch(bindings);
  check();
  std::vector<std::vector<float>> values(arrays.size());
  std::ranges::transform(arrays, values.begin(), &DeviceArray::values);
  return values;
}

} // namespace kiln::tile_fuzz
