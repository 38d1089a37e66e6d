// What a program means: each step in order, element by element, in double. It uses nothing of Kiln.

#include "test/tile_fuzz/program.h"

#include <cmath>
#include <map>
#include <utility>

namespace kiln::tile_fuzz {
namespace {

struct Matrix {
  Shape shape;
  std::vector<double> values;

  /// An extent of 1 broadcasts.
  double operator()(int64_t row, int64_t column) const {
    return values[(shape.rows == 1 ? 0 : row) * shape.columns + (shape.columns == 1 ? 0 : column)];
  }
};

/// What the last of so many fraction bits is worth in `value`.
double last_place(double value, int fraction_bits) {
  return value == 0 ? 1 : std::ldexp(1, std::ilogb(value) - fraction_bits);
}

/// `value` is a whole number within the dtype's range, unless the dtype is f32 or i8.
double rounded(double value, DType dtype) {
  if (dtype == DType::boolean)
    return value != 0 ? 1 : 0;
  if (dtype == DType::i8)
    return std::clamp(value, -128.0, 127.0);
  if (size_of(dtype) >= 4)
    return value;
  const double unit = last_place(value, dtype == DType::f16 ? 10 : dtype == DType::bf16 ? 7 : 3);
  return std::nearbyint(value / unit) * unit;
}

double cut_to_tf32(double value) {
  return std::abs(value) <= 2048 ? value : value - std::fmod(value, last_place(value, 10));
}

double sum_of(int64_t count, const auto &term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i)
    sum += term(i);
  return sum;
}

double maximum_of(int64_t count, const auto &term) {
  double maximum = -std::numeric_limits<double>::infinity();
  for (int64_t i = 0; i < count; ++i)
    maximum = std::max(maximum, term(i));
  return maximum;
}

/// The n-th column that a row sees, or without `n`, their count.
int64_t find_visible(int mask, int64_t row, std::optional<int64_t> n) {
  int64_t count = 0;
  for (int64_t column = 0; column < visible_columns; ++column)
    if (is_visible(mask, row, column) && count++ == n)
      return column;
  return n ? visible_columns : count;
}

class Interpreter {
public:
  explicit Interpreter(const Program &program)
      : program_(program), live_(program.live_steps()), arrays_(program.arrays),
        values_(program.steps.size()) {}

  std::vector<Array> run() && {
    for (int problem = 0; problem < program_.problems; ++problem) {
      for (int tile = 0; tile < program_.tiles; ++tile) {
        variables_ = {tile, problem, 1};
        run(program_.body);
      }
    }
    return std::move(arrays_);
  }

private:
  struct Place {
    int64_t slice, row, column;
  };

  void run(const std::vector<int> &body) {
    for (const int id : body) {
      if (live_.contains(id))
        values_[id] = run(program_.steps[id]);
    }
  }

  Matrix run(const Step &step) {
    Place at{step.slice.at(variables_), step.row.at(variables_), step.column.at(variables_)};
    if (step.steering)
      at.row += static_cast<int64_t>(values_.at(*step.steering)(0, 0)) + max_steering;
    if (has_body(step.op))
      run_bodies(step, at.row);
    Matrix result{.shape = step.shape};
    if (step.op == Op::fetch_add)
      result.values.assign(size_t{1} * step.shape.rows * step.shape.columns, fetch_add(step, at));
    if (step.op == Op::fetch_add || step.op == Op::print)
      return result;
    for (int row = 0; row < step.shape.rows; ++row) {
      if (step.op == Op::attend) {
        attend(step, at, row, result.values);
        continue;
      }
      for (int column = 0; column < step.shape.columns; ++column)
        if (is_store(step.op))
          store(step, at, row, column);
        else
          result.values.push_back(rounded(element(step, at, row, column), step.dtype));
    }
    return result;
  }

  double fetch_add(const Step &step, const Place &at) {
    Array &array = arrays_[step.arrays[0]];
    if (at.row >= array.rows)
      return -1;
    float &counter = array.values[array.index(at.slice, at.row, 0)];
    return std::exchange(counter, counter + static_cast<float>(step.numbers[0]));
  }

