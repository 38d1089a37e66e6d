// Each derivative is traced by applying the score function to fresh arguments, and differentiating
// what that recorded.

#include <kiln/derivative.h>

#include "dsl/adjoints.h"
#include "dsl/fail.h"
#include "dsl/scope.h"

namespace kiln {

using trace::Node;

namespace {

/// A derivative is a few times larger than its function, so it gets a kernel's limits on size.
class Headroom {
public:
  Headroom() {
    if (!trace::Scope::current())
      scope_.emplace(trace::Scope::Kind::kernel, "derivative");
  }

private:
  std::optional<trace::Scope> scope_;
};

Float result_of(const Score &score) { return Float(score.traced().region()->results.front()); }

Score empty_if_one(const Score &score) {
  return trace::is_constant(result_of(score), 1) ? Score() : score;
}

/// The reads of `table` behind `result`, in an order that is the same in every application of one
/// function.
std::vector<const Node *> reads_of(std::string_view table, const Float &result) {
  std::vector<const Node *> reads = trace::nodes_of(result);
  std::erase_if(reads, [&](const Node *node) {
    return node->op != trace::Op::lookup || node->operands.front()->parameter->name != table;
  });
  return reads;
}

void expect_float_table(std::string_view table, const std::vector<const Node *> &reads) {
  if (reads.empty())
    fail_argument("the score function reads no table named '", table,
                  "', so there is no such gradient; a mask's tables and Scalars have none");
  for (const Node *read : reads)
    if (const Node &declared = *read->operands.front(); !is_real(*read))
      fail_argument(trace::to_string(declared.where), ": table '", table, "' holds ",
                    name_of(declared.type.dtype), ", and only a table of floats has a gradient");
}

/// The derivative by read number `which`. Nothing if no gradient flows through that read.
std::optional<TableDerivative> derivative_of_read(const Score &score, std::string_view table,
                                                  size_t which) {
  bool flows = false;
  TableDerivative found;
  found.partial = empty_if_one([&](const Float &s, const Position &p) {
    const Float result = score(s, p);
    const std::optional<Float> slope =
        trace::differentiate(result, *reads_of(table, result)[which]);
    flows = slope.has_value();
    return slope.value_or(0);
  });
  if (!flows)
    return std::nullopt;

  const size_t operands = reads_of(table, result_of(score))[which]->operands.size();
  for (size_t operand = 1; operand < operands; ++operand)
    found.indices.emplace_back([&](const Float &s, const auto &...fields) {
      const Float result = score(s, Position{fields...});
      return Int(reads_of(table, result)[which]->operands[operand]);
    });
  return found;
}

} // namespace

Score derivative(const Score &score) {
  const Headroom headroom;
  return empty_if_one([&](const Float &s, const Position &p) {
    return trace::differentiate(score(s, p), *s.node()).value_or(0);
  });
}

std::vector<TableDerivative> derivatives(const Score &score, std::string_view table) {
  const std::vector<const Node *> reads =
      score.empty() ? std::vector<const Node *>() : reads_of(table, result_of(score));
  expect_float_table(table, reads);

  const Headroom headroom;
  std::vector<TableDerivative> found;
  for (size_t which = 0; which < reads.size(); ++which)
    if (std::optional<TableDerivative> read = derivative_of_read(score, table, which))
      found.push_back(std::move(*read));
  if (found.empty())
    fail_argument(trace::to_string(reads.front()->where), ": no gradient flows to table '", table,
                  "': the score function only compares its values or turns them into integers");
  return found;
}

} // namespace kiln
