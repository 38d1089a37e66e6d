#include "attention/reference/evaluator.h"

#include "attention/bounds/nodes.h"
#include "attention/reference/elements.h"
#include "dsl/fail.h"
#include "dsl/precision.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

namespace kiln::reference {

using detail::ScalarOp;
using trace::Node;
using trace::Op;

namespace {

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0)
    return 0;
  if (b == -1)
    return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floor_modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return 0;
  const int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <class T, class Step>
auto &lanes_of(Step &step) {
  if constexpr (std::is_floating_point_v<T>)
    return step.reals;
  else
    return step.integers;
}

} // namespace

Evaluator::Evaluator(const trace::Region &function, int column, const Bindings &bindings) {
  std::unordered_map<const Node *, int> integer_arguments;
  for (const trace::NodePtr &argument : function.arguments)
    if (!is_real(*argument))
      integer_arguments.emplace(argument.get(), integer_arguments.size());

  trace::Precisions precisions = trace::find_precisions(function);
  // A float that reaches a decision has a second step, which rounds as the kernel does.
  std::unordered_map<const Node *, int> step_of, rounded_step_of;
  for (const Node *node : trace::operands_first(function)) {
    if (node->scope != 0 && node->scope != function.scope)
      trace::fail_at(node->where, "this value belongs to another traced body, so the function "
                                  "that uses it cannot be evaluated on its own");
    Step step{.node = node};
    for (size_t i = 0; i < node->operands.size(); ++i) {
      step.operands[i] = (decides(*node) ? rounded_step_of : step_of).at(node->operands[i].get());
      step.varies |= steps_[step.operands[i]].varies;
    }
    is_real(*node) ? step.reals.resize(lanes) : step.integers.resize(lanes);
    const auto fill = [&](auto value) { lanes_of<decltype(value)>(step).assign(lanes, value); };

    if (node->op == Op::constant) {
      std::visit(fill, node->value);
    } else if (node->type.kind == trace::Type::Kind::tensor) {
      step.table = trace::bound_tensor(*node->parameter, bindings);
      require_host_memory(step.table, node->parameter->name);
    } else if (node->op == Op::parameter) {
      std::visit(fill, trace::bound_scalar(*node->parameter, bindings));
    } else if (node->op == Op::argument) {
      step.integer_argument = is_real(*node) ? -1 : integer_arguments.at(node);
      step.varies = is_real(*node) || step.integer_argument == column;
    }
    rounded_step_of[node] = static_cast<int>(steps_.size());
    if (precisions[node] == trace::Precision::exact) {
      Step &rounded = steps_.emplace_back(step);
      rounded.rounds = node->type.dtype == DType::f32;
      for (size_t i = 0; i < node->operands.size(); ++i)
        rounded.operands[i] = rounded_step_of.at(node->operands[i].get());
    }
    step_of[node] = static_cast<int>(steps_.size());
    steps_.push_back(std::move(step));
  }
}

void Evaluator::evaluate(std::initializer_list<int64_t> integers, std::span<double> values,
                         std::span<ClampedRead> clamped) {
  for (size_t first = 0; first < values.size(); first += lanes) {
    const int count = run_steps(integers, values, first);
    const Step &result = steps_.back();
    if (is_real(*result.node))
      std::copy_n(result.reals.begin(), count, &values[first]);
    else
      std::copy_n(result.integers.begin(), count, &values[first]);
    for (int lane = 0; !clamped.empty() && lane < count; ++lane)
      clamped[first + lane] = find_clamped_read(lane);
  }
}

int Evaluator::run_steps(std::initializer_list<int64_t> integers, std::span<const double> values,
                         size_t first) {
  const int count = static_cast<int>(std::min<size_t>(lanes, values.size() - first));
  for (Step &step : steps_) {
    const Node &node = *step.node;
    if (node.op == Op::constant || node.op == Op::parameter || (!step.varies && first != 0))
      continue;
    if (node.op != Op::argument)
      run(step, step.varies ? count : 1);
    else if (is_real(node))
      std::copy_n(&values[first], count, step.reals.begin());
    else
      std::iota(step.integers.begin(), step.integers.begin() + count,
                integers.begin()[step.integer_argument] + static_cast<int64_t>(first));

    if (!step.varies && is_real(node))
      std::fill_n(step.reals.begin(), count, double{step.reals[0]});
    else if (!step.varies)
      std::fill_n(step.integers.begin(), count, int64_t{step.integers[0]});
  }
  return count;
}