  /// Of the element that a scatter or a lookup names.
  Place clamped(const Step &step, const Place &at) const {
    const Array &array = arrays_[step.arrays[0]];
    return {at.slice, std::clamp<int64_t>(scattered(step, 0, at.row, at.column), 0, array.rows - 1),
            std::clamp<int64_t>(scattered(step, 1, at.row, at.column), 0, array.columns - 1)};
  }

  void run_bodies(const Step &step, int64_t row) {
    const auto carry = [&](size_t operand) {
      std::map<int, Matrix> state;
      for (const int id : step.operands)
        state[id] = values_.at(program_.steps[id].operands[operand]);
      for (const auto &[id, value] : state)
        values_[id] = value;
    };
    const auto run_body = [&](int64_t first, int64_t range) {
      const std::vector<int64_t> outside = variables_;
      variables_.insert(variables_.end(), {first, range});
      if (step.op == Op::arrives_last)
        variables_[tile] = 0;
      run(step.body);
      variables_ = outside;
      carry(1);
    };
    carry(0);
    if (step.op != Op::loop) {
      if (step.op == Op::when ? row % 2 == 0 : variables_[tile] == program_.tiles - 1)
        run_body(0, 0);
      return;
    }
    const int64_t width = step.numbers[0];
    const int64_t ranges = (row + width - 1) / width;
    for (int64_t i = 0; i < ranges; ++i) {
      const int64_t range = step.numbers[1] != 0 ? ranges - 1 - i : i;
      columns_left_.push_back(row - range * width);
      run_body(range * width, range);
      columns_left_.pop_back();
    }
  }

  const Matrix &operand(const Step &step, size_t index) const {
    return values_.at(step.operands[index]);
  }

  double read(int index, int64_t slice, int64_t row, int64_t column) const {
    const Array &array = arrays_[index];
    return row < array.rows && column < array.columns
               ? array.values[array.index(slice, row, column)]
               : 0;
  }

  double element(const Step &step, const Place &at, int64_t row, int64_t column) const {
    const auto x = [&](size_t index) { return operand(step, index)(row, column); };
    const auto in_row = [&](int64_t i) { return operand(step, 0)(row, i); };
    const auto in_column = [&](int64_t i) { return operand(step, 0)(i, column); };
    const auto load = [&](int64_t from) {
      return read(step.arrays[0], at.slice, from, at.column + column);
    };
    const auto own_pattern = [&] {
      return static_cast<double>(pattern(step.numbers[0], at.row + row, at.column + column));
    };
    const Shape first = step.operands.empty() ? Shape() : operand(step, 0).shape;
    switch (step.op) {
    case Op::load:
      return load(at.row + row);
    case Op::load_cut:
      return at.row + row < step.numbers[1] ? load(step.numbers[0] + at.row + row) : 0;
    case Op::load_runs: {
      const int run = step.numbers[0];
      const auto [start, count] =
          run_at(at.row + row - row % run, run, arrays_[step.arrays[0]].rows);
      return row % run < count ? load(start + row % run) : 0;
    }
    case Op::tabulate:
      return own_pattern();
    case Op::lookup: {
      const Place from = clamped(step, {at.slice, at.row + row, at.column + column});
      return read(step.arrays[0], from.slice, from.row, from.column);
    }
    case Op::search:
      for (int i = 0; i < (at.row + row) % (max_tries + 1); ++i)
        if (pattern(step.numbers[0], at.row + row, at.column + column + i) > 0)
          return i;
      return -1;
    case Op::visible:
      return static_cast<double>(
          find_visible(step.numbers[0], at.row + row,
                       step.numbers[1] != 0 ? std::optional(column) : std::nullopt));
    case Op::cast:
      return x(0);
    case Op::transpose:
      return operand(step, 0)(/*row=*/column, /*column=*/row);
    case Op::slice:
      return operand(step, 0)(at.row + row, at.column + column);
    case Op::join_rows:
      return row < first.rows ? x(0) : operand(step, 1)(row - first.rows, column);
    case Op::join_columns:
      return column < first.columns ? x(0) : operand(step, 1)(row, column - first.columns);
    case Op::permute_columns:
      return in_row(permuted(step.numbers[0], static_cast<int>(column), first.columns));
    case Op::add:
      return x(0) + x(1);
    case Op::subtract:
      return x(0) - x(1);
    case Op::multiply:
      return x(0) * x(1);
    case Op::maximum:
      return std::max(x(0), x(1));
    case Op::less:
      return x(0) < x(1) ? 1 : 0;
    case Op::and_not:
      return x(0) * (1 - x(1));
    case Op::select:
      return x(0) != 0 ? x(1) : x(2);
    case Op::wrap: {
      const double modulus = is_float(step.dtype) ? 8 : 9;
      return x(0) - modulus * std::floor(x(0) / modulus) - 4;
    }
    case Op::map_at:
      return x(0) + own_pattern();
    case Op::map_at_if:
      return x(0) + (at.slice % 2 == 0 ? own_pattern() : 0);
    case Op::mask:
      return column < columns_left_.back() ? x(0) : 2;
    case Op::row_sums:
      return sum_of(first.columns, in_row);
    case Op::row_maxima:
      return maximum_of(first.columns, in_row);
    case Op::row_prefix_sums:
      return sum_of(column + 1, in_row);
    case Op::column_sums:
      return sum_of(first.rows, in_column);
    case Op::column_maxima:
      return maximum_of(first.rows, in_column);
    case Op::column_prefix_sums:
      return sum_of(row + 1, in_column);
    case Op::dot:
    case Op::dot_tf32: {
      const Matrix &a = operand(step, 0), &b = operand(step, 1);
      const auto cut = [&](double value) {
        return step.op == Op::dot ? value : cut_to_tf32(value);
      };
      return sum_of(first.columns, [&](int64_t k) { return cut(a(row, k)) * cut(b(k, column)); }) +
             (step.operands.size() > 2 ? x(2) : 0);
    }
    default: // Only zeros is left.
      return 0;
    }
  }

