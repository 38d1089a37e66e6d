#include "attention/bounds/stray_reads.h"

#include "attention/bounds/nodes.h"
#include "dsl/fail.h"
#include "dsl/scope.h"

#include <algorithm>

namespace kiln::attention {
namespace {

using detail::ScalarOp;
using trace::NodePtr;
using MaybeStray = std::optional<StrayRead>;

MaybeStray only_if(const Bool &condition, const MaybeStray &read) {
  if (!read)
    return {};
  return StrayRead{condition && read->exists, read->number, read->value, read->extent};
}

MaybeStray first_of(const MaybeStray &a, const MaybeStray &b) {
  if (!a || !b || a->exists.node() == b->exists.node())
    return a ? a : b;
  const auto pick = [&](const Int &x, const Int &y) {
    return x.node() == y.node() ? x : select(a->exists, x, y);
  };
  return StrayRead{a->exists || b->exists, pick(a->number, b->number), pick(a->value, b->value),
                   pick(a->extent, b->extent)};
}

/// `divisor == 0`, in a form from which intervals can tell that `select(n == 0, 1, n)` never is.
Bool is_zero(const NodePtr &divisor) {
  if (applies(*divisor, ScalarOp::select)) {
    const trace::Node &condition = *divisor->operands[0];
    const bool is_equality = applies(condition, ScalarOp::equal);
    const NodePtr &kept = divisor->operands[is_equality ? 2 : 1],
                  &substitute = divisor->operands[is_equality ? 1 : 2];
    if ((is_equality || applies(condition, ScalarOp::not_equal)) && condition.operands[0] == kept) {
      const Int n(kept), replaced(condition.operands[1]);
      return select(n == replaced, Int(substitute) == 0, replaced != 0 && n == 0);
    }
  }
  return Int(divisor) == 0;
}

class ReadTracer {
public:
  /// The search stops at `fields`, since the kernel's own code behind them reads tables too.
  ReadTracer(const Float &score, std::initializer_list<Int> fields, std::span<const int> suspects,
             PairReads &reads)
      : suspects_(suspects), reads_(reads) {
    known_.emplace(score.node(), Facts{.follows_score = true});
    for (const Int &field : fields)
      known_.emplace(field.node(), Facts());
  }

  MaybeStray stray_read_of(const Value &value) { return facts_of(value.node()).stray; }

private:
  struct Facts {
    MaybeStray stray;
    bool follows_score = false;
  };

  const Facts &facts_of(const NodePtr &node) {
    if (const auto found = known_.find(node); found != known_.end())
      return found->second;
    bool follows_score = false;
    for (const NodePtr &operand : node->operands)
      follows_score |= facts_of(operand).follows_score;
    return add_facts(node, follows_score);
  }

  /// This is kept out of `facts_of`, which recurses and so must have a small frame.
  [[gnu::noinline]] const Facts &add_facts(const NodePtr &node, bool follows_score) {
    return known_.emplace(node, Facts{find_stray_read(*node), follows_score}).first->second;
  }

  MaybeStray find_stray_read(const trace::Node &node) {
    const auto is = [&](ScalarOp op) { return applies(node, op); };
    const auto &x = node.operands;
    if (is(ScalarOp::select))
      return first_of(known_.at(x[0]).stray, first_of(unless_settled(x[1], x[0], false),
                                                      unless_settled(x[2], x[0], true)));
    if (node.type.dtype == DType::boolean && (is(ScalarOp::bit_and) || is(ScalarOp::bit_or)))
      return first_of(unless_settled(x[0], x[1], is(ScalarOp::bit_or)),
                      unless_settled(x[1], x[0], is(ScalarOp::bit_or)));

    MaybeStray stray;
    for (const NodePtr &operand : x)
      stray = first_of(stray, known_.at(operand).stray);
    for (int dim = 0; node.op == trace::Op::lookup && dim + 1 < std::ssize(x); ++dim)
      stray = first_of(stray, add_index(node, dim));
    return divides_integers(node) ? first_of(stray, add_divisor(node)) : stray;
  }

