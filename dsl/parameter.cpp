#include <kiln/parameter.h>

#include "dsl/scope.h"

namespace kiln {

using trace::Node;
using trace::Op;
using trace::Parameter;
using trace::Type;

Value detail::declare_scalar(std::string_view name, DType dtype, Where where) {
  return Value(
      trace::make_parameter({.name = std::string(name), .dtype = dtype, .location = where}));
}

Value detail::declare_table(std::string_view name, DType dtype, int rank, Where where) {
  return declare_table(name, dtype, rank, Written::any_time, where);
}

Value detail::declare_table(std::string_view name, DType dtype, int rank, Written written,
                            Where where) {
  return Value(trace::make_parameter({.name = std::string(name),
                                      .kind = Parameter::Kind::tensor,
                                      .dtype = dtype,
                                      .extents = std::vector<std::optional<int64_t>>(rank),
                                      .is_table = true,
                                      .is_settled = written == Written::before_previous_kernel,
                                      .location = where}));
}

Value detail::lookup(const Value &table, std::initializer_list<IntOperand> indices) {
  Node node{.op = Op::lookup,
            .type = Type::scalar(trace::widened(table.node()->type.dtype)),
            .operands = {table.node()},
            .where = indices.begin()->where};
  for (const Int &index : indices)
    node.operands.push_back(index.node());
  return Value(trace::make(std::move(node)));
}

std::string_view detail::parameter_name(const Value &parameter) {
  return parameter.node()->parameter->name;
}

} // namespace kiln
