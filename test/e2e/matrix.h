#pragma once

// Checks small kernels against matrices that the host computes. All values are small integers, so
// every result is exact.

#include "harness.h"

#include <kiln/loops.h>

namespace kiln::test {

struct Matrix {
  Matrix(int rows, int columns, const std::function<double(int, int)> &element)
      : rows(rows), columns(columns) {
    for (int i = 0; i < rows * columns; ++i)
      values.push_back(element(i / columns, i % columns));
  }

  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }

  int rows;
  int columns;
  std::vector<double> values;
};

/// term(0) + ... + term(count - 1)
inline double sum_of(int count, const std::function<double(int)> &term) {
  double sum = 0;
  for (int i = 0; i < count; ++i)
    sum += term(i);
  return sum;
}

inline Matrix operator*(const Matrix &a, const Matrix &b) {
  return {a.rows, b.columns, [&](int i, int j) {
            return sum_of(a.columns, [&](int k) { return a(i, k) * b(k, j); });
          }};
}

inline Matrix transpose(const Matrix &x) {
  return {x.columns, x.rows, [&](int i, int j) { return x(j, i); }};
}

inline Matrix slice(const Matrix &x, int row, int column, int rows, int columns) {
  return {rows, columns, [&](int i, int j) { return x(row + i, column + j); }};
}

/// Integers from -2 to 2, in no order.
inline Matrix sample(int rows, int columns, unsigned seed = 0) {
  std::minstd_rand random(seed + 1);
  return {rows, columns, [&](int, int) { return static_cast<int>(random() >> 8) % 5 - 2; }};
}

/// A kernel of one work item. Its body calls `input` for tiles, and `expect` with its results.
class TileTest : public testing::Test {
protected:
  Global global(const Matrix &matrix, DType dtype) {
    const Global tensor("in" + std::to_string(bindings_.size()), dtype, {dynamic, dynamic});
    const int whole_chunks = (matrix.columns + 15) / 16 * 16;
    const auto element = [&](const Dims &i) {
      return i[1] < matrix.columns ? matrix(i[0], i[1]) : NAN;
    };
    const auto integer = [&](const Dims &i) { return i[1] < matrix.columns ? element(i) : 1; };
    bind(tensor = memory
                      .input(dtype, {matrix.rows, whole_chunks},
                             is_float(dtype) ? element : Filler(integer))
                      .sliced(1, 0, matrix.columns));
    return tensor;
  }

  Tile input(const Matrix &matrix, DType dtype = DType::f32, Where where = Where::current()) {
    return load(global(matrix, dtype), {0, matrix.rows}, {0, matrix.columns}, where);
  }

  /// A tensor that must hold `expected` once the kernel has run, and that starts with `before`.
  Global output(const Matrix &expected, DType dtype = DType::f32, double before = untouched,
                Where where = Where::current()) {
    const Global tensor("out" + std::to_string(bindings_.size()), dtype, {dynamic, dynamic});
    const Tensor values = memory.input(dtype, {expected.rows, expected.columns}, all(before));
    bind(tensor = values);
    outputs_.push_back({values, expected, where});
    return tensor;
  }

  /// Also checks that the store writes nothing beside the tile.
  void expect(const Tile &tile, const Matrix &expected, Where where = Where::current()) {
    const Matrix framed(expected.rows + 2, expected.columns + 2, [&](int i, int j) {
      return i < expected.rows && j < expected.columns ? expected(i, j) : untouched;
    });
    const DType dtype = tile.dtype() == DType::i32 ? DType::i32 : DType::f32;
    store(output(framed, dtype, untouched, where), 0, 0, tile, where);
  }

  void bind(const Binding &binding) { bindings_.push_back(binding); }

  void run(const std::function<void()> &body, const std::string &schedule = "") {
    run_items(1, [&](const Int &) { body(); }, schedule);
  }

  void run_items(int items, const std::function<void(const Int &)> &body,
                 const std::string &schedule = "") {
    bindings_.clear();
    outputs_.clear();
    kernel_.emplace("tiles", [&] { work_loop({items}, 1, body); }, Schedule::parse(schedule));
    kernel_->launch(bindings_);
    for (const auto &[tensor, expected, where] : outputs_) {
      const std::vector<float> got = memory.values(tensor);
      const auto [wrong, wanted] = std::ranges::mismatch(got, expected.values);
      if (const int64_t i = wrong - got.begin(); wrong != got.end())
        ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line()))
            << "element (" << i / expected.columns << ", " << i % expected.columns << ") of "
            << expected.rows << 'x' << expected.columns << " is " << *wrong << ", not " << *wanted
            << ", with the schedule '" << schedule << "'";
    }
  }

  /// What the compiler made of the last kernel at one stage.
  std::string stage(std::string_view name) const {
    const std::vector<Stage> stages = kernel_->stages();
    return std::ranges::find(stages, name, &Stage::name)->text;
  }

  static constexpr double untouched = 96;
  Memory memory;

private:
  struct Output {
    Tensor tensor;
    Matrix expected;
    Where where;
  };

  std::optional<Kernel> kernel_;
  std::vector<Binding> bindings_;
  std::vector<Output> outputs_;
};

} // namespace kiln::test