  /// The stray read of `operand`, which does not matter if `other` is sound and equals `settling`.
  MaybeStray unless_settled(const NodePtr &operand, const NodePtr &other, bool settling) {
    const MaybeStray &stray = known_.at(operand).stray;
    const Facts &facts = known_.at(other);
    if (!stray || facts.follows_score)
      return stray;
    const Bool is_open = settling ? !Bool(other) : Bool(other);
    return only_if(facts.stray ? is_open || facts.stray->exists : is_open, stray);
  }

  MaybeStray add_index(const trace::Node &lookup, int dim) {
    const NodePtr &table = lookup.operands[0];
    const Int value(lookup.operands[1 + dim]);
    const Int extent(trace::make({.op = trace::Op::extent,
                                  .type = trace::Type::scalar(DType::i64),
                                  .operands = {table},
                                  .value = int64_t{dim},
                                  .where = lookup.where}));
    const std::optional<int> number =
        add({lookup, dim, known_.at(value.node()).follows_score}, value, extent);
    if (!number)
      return {};
    return StrayRead{extent != 1 && (value < 0 || value >= extent), *number, value, extent};
  }

  MaybeStray add_divisor(const trace::Node &division) {
    const NodePtr &divisor = division.operands[1];
    if (divisor->op == trace::Op::constant && divisor->integer() != 0)
      return {};
    const Bool is_stray = is_zero(divisor);
    const std::optional<int> number =
        add({division, 0, known_.at(divisor).follows_score}, is_stray, is_stray);
    if (!number)
      return {};
    return StrayRead{is_stray, *number, 0, 0};
  }

  /// Lists a hazard, and returns its number if it is a suspect.
  std::optional<int> add(Hazard hazard, const Value &value, const Value &extent) {
    const int number = static_cast<int>(reads_.hazards.size());
    reads_.hazards.push_back(std::move(hazard));
    reads_.values_and_extents.push_back(value);
    reads_.values_and_extents.push_back(extent);
    return std::ranges::binary_search(suspects_, number) ? std::optional(number) : std::nullopt;
  }

  std::span<const int> suspects_;
  PairReads &reads_;
  std::unordered_map<NodePtr, Facts> known_;
};

} // namespace

PairReads trace_reads(const Variant &variant, const Position &position,
                      std::span<const int> suspects) {
  // This stands for any score. The host takes it as unknown, and no StrayRead depends on it.
  const Float score(
      trace::make({.op = trace::Op::argument, .type = trace::Type::scalar(DType::f32)}));
  const auto &[b, h, q, k, q_pos, q_len, k_len] = position;
  PairReads reads;
  ReadTracer tracer(score, {b, h, q, k, q_pos, q_len, k_len}, suspects, reads);
  const Bool visible = variant.mask(position);
  const MaybeStray in_mask = tracer.stray_read_of(visible);
  const MaybeStray in_score = tracer.stray_read_of(variant.score(score, position));
  reads.stray = first_of(in_mask, only_if(visible, in_score));
  return reads;
}

Hazard::Hazard(const trace::Node &node, int dim, bool follows_score)
    : table(node.op == trace::Op::lookup ? node.operands[0]->parameter->name : ""), dim(dim),
      location(trace::to_string(node.where)), follows_score(follows_score) {}

std::string Hazard::describe_stray(std::span<const int64_t> details) const {
  const std::string pair =
      concat(" for the pair b = ", details[2], ", h = ", details[3], ", q = ", details[4],
             ", k = ", details[5], ", which nothing else hides; ");
  if (is_divisor())
    return concat(location, ": an integer is divided by zero", pair,
                  "correct the divisor, or choose another result where it is 0");
  return concat(location, ": table '", table, "' has extent ", details[1], " in dimension ", dim,
                ", but is read there at index ", details[0], pair,
                "enlarge the table, or clamp the index if that is meant");
}

std::string Hazard::describe_unchecked(int64_t extent) const {
  if (is_divisor())
    return concat(location,
                  ": this integer divisor depends on the score, so Kiln cannot check "
                  "that it is not 0; clamp it to at least 1, or choose 1 where it equals 0");
  return concat(location, ": the index in dimension ", dim, " of table '", table,
                "' depends on the score, so Kiln cannot check it; clamp that integer to 0 and ",
                extent - 1);
}

} // namespace kiln::attention
