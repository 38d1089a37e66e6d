// A tile program as plain data. `trace` makes a kernel of it, and `interpret` runs it in order on
// the host. Its values are whole numbers, small enough that f32 adds them exactly in any order.
#pragma once

#include <kiln/dtype.h>
#include <kiln/schedule.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace kiln::tile_fuzz {

/// The scalars that a step can see. Each body around it adds two: a loop's first column and the
/// number of that range, or else zeros.
enum Variable : uint8_t {
  tile,
  problem,
  one, ///< A parameter, so the compiler cannot fold what it multiplies.
  first_of_loops,
};

struct Affine {
  struct Term {
    int variable, factor;
  };
  int constant = 0;
  std::vector<Term> terms;

  template <class Integer>
  Integer at(const std::vector<Integer> &variables) const {
    Integer sum = constant;
    for (const auto [variable, factor] : terms)
      sum = sum + variables[variable] * factor;
    return sum;
  }
};

/// A tensor of [slices, rows, columns].
struct Array {
  DType dtype;
  int slices, rows, columns;
  bool declares_width;
  double tolerance = 0;      ///< Only a softmax is inexact.
  std::vector<float> values; ///< Before the launch.

  size_t index(int64_t slice, int64_t row, int64_t column) const {
    return (slice * rows + row) * columns + column;
  }
};

// The comments say what `numbers` holds.
#define KILN_FUZZ_OPS(X)                                                                           \
  X(load)                                                                                          \
  X(load_cut)  /* The first row, and the count. */                                                 \
  X(load_runs) /* The length of a run. */                                                          \
  X(tabulate)  /* A factor for `pattern`. */                                                       \
  X(lookup)    /* Two pairs of factors for `scattered`. */                                         \
  X(search)    /* A factor for `pattern`, whose first positive value to the right it finds. */     \
  X(visible)   /* The mask, and whether it gives a row's n-th visible column or their count. */    \
  X(fetch_add) /* The amount. Each element is what the counter held. */                            \
  X(zeros)                                                                                         \
  X(cast)                                                                                          \
  X(transpose)                                                                                     \
  X(slice)                                                                                         \
  X(join_rows)                                                                                     \
  X(join_columns)                                                                                  \
  X(permute_columns) /* The kind of `permuted`. */                                                 \
  X(add)                                                                                           \
  X(subtract)                                                                                      \
  X(multiply)                                                                                      \
  X(maximum)                                                                                       \
  X(less)                                                                                          \
  X(and_not)                                                                                       \
  X(select)                                                                                        \
  X(wrap)      /* Into [-4, 4]. */                                                                 \
  X(map_at)    /* Adds `pattern`, with this factor. */                                             \
  X(map_at_if) /* The same if `slice` is even. */                                                  \
  X(mask)      /* Fills with 2. */                                                                 \
  X(row_sums)                                                                                      \
  X(row_maxima)                                                                                    \
  X(row_prefix_sums)                                                                               \
  X(column_sums)                                                                                   \
  X(column_maxima)                                                                                 \
  X(column_prefix_sums)                                                                            \
  X(dot)                                                                                           \
  X(dot_tf32)                                                                                      \
  X(attend)       /* See `Attend`. */                                                              \
  X(carried)      /* It starts as one operand, becomes the other, and outlives its body. */        \
  X(loop)         /* The width, and whether it is reversed. It ends at `row`. */                   \
  X(when)         /* Its body runs if `row` is even. */                                            \
  X(arrives_last) /* Its body runs for each problem's last tile to arrive, and sees tile 0. */     \
  X(store)                                                                                         \
  X(store_rows)                                                                                    \
  X(print) /* Under a condition that is false at run time. */                                      \
  X(store_add)                                                                                     \
  X(store_add_rows)                                                                                \
  X(scatter_add) /* Two pairs of factors for `scattered`. */                                       \
  X(scatter_max_abs)

