#include <kiln/faults.h>

#include "dsl/fail.h"
#include "dsl/scope.h"

namespace kiln {

using trace::Op;
using trace::Type;

namespace {

/// A mask or score function is also saved, and evaluated on the host, where these mean nothing.
Int make_for_kernel(trace::Node node) {
  const trace::Scope *scope = trace::Scope::current();
  if (!scope || !scope->is_in_kernel())
    trace::fail_at(node.where, "this operation belongs in the body of a Kernel");
  node.type = Type::scalar(DType::i64);
  return Int(trace::make(std::move(node)));
}

} // namespace

Int checked(const Int &value, const Bool &is_wrong, const Int &code,
            std::initializer_list<Int> details, Where where) {
  if (details.size() > Fault::most_details)
    trace::fail_at(where, "a fault has at most ", Fault::most_details, " details, not ",
                   details.size());
  trace::Node node{
      .op = Op::checked, .operands = {value.node(), is_wrong.node(), code.node()}, .where = where};
  for (const Int &detail : details)
    node.operands.push_back(detail.node());
  return make_for_kernel(std::move(node));
}

Int find_first(const Int &count, const std::function<Bool(Int)> &holds, Where where) {
  using enum detail::ScalarType;
  const auto body = [&](std::span<const Value> number) { return holds(Int(number[0].node())); };
  return make_for_kernel(
      {.op = Op::find_first,
       .operands = {clamp(count, 0, INT32_MAX).node()},
       .region = detail::trace_function("predicate", boolean, std::array{integer}, body, where),
       .where = where});
}

} // namespace kiln
