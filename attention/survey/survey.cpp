#include "attention/survey/survey.h"

#include "attention/bounds/table_checks.h"
#include "attention/reference/elements.h"
#include "attention/sequences.h"
#include "attention/survey/roots.h"
#include "support/message.h"

#include <algorithm>

namespace kiln::attention {
namespace {

/// What a tile is known to hold, as a set of these bits.
enum Holds : uint8_t { hidden_pairs = 1, visible_pairs = 2, both_kinds = 3 };

Holds holds_for(double is_visible) { return is_visible != 0 ? visible_pairs : hidden_pairs; }

/// A box of up to this many tiles may be evaluated at once, or given up on.
constexpr int64_t few_tiles = 64;
/// Evaluating this many pairs costs about as much as bounding one box.
constexpr int64_t few_pairs = 16;
static_assert(few_tiles * few_pairs <= PairList::capacity);

class Survey {
public:
  Survey(const Mask &mask, const PictureFrame &frame, const Bindings &bindings,
         const TileSink &sink, int64_t budget)
      : tile_{frame.tile_q, frame.tile_k}, roots_(mask, frame, bindings),
        pairs_(mask, frame, bindings), sink_(sink), budget_(budget) {}

  bool is_exact() const { return is_exact_; }

  /// `box` is of whole tiles.
  void visit(const Box &box) {
    if (const Interval visible = bounds(box); visible.is_point())
      return report(box, holds_for(visible.low));
    const int64_t rows = count_tiles(box, 0), columns = count_tiles(box, 1);
    if (rows * columns <= few_tiles && gives_up())
      return report(box, both_kinds);
    if (rows * columns == 1)
      return report(box, search(box, probe(box)));
    if (rows * columns <= few_tiles &&
        evaluate_runs(box, find_changes(), rows * columns * few_pairs)) {
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t column = 0; column < columns; ++column)
          report({nth_tile(box, 0, row), nth_tile(box, 1, column)}, held_[row * columns + column]);
      return;
    }
    const int axis = rows < columns ? 1 : 0;
    for (const Box &half : cut(box, axis, count_tiles(box, axis) / 2 * tile_[axis]))
      visit(half);
  }

private:
  int64_t count_tiles(const Box &box, int axis) const {
    return (box[axis].size() - 1) / tile_[axis] + 1;
  }

  Stretch nth_tile(const Box &box, int axis, int64_t n) const {
    const int64_t first = box[axis].first + n * tile_[axis];
    return {first, std::min(first + tile_[axis], box[axis].end)};
  }

  static std::array<Box, 2> cut(const Box &box, int axis, int64_t first_size) {
    std::array halves{box, box};
    halves[0][axis].end = halves[1][axis].first = box[axis].first + first_size;
    return halves;
  }

  void report(const Box &box, unsigned holds) const {
    if (holds != hidden_pairs)
      sink_(box, holds == both_kinds ? TileKind::partial : TileKind::full);
  }

  bool gives_up() {
    is_exact_ &= budget_ >= 0;
    return !is_exact_;
  }

  Interval bounds(const Box &box) {
    budget_ -= few_pairs * roots_.cost();
    return roots_.bounds(box);
  }

  /// Finds the changes within the box that was bounded last.
  Changes find_changes() {
    budget_ -= few_pairs * roots_.cost();
    return roots_.changes();
  }

  std::span<const double> evaluate_listed() {
    const std::span<const double> visible = pairs_.evaluate();
    budget_ -= std::ssize(visible) * pairs_.cost();
    return visible;
  }

  /// Tries a tile's corners and a few scattered pairs, which show most partial tiles to be so.
  unsigned probe(const Box &box) {
    const auto [queries, keys] = box;
    for (const int64_t q : {queries.first, queries.end - 1})
      for (const int64_t k : {keys.first, keys.end - 1})
        pairs_.add(q, k);
    for (int64_t i = 4; i < few_pairs; ++i)
      pairs_.add(queries.first + (i * 193 % 256) * queries.size() / 256,
                 keys.first + (i * 146 % 256) * keys.size() / 256);
    unsigned holds = 0;
    for (const double is_visible : evaluate_listed())
      holds |= holds_for(is_visible);
    return holds;
  }

  /// Returns `holds` plus what this part of one tile holds. It stops once that is both kinds.
  unsigned search(const Box &box, unsigned holds) {
    if (holds == both_kinds || gives_up())
      return both_kinds;
    if (const Interval visible = bounds(box); visible.is_point())
      return holds | holds_for(visible.low);
    const Changes changes = find_changes();
    if (evaluate_runs(box, changes, 4 * few_pairs))
      return holds | held_.front();
    const auto [first, second] = halve(box, changes);
    return search(second, search(first, holds));
  }

  /// Cuts the box at a change of the root that changes least often. Faster ones tend to start again
  /// there, as a pixel's column does at each line, and then have close bounds on either side.
  static std::array<Box, 2> halve(const Box &box, const Changes &changes) {
    std::span<const int32_t> fewest;
    int axis = 0;
    for (const int each : {0, 1})
      for (const std::span<const int32_t> positions : changes[each])
        if (fewest.empty() || positions.size() < fewest.size()) {
          fewest = positions;
          axis = each;
        }
    return cut(box, axis, fewest[fewest.size() / 2] - box[axis].first);
  }