enum class Op : uint8_t {
#define KILN_ENUMERATOR(name) name,
  KILN_FUZZ_OPS(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
};

constexpr bool has_body(Op op) { return op >= Op::loop && op < Op::store; }
constexpr bool is_store(Op op) { return op >= Op::store; }

/// What `numbers` holds for `attend`.
struct Attend {
  explicit Attend(const std::vector<int> &n)
      : width(n[0]), mask(n[1]), first(n[2]), end(n[3]), copies(n[4]), boost(n[5]),
        has_softmax(n[6] != 0), adds_lse(n[6] == 2), is_reversed(n[7] == 1), is_aligned(n[7] == 2) {
  }

  int width, mask;
  int first, end; ///< The limits of `within`.
  int copies;     ///< Of each row, for the mask.
  int boost;      ///< Unless it is 0, the scale is a column too.
  bool has_softmax, adds_lse, is_reversed, is_aligned;
};

struct Shape {
  int rows = 0, columns = 0;

  bool operator==(const Shape &) const = default;
};

/// Steps are named by their index in the program, and so are arrays.
struct Step {
  Op op;
  Shape shape;
  DType dtype = DType::f32;
  double bound = 0;          ///< No element is larger in magnitude.
  std::vector<int> operands; ///< Of a step with a body, what it carries.
  std::vector<int> numbers;
  std::vector<int> arrays;
  Affine slice, row, column;
  std::optional<int> steering; ///< A 1 x 1 tile. Its value and `max_steering` add to `row`.
  std::vector<int> body;
};

inline constexpr int max_steering = 4;

struct Program {
  int tiles, problems;
  Schedule schedule;
  std::vector<Array> arrays;
  std::vector<Step> steps;
  std::vector<int> body; ///< Of the work loop.

  /// The stores, and the steps that they depend on.
  std::set<int> live_steps() const;
  std::string listing() const;
};

Program draw_program(int seed);

/// The arrays after the program has run.
std::vector<Array> interpret(const Program &program);
/// Their values after its kernel has run, on the best device.
std::vector<std::vector<float>> launch(const Program &program);

// The scalar functions that programs use, for traced integers and the host's alike. They divide
// nothing negative, where the two differ.

template <class Integer>
Integer pattern(int factor, const Integer &row, const Integer &column) {
  return (row * factor + column * 3 + row * column) % 7 - 3;
}

template <class Integer>
auto is_visible(int mask, const Integer &row, const Integer &column) {
  if (mask == 0)
    return column <= row + 20;
  if (mask == 1)
    return column <= row - 5 && row - column < 40;
  return (row / 8 + column / 24) % 3 == 0;
}

/// The first row and the count of the run at `row`, in a matrix of `rows`.
template <class Integer>
std::pair<Integer, Integer> run_at(const Integer &row, int run, int rows) {
  return {(row * 5 + 3) % rows, run - row / run % 4 / 3};
}

/// The same for where `store_rows` puts one of `rows` rows: in reverse, and some nowhere.
template <class Integer>
std::pair<Integer, Integer> row_for(const Integer &row, int rows) {
  return {rows - 1 - row, 1 - row % 5 / 4};
}

/// The index along `axis` of a scatter or a lookup, before it clamps.
template <class Integer>
Integer scattered(const Step &step, int axis, const Integer &row, const Integer &column) {
  return row * step.numbers[2 * axis] + column * step.numbers[2 * axis + 1];
}

/// The source of a column among `count`. The first kind is free for an 8-bit left operand.
inline int permuted(int kind, int column, int count) {
  if (kind == 0)
    return column < count / 16 * 16 ? (column & ~14) + (column & 12) / 2 + (column & 2) * 4
                                    : column;
  if (kind == 1)
    return std::min(column ^ 1, count - 1);
  if (kind == 2)
    return count - 1 - column;
  constexpr int prime = 1031; // No tile is as wide.
  return (kind == 3 ? column + 8 : column * prime + 1) % count;
}

/// How many columns `visible` chooses among, and how many a `search` tries at most.
inline constexpr int visible_columns = 50, max_tries = 3;

inline constexpr double softmax_scale = 1.0 / 32;

} // namespace kiln::tile_fuzz