ClampedRead Evaluator::find_clamped_read(int lane) const {
  std::vector<ClampedRead> causes;
  causes.reserve(steps_.size());
  for (const Step &step : steps_) {
    const Node &node = *step.node;
    const auto value = [&](int operand) { return steps_[step.operands[operand]].integers[lane]; };
    const auto cause = [&](int operand) { return causes[step.operands[operand]]; };
    const auto is = [&](ScalarOp op) { return node.op == Op::scalar && node.scalar_op == op; };
    // One sound operand that settles an `&&` or an `||` excuses the other.
    const auto settles = [&](int operand) {
      return node.type.dtype == DType::boolean && (is(ScalarOp::bit_and) || is(ScalarOp::bit_or)) &&
             !cause(operand).node && (value(operand) != 0) == is(ScalarOp::bit_or);
    };

    ClampedRead found;
    if (is(ScalarOp::select))
      found = cause(0).node ? cause(0) : cause(value(0) != 0 ? 1 : 2);
    else if (!settles(0) && !settles(1))
      for (int i = 0; i < std::ssize(node.operands) && !found.node; ++i)
        found = cause(i);

    for (int dim = 0; node.op == Op::lookup && dim + 1 < std::ssize(node.operands); ++dim) {
      const int64_t index = value(1 + dim);
      const int64_t extent = steps_[step.operands[0]].table.shape()[dim];
      if (!found.node && extent != 1 && (index < 0 || index >= extent))
        found = {&node, dim, index, extent};
    }
    if (!found.node && attention::divides_integers(node) && value(1) == 0)
      found = {&node};
    causes.push_back(found);
  }
  return causes.back();
}

void Evaluator::run(Step &step, int count) {
  if (step.node->op == Op::lookup)
    run_lookup(step, count);
  else if (step.node->op == Op::contains)
    run_contains(step, count);
  else if (is_real(*step.node->operands.back()))
    run_real_op(step, count);
  else
    run_integer_op(step, count);
  for (int lane = 0; step.rounds && lane < count; ++lane)
    step.reals[lane] = rounded(step.reals[lane], DType::f32);
}

void Evaluator::run_lookup(Step &step, int count) {
  const Tensor &table = steps_[step.operands[0]].table;
  if (table.elements() == 0)
    return; // It reads as zeros, which the step holds from the start.
  for (int lane = 0; lane < count; ++lane) {
    const int64_t offset = lookup_offset(step, lane, table.strides());
    if (is_real(*step.node))
      step.reals[lane] = element<double>(table, offset);
    else
      step.integers[lane] = element<int64_t>(table, offset);
  }
}

void Evaluator::run_contains(Step &step, int count) {
  const Step &last = steps_[step.operands[0]];
  const Tensor &table = steps_[last.operands[0]].table;
  const int dim = table.rank() - 1;
  for (int lane = 0; lane < count; ++lane) {
    const int64_t value = steps_[step.operands[1]].integers[lane];
    if (table.elements() == 0) {
      step.integers[lane] = value == 0;
      continue;
    }
    const int64_t end = lookup_offset(last, lane, table.strides());
    const int64_t length = std::clamp<int64_t>(steps_[last.operands[1 + dim]].integers[lane], 0,
                                               table.shape()[dim] - 1) +
                           1;
    const auto [entry, is_new] = step.lists.try_emplace({end, length});
    std::vector<int64_t> &list = entry->second;
    if (is_new) {
      for (int64_t back = 0; back < length; ++back)
        list.push_back(element<int64_t>(table, end - back * table.strides()[dim]));
      std::ranges::sort(list);
    }
    step.integers[lane] = std::ranges::binary_search(list, value);
  }
}

int64_t Evaluator::lookup_offset(const Step &step, int lane, const Dims &strides) const {
  const Dims &shape = steps_[step.operands[0]].table.shape();
  int64_t offset = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int64_t index = steps_[step.operands[1 + dim]].integers[lane];
    offset += std::clamp<int64_t>(index, 0, shape[dim] - 1) * strides[dim];
  }
  return offset;
}

template <class... In, class Op>
void Evaluator::each_lane(Step &step, int count, Op op) {
  auto *out = lanes_of<std::invoke_result_t<Op, In...>>(step).data();
  const auto over = [&](const auto *...in) {
    for (int lane = 0; lane < count; ++lane)
      out[lane] = op(static_cast<In>(in[lane])...);
  };
  [&]<size_t... I>(std::index_sequence<I...>) {
    over(lanes_of<In>(steps_[step.operands[I]]).data()...);
  }(std::index_sequence_for<In...>());
}

template <class T>
void Evaluator::run_comparison_or_select(Step &step, int count) {
  const ScalarOp op = step.node->scalar_op;
  if (op == ScalarOp::equal)
    each_lane<T, T>(step, count, std::equal_to());
  else if (op == ScalarOp::not_equal)
    each_lane<T, T>(step, count, std::not_equal_to());
  else if (op == ScalarOp::less)
    each_lane<T, T>(step, count, std::less());
  else if (op == ScalarOp::less_equal)
    each_lane<T, T>(step, count, std::less_equal());
  else
    each_lane<bool, T, T>(step, count, [](bool condition, T a, T b) { return condition ? a : b; });
}

