#include "attention/schedules/tiling_chooser.h"

#include "attention/bounds/blocks.h"
#include "attention/schedules/defaults.h"
#include "attention/sequences.h"
#include "attention/survey/grids.h"
#include "attention/survey/slices.h"
#include "dsl/bindings.h"
#include "support/manifest.h"

#include <bit>

namespace kiln::attention {
namespace {

/// Another tiling must leave this much less work, since a count is no measurement.
constexpr double least_saving = 1.3;
/// An order with gaps gives dQ a kernel of its own, and so takes seven products for five.
constexpr double cost_of_gaps = 7.0 / 5;
/// A larger mask would take too long to count.
constexpr size_t most_counted_operations = 256;
/// The bits of these pairs' tiles take 64 MiB.
constexpr int64_t most_planned_pairs = int64_t{1} << 42;
constexpr size_t most_remembered = 1024;

/// Keeps the five leading bits.
int64_t rounded(int64_t number) {
  const int bits = std::bit_width<uint64_t>(number < 0 ? ~number : number);
  return number & -(int64_t{1} << std::max(bits - 5, 0));
}

/// The same for the bits of a double.
int64_t rounded_real(int64_t bits) { return bits & -(int64_t{1} << 48); }

/// Whether the score function reads a table for each pair, at indices that are consecutive only
/// while the tokens keep their stored order.
bool streams_table(const Score &score) {
  const trace::Region *function = score.traced().region();
  if (!function || !find_divisors(*function).empty())
    return false;
  return std::ranges::any_of(
      find_axes(*function, {0, 0, 0, by_query, by_key, by_query}), [](const auto &entry) {
        return entry.first->op == trace::Op::lookup && entry.second == by_pair;
      });
}

bool is_within_reach(const Tensor *tensor) {
  double elements = 0;
  for (int dim = 0; dim < tensor->rank(); ++dim)
    elements += static_cast<double>(tensor->shape()[dim] - 1) * tensor->strides()[dim];
  return (elements + 1) * size_of(tensor->dtype()) <= compiler::box_reach;
}

template <class Map, class Make>
const typename Map::mapped_type &remember(Map &map, const typename Map::key_type &key,
                                          const Make &make) {
  if (const auto found = map.find(key); found != map.end())
    return found->second;
  if (map.size() >= most_remembered)
    map.clear();
  return map.emplace(key, make()).first->second;
}

} // namespace

TilingChooser::TilingChooser(const Variant &variant, const AttentionOptions &options)
    : variant_(variant),
      named_orders_{options.schedule.get("order"), options.backward_schedule.get("order")},
      streams_scores_(streams_table(variant.score)) {
  const trace::Region *function = variant.mask.traced().region();
  if (!function || options.batch_invariant)
    return;
  const std::vector<const trace::Node *> nodes = trace::operands_first(*function);
  if (nodes.size() <= most_counted_operations)
    divisors_ = find_divisors(*function);
  for (const trace::Node *node : nodes) {
    if (node->parameter)
      (node->parameter->rank() == 0 ? scalars_ : tables_).push_back(node->parameter.get());
    follows_batch_ |= node == function->arguments[0].get();
    follows_head_ |= node == function->arguments[1].get();
  }
}

MaskTiling TilingChooser::for_forward(const Place &place, const ShapeClass &shape,
                                      const AttentionArguments &call, const Bindings &bindings) {
  return shape.has_few_queries || shape.has_work_list
             ? MaskTiling()
             : choose(place, Side::queries, call, bindings);
}

MaskTiling TilingChooser::for_backward(const Place &place, const AttentionArguments &call,
                                       const GradientArguments &gradients,
                                       const Bindings &bindings) {
  const MaskTiling tiling = choose(place, Side::keys, call, bindings);
  const std::array tensors{&gradients.dout, &gradients.dq, &gradients.dk, &gradients.dv};
  return tiling.order.empty() || std::ranges::all_of(tensors, is_within_reach) ? tiling
                                                                               : MaskTiling();
}

MaskTiling TilingChooser::choose(const Place &place, Side kept, const AttentionArguments &call,
                                 const Bindings &bindings) {
  const Dims &q = call.q.shape();
  if (q[2] * call.k.shape()[2] > most_planned_pairs)
    return {.is_long = !variant_.mask.empty()};
  const std::optional<int> named = named_orders_[kept == Side::keys];
  // The host cannot count what depends on a table.
  if (divisors_.empty() || (named ? *named == 0 : !tables_.empty() || streams_scores_))
    return {};
  if (q[2] != call.k.shape()[2] || q[2] > longest_counted || call.q.elements() == 0 ||
      size_of(call.k.dtype()) != 2 || packing_of(call) != Packing() || call.indices ||
      !std::ranges::all_of(std::array{&call.q, &call.k, &call.v, &call.out}, is_within_reach))
    return {};

  const std::scoped_lock lock(mutex_);
  asked_ = {.target = target_of(place.device()),
            .kept = kept,
            .dim = static_cast<int>(std::max(q[3], call.v.shape()[3])),
            .batch = follows_batch_ ? q[0] : 1,
            .heads = follows_head_ ? q[1] : 1,
            .length = q[2],
            .scalars = std::move(asked_.scalars)};
  asked_.scalars.clear();
  for (const trace::Parameter *scalar : scalars_) {
    const trace::BoundValue *given = trace::find_value(*scalar, bindings);
    if (!given)
      return {};
    asked_.scalars.push_back(std::visit([](auto number) { return std::bit_cast<int64_t>(number); },
                                        trace::checked_scalar(*scalar, given)));
  }
  return remember(answers_, asked_, [&] { return answer(asked_); });
}

MaskTiling TilingChooser::answer(const Question &question) {
  const std::optional<int> named = named_orders_[question.kept == Side::keys];
  Tilings tilings;
  for (auto [work, tiling] : count(question)) {
    const Boxes &order = tiling.order;
    tiling.has_gaps = !order.empty() && order.count_places(question.length) != question.length;
    if (!named || !order.empty())
      tilings.emplace(tiling.has_gaps && question.kept == Side::keys ? work * cost_of_gaps : work,
                      tiling);
  }
  if (tilings.empty())
    return {};
  if (named)
    return std::next(tilings.begin(), (*named - 1) % std::ssize(tilings))->second;

  const auto &[work, best] = *tilings.begin();
  if (work * least_saving > 1)
    return {};
  // A box reaches into many blocks of keys, so none may be hidden: see blocks.h.
  const bool is_safe = best.order.empty() || shows_every_block(variant_.mask, pairs_of(question),
                                                               usual_block, bindings_of(question));
  return is_safe ? best : MaskTiling();
}

const Tilings &TilingChooser::count(Question question) {
  const Dims grid = find_grid(divisors_, question.length);
  const int64_t layer = Boxes{grid}.step(0);
  question.length = rounded(question.length / layer) * layer;
  for (size_t index = 0; int64_t &bits : question.scalars)
    bits = is_float(scalars_[index++]->dtype) ? rounded_real(bits) : rounded(bits);
  return remember(counts_, {question, {grid.begin(), grid.end()}}, [&] {
    const bool is_named = named_orders_[question.kept == Side::keys].has_value();
    return count_tilings(variant_.mask, pairs_of(question), grid, bindings_of(question),
                         is_named ? std::nullopt : std::optional(least_saving));
  });
}

TiledPairs TilingChooser::pairs_of(const Question &question) const {
  const auto &[target, kept, dim, batch, heads, length, scalars] = question;
  const Schedule usual =
      kept == Side::queries
          ? default_schedule(target, variant_,
                             {.dtype = DType::f16, .dim = dim, .v_dim = dim, .block = usual_block})
          : default_schedule(target, {variant_, {DType::f16, dim, dim}, {}, usual_block},
                             BackwardKernel::main);
  return {batch, heads, length, kept, *usual.get("tile_m"), *usual.get("tile_n")};
}

/// Each table stands in as one that holds only the integer 1.
std::vector<Binding> TilingChooser::bindings_of(const Question &question) const {
  static constexpr int64_t one = 1;
  std::vector<Binding> bindings;
  for (size_t index = 0; const int64_t bits : question.scalars) {
    const trace::Parameter &scalar = *scalars_[index++];
    bindings.push_back(is_float(scalar.dtype) ? Binding{scalar.name, std::bit_cast<double>(bits)}
                                              : Binding{scalar.name, bits});
  }
  for (const trace::Parameter *table : tables_)
    bindings.push_back(
        {table->name, Tensor(&one, table->dtype, Dims(std::vector<int64_t>(table->rank(), 1)))});
  return bindings;
}

} // namespace kiln::attention
