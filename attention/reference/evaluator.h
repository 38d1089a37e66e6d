#pragma once

#include "dsl/node.h"

#include <kiln/bindings.h>

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace kiln::reference {

/// A table read whose index was clamped, or an integer division by zero.
struct ClampedRead {
  const trace::Node *node = nullptr; ///< Null for none.
  int dim = 0;
  int64_t index = 0;
  int64_t extent = 0;
};

struct TableGradients {
  std::map<std::string, std::vector<double>, std::less<>> by_name; ///< Each is dense.
  DType dtype = DType::f64;                                        ///< Of their sums.
};

/// Interprets a traced scalar function in f64 and int64, along a row of a matrix. An f32 that
/// reaches a decision is rounded as the kernel rounds it. Each thread needs its own copy.
class Evaluator {
public:
  /// Of the function's Int arguments, number `column` counts up along the row. It may also take one
  /// Float. Throws ErrorKind::argument if `bindings` do not fit.
  Evaluator(const trace::Region &function, int column, const Bindings &bindings);

  /// `integers` are the Int arguments at the row's first element. `values` holds the Float argument
  /// of each element, and receives the results: 0 or 1 for a Bool. `clamped`, if given, receives
  /// for each element a clamped read on which its result depends.
  void evaluate(std::initializer_list<int64_t> integers, std::span<double> values,
                std::span<ClampedRead> clamped = {});

  /// For a function of a Float to a Float, at the arguments `values`. `gradients` holds the
  /// gradient of each result, and receives that of each argument. Those of the tables that `tables`
  /// names are added to it, and threads may share it.
  void pull_back(std::initializer_list<int64_t> integers, std::span<const double> values,
                 std::span<double> gradients, TableGradients &tables);

  /// The float table of that name, or null if the function reads none.
  const Tensor *float_table(std::string_view name) const;

private:
  /// One step at a time runs over this many elements, which makes dispatch cheap.
  static constexpr int lanes = 256;

  struct Step {
    const trace::Node *node = nullptr;
    std::array<int, max_rank> operands{}; ///< Earlier steps.
    int integer_argument = -1;
    bool varies = false; ///< Along the row.
    bool rounds = false; ///< To f32.
    Tensor table;
    std::vector<int64_t> integers; ///< Only one of these two is used, by the node's type.
    std::vector<double> reals;
    std::vector<double> gradients; ///< Of `reals`.
    /// The lists that were searched, each sorted, by the offset of its last entry and its length.
    std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> lists;
  };

  /// Runs every step on the elements from `first`, and returns how many that was.
  int run_steps(std::initializer_list<int64_t> integers, std::span<const double> values,
                size_t first);
  void run(Step &step, int count);
  void run_lookup(Step &step, int count);
  void run_contains(Step &step, int count);
  /// The offset of the element that a lookup reads, if its table had these strides.
  int64_t lookup_offset(const Step &step, int lane, const Dims &strides) const;
  /// Runs the ops that integers and floats share.
  template <class T>
  void run_comparison_or_select(Step &step, int count);
  void run_integer_op(Step &step, int count);
  void run_real_op(Step &step, int count);
  /// Applies `op` to the step's operands, whose types are `In`, at each lane.
  template <class... In, class Op>
  void each_lane(Step &step, int count, Op op);

  void pull_back_op(const Step &step, int count);
  void pull_back_lookup(const Step &step, int count, TableGradients &tables) const;

  ClampedRead find_clamped_read(int lane) const;

  std::vector<Step> steps_;
};

} // namespace kiln::reference