void Evaluator::run_integer_op(Step &step, int count) {
  const auto wrapping = [&](auto op) { each_lane<uint64_t, uint64_t>(step, count, op); };
  const auto binary = [&](auto op) { each_lane<int64_t, int64_t>(step, count, op); };
  switch (step.node->scalar_op) {
  case ScalarOp::add:
    return wrapping(std::plus());
  case ScalarOp::subtract:
    return wrapping(std::minus());
  case ScalarOp::multiply:
    return wrapping(std::multiplies());
  case ScalarOp::divide:
    return binary(floor_divide);
  case ScalarOp::modulo:
    return binary(floor_modulo);
  case ScalarOp::negate:
    return each_lane<uint64_t>(step, count, std::negate());
  case ScalarOp::abs:
    return each_lane<uint64_t>(step, count, [](uint64_t x) { return x >> 63 ? 0 - x : x; });
  case ScalarOp::min:
    return binary([](int64_t a, int64_t b) { return std::min(a, b); });
  case ScalarOp::max:
    return binary([](int64_t a, int64_t b) { return std::max(a, b); });
  case ScalarOp::bit_and:
    return binary(std::bit_and());
  case ScalarOp::bit_or:
    return binary(std::bit_or());
  case ScalarOp::bit_xor:
    return binary(std::bit_xor());
  case ScalarOp::shift_left:
    return wrapping([](uint64_t x, uint64_t n) { return x << n; });
  case ScalarOp::shift_right:
    return binary([](int64_t x, int64_t n) { return x >> n; });
  case ScalarOp::to_float:
    if (step.rounds) // Going through f64 would round twice.
      return each_lane<int64_t>(step, count, [](int64_t x) { return static_cast<float>(x); });
    [[fallthrough]];
  case ScalarOp::to_double:
    return each_lane<int64_t>(step, count, [](int64_t x) { return static_cast<double>(x); });
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
  case ScalarOp::select:
    return run_comparison_or_select<int64_t>(step, count);
#define KILN_FUNCTION(enumerator, value, name, ...) case ScalarOp::name:
#include <kiln/operations.def>
  case ScalarOp::to_int:
    trace::fail_at(step.node->where, "this operation is not defined on integers");
  }
}

void Evaluator::run_real_op(Step &step, int count) {
  const auto unary = [&](double (*op)(double)) { each_lane<double>(step, count, op); };
  const auto binary = [&](auto op) { each_lane<double, double>(step, count, op); };
  switch (step.node->scalar_op) {
  case ScalarOp::add:
    return binary(std::plus());
  case ScalarOp::subtract:
    return binary(std::minus());
  case ScalarOp::multiply:
    return binary(std::multiplies());
  case ScalarOp::divide:
    return binary(std::divides());
  case ScalarOp::negate:
    return each_lane<double>(step, count, std::negate());
  case ScalarOp::abs:
    return unary(std::fabs);
  case ScalarOp::min:
    return binary([](double a, double b) { return std::fmin(a, b); });
  case ScalarOp::max:
    return binary([](double a, double b) { return std::fmax(a, b); });
  case ScalarOp::minimum:
  case ScalarOp::clamp_max:
    return binary([](double a, double b) { return std::isnan(a) || a < b ? a : b; });
  case ScalarOp::maximum:
  case ScalarOp::clamp_min:
    return binary([](double a, double b) { return std::isnan(a) || a > b ? a : b; });
  case ScalarOp::floor:
    return unary(std::floor);
  case ScalarOp::rint:
    return unary(std::rint);
  case ScalarOp::fmod:
    return binary([](double a, double b) { return std::fmod(a, b); });
  case ScalarOp::to_float:
  case ScalarOp::to_double:
    return unary([](double x) { return x; });
  case ScalarOp::round_to_f16:
    return unary([](double x) { return rounded(rounded(x, DType::f32), DType::f16); });
  case ScalarOp::round_to_bf16:
    return unary([](double x) { return rounded(rounded(x, DType::f32), DType::bf16); });
  case ScalarOp::to_int:
    return each_lane<double>(step, count, [](double x) { return static_cast<int64_t>(x); });
  case ScalarOp::exp:
    return unary(std::exp);
  case ScalarOp::exp2:
    return unary(std::exp2);
  case ScalarOp::log:
    return unary(std::log);
  case ScalarOp::expm1:
    return unary(std::expm1);
  case ScalarOp::log2:
    return unary(std::log2);
  case ScalarOp::log10:
    return unary(std::log10);
  case ScalarOp::log1p:
    return unary(std::log1p);
  case ScalarOp::atan2:
    return binary([](double a, double b) { return std::atan2(a, b); });
  case ScalarOp::pow:
    return binary([](double a, double b) { return std::pow(a, b); });
  case ScalarOp::sqrt:
    return unary(std::sqrt);
  case ScalarOp::tanh:
    return unary(std::tanh);
  case ScalarOp::erf:
    return unary(std::erf);
  case ScalarOp::sin:
    return unary(std::sin);
  case ScalarOp::cos:
    return unary(std::cos);
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
  case ScalarOp::select:
    return run_comparison_or_select<double>(step, count);
  case ScalarOp::modulo:
  case ScalarOp::bit_and:
  case ScalarOp::bit_or:
  case ScalarOp::bit_xor:
  case ScalarOp::shift_left:
  case ScalarOp::shift_right:
    trace::fail_at(step.node->where, "this operation is not defined on floats");
  }
}

} // namespace kiln::reference
