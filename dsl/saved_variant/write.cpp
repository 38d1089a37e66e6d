// From a traced variant to text.

#include "dsl/fail.h"
#include "dsl/saved_variant/operations.h"
#include "dsl/text.h"
#include "support/files.h"

#include <algorithm>
#include <charconv>

namespace kiln {
namespace {

using trace::Node;
using trace::Op;
using trace::Region;

std::vector<const Node *> nodes_of(const Variant &variant) {
  Region both;
  for (const Region *function : {variant.mask.traced().region(), variant.score.traced().region()})
    if (function)
      both.results.push_back(function->results.front());
  return trace::operands_first(both);
}

/// The oldest version that can hold the variant.
int version_for(const Variant &variant) {
  const bool is_new = std::ranges::any_of(nodes_of(variant), [](const Node *node) {
    return node->type.dtype == DType::f64 || node->op == Op::contains ||
           node->scalar_op >= detail::ScalarOp::minimum;
  });
  return is_new ? 2 : 1;
}

class Writer {
public:
  std::string write(const Variant &variant) {
    text_ = concat(trace::variant_tag, ' ', version_for(variant), '\n');
    for (const auto &[name, dtype, rank] : parameters_of(variant))
      text_ += rank == 0 ? concat("scalar @", name, ' ', name_of(dtype), '\n')
                         : concat("table @", name, ' ', name_of(dtype), ' ', rank, '\n');
    // What was computed outside both functions stays outside, so that the kernel is the same.
    for (const Node *node : nodes_of(variant))
      if (node->scope == 0 && !node->operands.empty())
        write(*node, "");
    write("mask", variant.mask.traced().region());
    write("score", variant.score.traced().region());
    return text_ + "end\n";
  }

private:
  void write(std::string_view section, const Region *function) {
    if (!function)
      return;
    text_ += concat(section, '\n');
    const size_t count = function->arguments.size();
    const size_t first = count == trace::field_names.size() ? KILN_FIELD_SCORE : 0;
    for (size_t i = 0; i < count; ++i)
      names_[function->arguments[i].get()] = trace::field_names[(first + i) % count];
    for (const Node *node : trace::operands_first(*function)) {
      if (node->scope != 0 && node->scope != function->scope)
        trace::fail_at(node->where, "a variant that uses a value of the kernel around it cannot be "
                                    "saved; use a Scalar");
      write(*node, "  ");
    }
    text_ += "  return " + names_.at(function->results.front().get()) + '\n';
  }

  void write(const Node &node, const std::string &indent) {
    if (names_.contains(&node))
      return;
    if (node.op == Op::parameter) {
      names_[&node] = '@' + node.parameter->name;
      return;
    }
    std::string line = operation_of(node);
    for (const trace::NodePtr &operand : node.operands) {
      write(*operand, indent);
      line += ' ' + names_.at(operand.get());
    }
    text_ += indent + (names_[&node] = concat('%', count_++)) + " = " + line + '\n';
  }

  static std::string operation_of(const Node &node) {
    if (node.op == Op::scalar)
      return trace::name_of(node.scalar_op);
    if (node.op == Op::lookup)
      return "read";
    if (node.op == Op::contains)
      return "contains";
    if (node.op != Op::constant)
      trace::fail_at(node.where, "only scalar operations, Scalars and Tables can be saved");
    if (node.type.dtype == DType::boolean)
      return node.integer() ? "bool true" : "bool false";
    if (node.type.dtype == DType::f64) {
      std::array<char, 32> digits{};
      std::to_chars(digits.data(), &digits.back(), std::get<double>(node.value));
      return concat("double ", digits.data());
    }
    return (node.type.dtype == DType::i64 ? "int " : "float ") + trace::to_string(node.value);
  }

  std::string text_;
  std::unordered_map<const Node *, std::string> names_;
  int count_ = 0;
};

} // namespace

std::vector<VariantParameter> parameters_of(const Variant &variant) {
  std::vector<VariantParameter> parameters;
  for (const Node *node : nodes_of(variant)) {
    const trace::Parameter *parameter = node->parameter.get();
    if (!parameter)
      continue;
    if (std::ranges::count(parameters, parameter->name, &VariantParameter::name) > 0)
      trace::fail_at(node->where, "the parameter '", parameter->name,
                     "' has the name of another; rename one, or use one object for both");
    parameters.push_back({parameter->name, parameter->dtype, parameter->rank()});
  }
  return parameters;
}

std::string to_text(const Variant &variant) { return Writer().write(variant); }

void save_variant(const Variant &variant, const std::string &path) {
  write_file(path, to_text(variant));
}

} // namespace kiln
