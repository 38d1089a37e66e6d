#include "dsl/text.h"

#include "support/message.h"

#include <array>
#include <charconv>
#include <cmath>

namespace kiln::trace {
namespace {

/// Operations print as their numbers: the text is for hashing, and the compiler's own build is
/// hashed with it.
class Printer {
public:
  explicit Printer(const Kernel &kernel) : kernel_(kernel), order_(kernel) {}

  std::string print() {
    text_ = "kernel " + kernel_.name + '\n';
    for (const Parameter &parameter : kernel_.parameters)
      print(parameter);
    print(*kernel_.body);
    return std::move(text_);
  }

private:
  void print(const Parameter &parameter) {
    text_ += concat(parameter.is_table ? "table " : "parameter ", parameter.name, ' ',
                    name_of(parameter.dtype));
    if (parameter.kind == Parameter::Kind::tensor)
      text_ += extents_of(parameter);
    if (parameter.is_settled)
      text_ += " settled";
    if (parameter.constant)
      text_ += " = " + to_string(*parameter.constant);
    text_ += '\n';
  }

  void print(const Region &region) {
    text_ += "{\n";
    for (const NodePtr &argument : region.arguments)
      print(*argument);
    for (const Node *node : order_.of(region))
      print(*node);
    text_ += "yield";
    print(region.results);
    text_ += "\n}\n";
  }

  void print(const Node &node) {
    const size_t number = numbers_.size();
    numbers_[&node] = number;
    text_ += '%' + std::to_string(number) + " = op" + std::to_string(static_cast<int>(node.op));
    if (node.op == Op::scalar)
      text_ += '.' + std::to_string(static_cast<int>(node.scalar_op));
    print(node.operands);
    text_ += " {" + (node.parameter ? node.parameter->name : to_string(node.value)) + "} " +
             to_string(node.type) + '\n';
    if (node.region)
      print(*node.region);
  }

  void print(const std::vector<NodePtr> &uses) {
    for (const NodePtr &use : uses)
      text_ += " %" + std::to_string(numbers_.at(use.get()));
  }

  const Kernel &kernel_;
  EmissionOrder order_;
  std::unordered_map<const Node *, size_t> numbers_;
  std::string text_;
};

} // namespace

std::string canonical_text(const Kernel &kernel) { return Printer(kernel).print(); }

std::string to_string(const Number &number) {
  if (const int64_t *integer = std::get_if<int64_t>(&number))
    return std::to_string(*integer);
  std::array<char, 32> digits{};
  const double real = std::get<double>(number);
  if (std::isnan(real) || static_cast<float>(real) == real) {
    std::to_chars(digits.data(), &digits.back(), static_cast<float>(real));
    return digits.data();
  }
  // The same digits may stand for an f32 of another value.
  std::to_chars(digits.data(), &digits.back(), real);
  return concat(digits.data(), " in f64");
}

std::string to_string(const Type &type) {
  std::string dtype(name_of(type.dtype));
  switch (type.kind) {
  case Type::Kind::none:
    break;
  case Type::Kind::scalar:
    return dtype;
  case Type::Kind::tensor:
    return "tensor of " + dtype;
  case Type::Kind::tile:
    return concat(type.rows, 'x', type.columns, ' ', dtype);
  case Type::Kind::softmax:
    return concat("softmax of ", type.rows, " rows");
  case Type::Kind::tiles:
    return concat("tiles of ", type.columns, " columns");
  }
  return "nothing";
}

std::string extents_of(const Parameter &parameter) {
  std::string text;
  for (const std::optional<int64_t> &extent : parameter.extents)
    text += (text.empty() ? "" : ", ") + (extent ? std::to_string(*extent) : "?");
  return '[' + text + ']';
}

} // namespace kiln::trace