  /// Appends one row of the result.
  void attend(const Step &step, const Place &at, int64_t row, std::vector<double> &result) const {
    const Matrix &q = operand(step, 0);
    const Attend options(step.numbers);
    const int keys = arrays_[step.arrays[0]].rows;
    std::vector<double> weights;
    for (int64_t key = 0; key < keys; ++key) {
      const double score = sum_of(q.shape.columns, [&](int64_t k) {
        return q(row, k) * read(step.arrays[0], at.slice, key, k);
      });
      const double weight = options.has_softmax
                                ? std::exp(score * softmax_scale)
                                : rounded(score, program_.steps[step.operands[0]].dtype);
      const bool is_within = key >= options.first && key < options.end;
      weights.push_back(
          is_within && is_visible(options.mask, at.row + row / options.copies, key) ? weight : 0);
    }
    const double total = sum_of(keys, [&](int64_t key) { return weights[key]; });
    for (int column = 0; column < step.shape.columns; ++column) {
      const double sum = sum_of(keys, [&](int64_t key) {
        return weights[key] * read(step.arrays[1], at.slice, key, column);
      });
      if (!options.has_softmax || total == 0)
        result.push_back(sum);
      else
        result.push_back(sum / total + (options.adds_lse ? std::log(total) : 0));
    }
  }

  void store(const Step &step, const Place &at, int64_t row, int64_t column) {
    Array &array = arrays_[step.arrays[0]];
    const auto value = static_cast<float>(rounded(operand(step, 0)(row, column), array.dtype));
    Place to{at.slice, at.row + row, at.column + column};
    if (step.op == Op::scatter_add || step.op == Op::scatter_max_abs) {
      to = clamped(step, to);
    } else if (step.op == Op::store_rows || step.op == Op::store_add_rows) {
      const auto [first, count] = row_for(row, step.shape.rows);
      to.row = count > 0 ? at.row + first : array.rows;
    }
    if (to.row >= array.rows || to.column >= array.columns)
      return;
    float &target = array.values[array.index(to.slice, to.row, to.column)];
    if (step.op == Op::store || step.op == Op::store_rows)
      target = value;
    else
      target = step.op == Op::scatter_max_abs ? std::max(target, std::abs(value)) : target + value;
  }

  const Program &program_;
  const std::set<int> live_;
  std::vector<Array> arrays_;
  std::vector<Matrix> values_;
  std::vector<int64_t> variables_;
  std::vector<int64_t> columns_left_; ///< In each loop, from its current range on.
};

} // namespace

std::vector<Array> interpret(const Program &program) { return Interpreter(program).run(); }

} // namespace kiln::tile_fuzz
