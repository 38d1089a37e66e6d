#include "attention/bounds/table_checks.h"

#include "attention/parameters.h"
#include "attention/sequences.h"
#include "dsl/scope.h"
#include "kernels/sparse/kernels.h"
#include "support/message.h"

#include <algorithm>

namespace kiln::attention {
namespace {

/// Finding one edge takes about as many divisions as a length has bits.
constexpr int most_divisions = 128;

/// The function of a Position's fields whose results `body` gives.
IntervalFunction trace_for_host(const std::function<std::vector<Value>(const Position &)> &body) {
  trace::Scope scope(trace::Scope::Kind::kernel, "check");
  const auto field = [&] { return Int(scope.add_argument(trace::Type::scalar(DType::i64), {})); };
  std::vector<trace::NodePtr> results;
  for (const Value &value : body({field(), field(), field(), field(), field(), field(), field()}))
    results.push_back(value.node());
  return IntervalFunction(scope.close(std::move(results), {}));
}

/// Narrows each of q, k and their distance by the other two.
PairSet tightened(PairSet pairs) {
  const auto narrow = [](Interval &x, double low, double high) {
    x = {std::max(x.low, low), std::min(x.high, high)};
  };
  Interval &q = pairs.q, &k = pairs.k, &distance = pairs.distance;
  narrow(distance, k.low - q.high, k.high - q.low);
  narrow(q, k.low - distance.high, k.high - distance.low);
  narrow(k, q.low + distance.low, q.high + distance.high);
  return pairs;
}

PairSet pairs_of(const AttentionArguments &arguments) {
  const Packing packing = packing_of(arguments);
  const int64_t queries = arguments.q.shape()[2], keys = key_capacity(arguments);
  const auto below = [](int64_t count) { return Interval{0, static_cast<double>(count - 1)}; };
  const auto length = [](int64_t most, bool varies) {
    return Interval{varies ? 1 : static_cast<double>(most), static_cast<double>(most)};
  };
  return tightened({.b = below(count_sequences(arguments)),
                    .h = below(arguments.q.shape()[1]),
                    .q = below(queries),
                    .k = below(keys),
                    .q_len = length(queries, packing.packs_queries),
                    .k_len = length(keys, packing.packs_keys || packing.has_key_lengths)});
}

/// Single pairs at the set's edges, where an index is likeliest to be stray.
std::array<PairSet, 4> corners_of(const PairSet &pairs) {
  const auto corner = [&](double Interval::*row, double Interval::*column) {
    PairSet one = pairs;
    for (Interval *x : {&one.b, &one.h, &one.q})
      *x = Interval::at(x->*row);
    one.k = Interval::at(tightened(one).k.*column);
    return tightened(one);
  };
  constexpr auto low = &Interval::low, high = &Interval::high;
  return {corner(high, high), corner(high, low), corner(low, high), corner(low, low)};
}

std::array<PairSet, 2> halves_of(const PairSet &pairs, Interval PairSet::*axis) {
  std::array halves{pairs, pairs};
  const double middle = std::floor(((pairs.*axis).low + (pairs.*axis).high) / 2);
  (halves[0].*axis).high = middle;
  (halves[1].*axis).low = middle + 1;
  return {tightened(halves[0]), tightened(halves[1])};
}

bool has_none(Intervals &stray_read, const PairSet &pairs) {
  stray_read.evaluate(pairs);
  return stray_read.result(0).high == 0;
}

/// Halves the pairs along an axis that clears one half at once, or else along the longest.
std::array<PairSet, 2> divide_pairs(Intervals &stray_read, const PairSet &pairs) {
  const auto width = [&](Interval PairSet::*axis) {
    return (pairs.*axis).high - (pairs.*axis).low;
  };
  const std::array axes{&PairSet::distance, &PairSet::k, &PairSet::q, &PairSet::h, &PairSet::b};
  for (const auto axis : axes)
    if (const auto halves = halves_of(pairs, axis);
        width(axis) > 0 && (has_none(stray_read, halves[0]) || has_none(stray_read, halves[1])))
      return halves;
  return halves_of(pairs, std::ranges::max(axes, {}, width));
}

} // namespace

TableChecks::TableChecks(const Variant &variant)
    : variant_(variant), values_and_extents_(trace_for_host([&](const Position &position) {
        PairReads reads = trace_reads(variant, position, {});
        hazards_ = std::move(reads.hazards);
        return std::move(reads.values_and_extents);
      })) {}

const Suspects *TableChecks::check(const AttentionArguments &arguments, const Bindings &bindings) {
  if (hazards_.empty())
    return nullptr;
  const PairSet pairs = pairs_of(arguments);
  if (std::min({pairs.b.high, pairs.h.high, pairs.q.high, pairs.k.high}) < 0)
    return nullptr;

  Intervals known(values_and_extents_, &bindings);
  known.evaluate(pairs);
  std::array<std::byte, 512> storage;
  std::pmr::monotonic_buffer_resource memory(storage.data(), storage.size());
  std::pmr::vector<int> suspects(&memory);
  for (size_t number = 0; number < hazards_.size(); ++number) {
    const Hazard &hazard = hazards_[number];
    const Interval value = known.result(2 * number);
    const double extent = known.result(2 * number + 1).low;
    if (hazard.is_divisor() ? value.high == 0
                            : extent == 1 || (value.low >= 0 && value.high < extent))
      continue;
    if (hazard.follows_score)
      fail_argument(hazard.describe_unchecked(static_cast<int64_t>(extent)));
    suspects.push_back(static_cast<int>(number));
  }
  if (suspects.empty())
    return nullptr;

  const std::scoped_lock lock(mutex_);
  Search &search = search_for(suspects);
  Intervals stray_read(search.stray_read, &bindings);
  // With lengths or lists on the device, the host cannot say that any one pair exists.
  if (packing_of(arguments) != Packing() || arguments.indices)
    return has_none(stray_read, pairs) ? nullptr : &search.suspects;
  if (search.pairs != pairs || !std::ranges::equal(search.inputs, stray_read.inputs())) {
    int budget = most_divisions;
    search.is_clear = clears(stray_read, pairs, budget);
    search.pairs = pairs;
    search.inputs.assign(stray_read.inputs().begin(), stray_read.inputs().end());
  }
  return search.is_clear ? nullptr : &search.suspects;
}

TableChecks::Search &TableChecks::search_for(std::span<const int> suspects) {
  for (Search &search : searches_)
    if (std::ranges::equal(search.suspects, suspects))
      return search;
  const auto stray_read = [&](const Position &position) {
    const auto [exists, number, value, extent] = *trace_reads(variant_, position, suspects).stray;
    return std::vector<Value>{exists, number, value, extent};
  };
  return searches_.emplace_back(
      Search{{suspects.begin(), suspects.end()}, trace_for_host(stray_read)});
}

bool TableChecks::clears(Intervals &stray_read, const PairSet &pairs, int &budget) const {
  if (has_none(stray_read, pairs))
    return true;
  bool needs_device = false;
  for (const PairSet &pair : corners_of(pairs)) {
    if (has_none(stray_read, pair))
      continue;
    needs_device = true;
    const Interval number = stray_read.result(1), value = stray_read.result(2);
    if (stray_read.result(0).low == 0 || !number.is_point() || !value.is_point())
      continue;
    std::vector<int64_t> details;
    for (const Interval &x : {value, stray_read.result(3), pair.b, pair.h, pair.q, pair.k})
      details.push_back(static_cast<int64_t>(x.low));
    fail_argument(hazards_[static_cast<size_t>(number.low)].describe_stray(details));
  }
  if (needs_device || --budget < 0)
    return false;
  const auto [first, second] = divide_pairs(stray_read, pairs);
  return clears(stray_read, first, budget) && clears(stray_read, second, budget);
}

Suspects TableChecks::all_suspects() const {
  Intervals always(values_and_extents_, nullptr);
  always.evaluate({});
  Suspects suspects;
  for (int number = 0; const Hazard &hazard : hazards_) {
    const bool is_never_zero = hazard.is_divisor() && always.result(size_t{2} * number).high == 0;
    if (!hazard.follows_score && !is_never_zero)
      suspects.push_back(number);
    ++number;
  }
  return suspects;
}

void TableChecks::trace_kernel(const Suspects &suspects, ShapeClass shape, int tokens) const {
  shape.tiling = {}; // A fault must name tokens, and not their places in a reordering.
  const auto stray_at = [&](const Position &at) {
    return *trace_reads(variant_, at, suspects).stray;
  };
  const Mask is_stray = [&](const Position &at) { return stray_at(at).exists; };
  if (shape.has_indices)
    find_listed_stray_read(shape, stray_at, depends_on_head(is_stray));
  else
    find_stray_read(shape, tokens, stray_at, depends_on_head(is_stray));
}

int64_t TableChecks::fault_code() {
  const std::scoped_lock lock(mutex_);
  if (!fault_) {
    std::string name;
    for (const Hazard &hazard : hazards_)
      name += concat(hazard.table, ' ', hazard.dim, ' ', hazard.location, '\n');
    fault_.emplace(name, [hazards = hazards_](std::span<const int64_t> details) {
      return hazards.at(details[0]).describe_stray(details.subspan(1));
    });
  }
  return fault_->code();
}

} // namespace kiln::attention