  /// Between two positions at which it may change, a mask is the same. So this finds what each tile
  /// of the box holds from one pair of each run of queries and run of keys, unless those are over
  /// `most_pairs`.
  bool evaluate_runs(const Box &box, const Changes &changes, int64_t most_pairs) {
    const auto count_runs = [&](int axis) {
      int64_t count = count_tiles(box, axis);
      for (const std::span<const int32_t> positions : changes[axis])
        count += std::ssize(positions);
      return std::min(count, box[axis].size());
    };
    if (count_runs(0) * count_runs(1) > most_pairs)
      return false;

    for (const int axis : {0, 1}) {
      std::vector<int64_t> &starts = starts_[axis];
      starts.clear();
      for (int64_t n = 0; n < count_tiles(box, axis); ++n)
        starts.push_back(nth_tile(box, axis, n).first);
      for (const std::span<const int32_t> positions : changes[axis])
        starts.insert(starts.end(), positions.begin(), positions.end());
      std::ranges::sort(starts);
      starts.erase(std::ranges::unique(starts).begin(), starts.end());
    }
    for (const int64_t q : starts_[0])
      for (const int64_t k : starts_[1])
        pairs_.add(q, k);

    held_ = {};
    budget_ -= few_pairs * std::ssize(starts_[0]) * std::ssize(starts_[1]);
    const double *is_visible = evaluate_listed().data();
    for (const int64_t q : starts_[0]) {
      uint8_t *row = &held_[(q - box[0].first) / tile_[0] * count_tiles(box, 1)];
      for (const int64_t k : starts_[1])
        row[(k - box[1].first) / tile_[1]] |= holds_for(*is_visible++);
    }
    return true;
  }

  std::array<int64_t, 2> tile_;
  MaskRoots roots_;
  PairList pairs_;
  const TileSink &sink_;
  int64_t budget_;
  bool is_exact_ = true;
  std::array<std::vector<int64_t>, 2> starts_;
  std::array<uint8_t, few_tiles> held_{}; ///< What `evaluate_runs` found, row by row.
};

/// The number of positions in the stretch that fall in cell number `index`.
int64_t overlap_with_cell(Stretch stretch, int64_t index, int64_t cell) {
  return std::min(stretch.end, (index + 1) * cell) - std::max(stretch.first, index * cell);
}

} // namespace

bool survey_tiles(const Mask &mask, const PictureFrame &frame, const Bindings &bindings,
                  const TileSink &sink, int64_t budget) {
  if (frame.q_len == 0 || frame.k_len == 0)
    return true;
  Survey survey(mask, frame, bindings, sink, budget);
  survey.visit({Stretch{0, frame.q_len}, Stretch{0, frame.k_len}});
  return survey.is_exact();
}

PictureFrame frame_of(const Variant &variant, const AttentionArguments &arguments,
                      const Bindings &bindings) {
  arguments.validate();
  if (packing_of(arguments) != Packing())
    fail_argument("the host cannot find the tiles of a call with offsets, lengths or pages; pass "
                  "the shapes of one of its sequences");
  if (arguments.indices)
    fail_argument("a call with 'indices' visits its lists of keys, and no tiles of the mask");
  TableChecks(variant).check(arguments, bindings);
  return {.q_len = arguments.q.shape()[2], .k_len = arguments.k.shape()[2]};
}

void count_tiles(const Mask &mask, const AttentionArguments &arguments, const Bindings &bindings,
                 int64_t tile, const Tensor &counts) {
  PictureFrame frame = frame_of({mask}, arguments, bindings);
  frame.tile_q = frame.tile_k = tile;
  const Dims &cells = counts.shape();
  const auto cuts = [&](int64_t length, int64_t count) {
    return tile > 0 && count > 0 && length % count == 0 && length / count % tile == 0;
  };
  if (counts.dtype() != DType::i64 || counts.rank() != 2 || !cuts(frame.q_len, cells[0]) ||
      !cuts(frame.k_len, cells[1]))
    fail_argument("'counts' must be i64 [rows, columns] that cut ", frame.q_len, " x ", frame.k_len,
                  " pairs into cells of whole tiles of ", tile, ", but it is ",
                  name_of(counts.dtype()), ' ', cells.to_string());
  reference::require_host_memory(counts, "counts");
  const auto count_at = [&](int64_t row, int64_t column) -> int64_t & {
    return static_cast<int64_t *>(
        counts.data())[row * counts.strides()[0] + column * counts.strides()[1]];
  };
  for (int64_t row = 0; row < cells[0]; ++row)
    for (int64_t column = 0; column < cells[1]; ++column)
      count_at(row, column) = 0;

  // Sequences or heads that the mask cannot tell apart are surveyed once.
  int64_t copies = 1;
  std::array slices{arguments.q.shape()[0], arguments.q.shape()[1]};
  const trace::Region *function = mask.traced().region();
  for (const int field : {0, 1})
    if (!function ||
        std::ranges::count(trace::operands_first(*function), function->arguments[field].get()) == 0)
      copies *= std::exchange(slices[field], 1);

  const int64_t cell_q = frame.q_len / cells[0], cell_k = frame.k_len / cells[1];
  const auto add = [&](const Box &box, TileKind) {
    const auto [queries, keys] = box;
    for (int64_t row = queries.first / cell_q; row * cell_q < queries.end; ++row)
      for (int64_t column = keys.first / cell_k; column * cell_k < keys.end; ++column)
        count_at(row, column) += copies * (overlap_with_cell(queries, row, cell_q) / tile) *
                                 (overlap_with_cell(keys, column, cell_k) / tile);
  };
  // Each 2^17 queries get a budget of their own, since a mask's edges grow with its length.
  const int64_t budget = survey_budget * (1 + (frame.q_len >> 17));
  for (frame.b = 0; frame.b < slices[0]; ++frame.b)
    for (frame.h = 0; frame.h < slices[1]; ++frame.h)
      survey_tiles(mask, frame, bindings, add, budget);
}

} // namespace kiln::attention
