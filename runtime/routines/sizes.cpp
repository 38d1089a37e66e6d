#include "runtime/routines/sizes.h"

#include "dsl/fail.h"
#include "runtime/export/spellings.h"

namespace kiln::runtime {
namespace {

Size differ(const Size &a, const Size &b) { return (a > b) + (b > a); }

std::optional<Size> apply_on_host(const trace::Node &node, const Sizes &x) {
  using Op = detail::ScalarOp;
  const bool is_boolean = node.type.dtype == DType::boolean;
  switch (node.scalar_op) {
  case Op::add:
    return x[0] + x[1];
  case Op::subtract:
    return x[0] - x[1];
  case Op::multiply:
    return x[0] * x[1];
  case Op::divide:
    return x[0] / x[1];
  case Op::modulo:
    return (x[0] - x[0] / x[1] * x[1]) * differ(x[1], 0);
  case Op::negate:
    return 0 - x[0];
  case Op::abs:
    return max(x[0], 0 - x[0]);
  case Op::min:
    return min(x[0], x[1]);
  case Op::max:
    return max(x[0], x[1]);
  case Op::select:
    return x[0] * x[1] + (1 - x[0]) * x[2];
  case Op::equal:
    return 1 - differ(x[0], x[1]);
  case Op::not_equal:
    return differ(x[0], x[1]);
  case Op::less:
    return x[1] > x[0];
  case Op::less_equal:
    return 1 - (x[0] > x[1]);
  case Op::bit_and:
    return is_boolean ? std::optional(x[0] * x[1]) : std::nullopt;
  case Op::bit_or:
    return is_boolean ? std::optional(x[0] + x[1] > 0) : std::nullopt;
  case Op::bit_xor:
    return is_boolean ? std::optional(differ(x[0], x[1])) : std::nullopt;
  default:
    return std::nullopt;
  }
}

[[noreturn]] void refuse_size(const trace::Node &node) {
  trace::fail_at(node.where,
                 "the host computes a routine's sizes, from integer scalars and extents, by ",
                 "+ - * / %, min, max, abs, comparisons and select; this is none of those");
}

} // namespace

Size to_size(const trace::Node &node, const ReadSize &read) {
  constexpr size_t most_steps = 4096; // As many as a file may have.
  if (trace::is_real(node))
    refuse_size(node);
  if (node.op == trace::Op::constant)
    return node.integer();
  if (node.op == trace::Op::parameter)
    return read(node, 0, node.where);
  if (node.op == trace::Op::extent)
    return read(*node.operands[0], static_cast<int>(node.integer()), node.where);
  if (node.op != trace::Op::scalar)
    refuse_size(node);

  Sizes operands;
  for (const trace::NodePtr &operand : node.operands)
    operands.push_back(to_size(*operand, read));
  const std::optional<Size> size = apply_on_host(node, operands);
  if (!size)
    refuse_size(node);
  if (size->expression().steps.size() > most_steps)
    trace::fail_at(node.where, "this size takes more than ", most_steps,
                   " steps to compute; pass it as a Scalar");
  return *size;
}

std::string to_postfix(const HostExpression &size, const Interface &interface) {
  using Op = HostExpression::Op;
  std::string text;
  for (const auto &[op, value, dim] : size.steps) {
    text += text.empty() ? "" : " ";
    if (op == Op::constant)
      text += std::to_string(value);
    else if (op == Op::scalar)
      text += '@' + interface.parameters[value].declared.name;
    else if (op == Op::extent)
      text += concat('@', interface.parameters[value].declared.name, '.', dim);
    else
      text += spelling_of(op);
  }
  return text;
}

} // namespace kiln::runtime
