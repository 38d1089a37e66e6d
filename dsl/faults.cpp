#include <kiln/faults.h>

#include "dsl/fail.h"
#include "dsl/scope.h"

namespace kiln {

using trace::Op;
using trace::Type;

Int checked(const Int &value, const Bool &is_wrong, const Int &code,
            std::initializer_list<Int> details, Where where) {
  if (details.size() > Fault::most_details)
    trace::fail_at(where, "a fault has at most ", Fault::most_details, " details, not ",
                   details.size());
  trace::Node node{.op = Op::checked,
                   .type = Type::scalar(DType::i64),
                   .operands = {value.node(), is_wrong.node(), code.node()},
                   .where = where};
  for (const Int &detail : details)
    node.operands.push_back(detail.node());
  return Int(trace::make_under_kernel(std::move(node)));
}

Int find_first(const Int &count, const std::function<Bool(Int)> &holds, Where where) {
  using enum detail::ScalarType;
  const auto body = [&](std::span<const Value> number) { return holds(Int(number[0].node())); };
  return Int(trace::make_under_kernel(
      {.op = Op::find_first,
       .type = Type::scalar(DType::i64),
       .operands = {clamp(count, 0, INT32_MAX).node()},
       .region = detail::trace_function("predicate", boolean, std::array{integer}, body, where),
       .where = where}));
}

} // namespace kiln
