#pragma once

// Computes the sizes of plans and of recipes.

#include "support/manifest.h"

#include <kiln/error.h>

#include <algorithm>

namespace kiln::runtime {

using compiler::HostExpression;

/// Throws ErrorKind::argument if the result does not fit.
inline int64_t combine(HostExpression::Op op, int64_t a, int64_t b) {
  using Op = HostExpression::Op;
  int64_t result = 0;
  bool overflows = false;
  if (op == Op::add)
    overflows = __builtin_add_overflow(a, b, &result);
  else if (op == Op::subtract)
    overflows = __builtin_sub_overflow(a, b, &result);
  else if (op == Op::multiply)
    overflows = __builtin_mul_overflow(a, b, &result);
  else if (op == Op::min || op == Op::max)
    result = op == Op::min ? std::min(a, b) : std::max(a, b);
  else if (b == -1)
    overflows = __builtin_sub_overflow(0, a, &result);
  else if (b != 0)
    result = a / b - (a % b != 0 && (a < 0) != (b < 0));
  if (overflows)
    throw Error(ErrorKind::argument,
                "the plan or workspace for these shapes needs over 2^63 bytes; split the call");
  return result;
}

/// `read` gives the value of each `scalar` and `extent` step.
template <class Read>
int64_t evaluate(const HostExpression &expression, const Read &read) {
  using Op = HostExpression::Op;
  using Step = HostExpression::Step;
  const Step *next = expression.steps.data() + expression.steps.size();
  // This takes one whole operand from the end. Only an operation costs a recursive call.
  const auto take = [&](const auto &operation) -> int64_t {
    const Step &step = *--next;
    return step.op == Op::constant                          ? step.value
           : step.op == Op::scalar || step.op == Op::extent ? read(step)
                                                            : operation(operation, step.op);
  };
  const auto operation = [&](const auto &self, Op op) -> int64_t {
    const int64_t right = take(self);
    return combine(op, take(self), right);
  };
  return expression.steps.empty() ? 0 : take(operation);
}

} // namespace kiln::runtime
