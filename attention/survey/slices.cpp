#include "attention/survey/slices.h"

#include "dsl/scope.h"

#include <utility>

namespace kiln::attention {
namespace {

using PairAt = std::function<std::pair<Int, Int>(const Int &, const Int &)>;

/// The function of two integers that asks the mask about the pair `at` them.
std::shared_ptr<const trace::Region> trace_at(const Mask &mask, const PictureFrame &frame,
                                              const PairAt &at) {
  trace::Scope scope(trace::Scope::Kind::kernel, "survey");
  const Int first(scope.add_argument(trace::Type::scalar(DType::i64), {}));
  const Int second(scope.add_argument(trace::Type::scalar(DType::i64), {}));
  const auto [q, k] = at(first, second);
  const Int q_pos = frame.k_len == frame.q_len ? q : q + (frame.k_len - frame.q_len);
  return scope.close({mask({frame.b, frame.h, q, k, q_pos, frame.q_len, frame.k_len}).node()}, {});
}

} // namespace

std::unordered_map<const trace::Node *, unsigned>
find_axes(const trace::Region &function, std::initializer_list<unsigned> of_arguments) {
  std::unordered_map<const trace::Node *, unsigned> axes;
  for (size_t index = 0; const unsigned of_argument : of_arguments)
    axes[function.arguments[index++].get()] = of_argument;
  for (const trace::Node *node : trace::operands_first(function)) {
    unsigned &own = axes[node];
    for (const trace::NodePtr &operand : node->operands)
      own |= axes.at(operand.get());
  }
  return axes;
}

std::shared_ptr<const trace::Region> trace_slice(const Mask &mask, const PictureFrame &frame) {
  return trace_at(mask, frame, [](const Int &q, const Int &k) { return std::pair(q, k); });
}

PairList::PairList(const Mask &mask, const PictureFrame &frame, const Bindings &bindings) {
  const Table<int32_t, 1> queries("listed_queries"), keys("listed_keys");
  function_ = trace_at(mask, frame,
                       [&](const Int &i, const Int &) { return std::pair(queries(i), keys(i)); });
  cost_ = std::ssize(trace::operands_first(*function_));
  const std::array<Binding, 2> lists{queries = Tensor(queries_.data(), {capacity}),
                                     keys = Tensor(keys_.data(), {capacity})};
  evaluator_.emplace(*function_, 0, Bindings(lists, bindings));
}

std::span<const double> PairList::evaluate() {
  const std::span<double> visible(visible_.data(), std::exchange(count_, 0));
  evaluator_->evaluate({0, 0}, visible);
  return visible;
}

} // namespace kiln::attention
