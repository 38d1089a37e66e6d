#include <kiln/explain.h>

#include "attention/survey/placed_mask.h"
#include "attention/survey/survey.h"
#include "kernels/tiling.h"
#include "runtime/kernel_state.h"
#include "support/message.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <numeric>
#include <random>

namespace kiln {

using namespace attention;

namespace {

constexpr int64_t longest_explained = int64_t{1} << 20;
constexpr int64_t most_samples = int64_t{1} << 20;

/// Reads the sizes from the kernel itself, since a tile's rows may be shared among heads. It
/// returns the kernel's order of tokens.
Boxes read_tiling(PictureFrame &frame, const Kernel &kernel) {
  const std::shared_ptr<const trace::Region> &body = Kernel::State::of(kernel).traced.body;
  if (!body)
    fail_argument("an exported file holds only PTX; explain an Attention made from its variant");
  const std::vector<const trace::Node *> nodes = trace::operands_first(*body);
  const trace::Node &tiles = **std::ranges::find(nodes, trace::Op::visible_tiles, &trace::Node::op);
  frame.tile_q = tiles.integer();
  frame.tile_k = tiles.type.columns;
  const auto view = std::ranges::find(nodes, trace::Op::boxes, &trace::Node::op);
  return view == nodes.end() ? Boxes() : trace::order_of(**view);
}

std::string describe_order(Boxes order, int64_t length) {
  const auto product = [](const Dims &factors) {
    std::string text;
    for (const int64_t factor : factors)
      text += concat(text.empty() ? "" : " x ", factor);
    return text;
  };
  order.grid[0] = length / order.step(0);
  return concat("boxes of ", product(order.box), " in a grid of ", product(order.grid));
}

/// Counts the visible pairs if that is quick, and otherwise estimates them from an even sample of
/// the tiles. `corners` holds each tile's first query and key.
int64_t count_visible_pairs(const Mask &mask, const PictureFrame &frame, const Bindings &bindings,
                            std::span<const std::array<int32_t, 2>> corners) {
  if (corners.empty())
    return 0;
  PairList list(mask, frame, bindings);
  const int64_t tile_pairs = frame.tile_q * frame.tile_k, pairs = std::ssize(corners) * tile_pairs;
  const int64_t samples = std::min({pairs, most_samples, survey_budget / 8 / list.cost()});
  std::mt19937_64 random;
  double visible = 0;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const auto [first_q, first_k] = corners[sample * std::ssize(corners) / samples];
    const int64_t place = (samples == pairs ? sample : random()) % tile_pairs;
    const int64_t q = first_q + place / frame.tile_k, k = first_k + place % frame.tile_k;
    if (q < frame.q_len && k < frame.k_len)
      list.add(q, k);
    if (list.is_full() || sample + 1 == samples) {
      const std::span<const double> results = list.evaluate();
      visible += std::reduce(results.begin(), results.end());
    }
  }
  return std::llround(visible * pairs / samples);
}

/// Counts operations by source line. In each tile, an operation runs once for each pair, query or
/// key, depending on which it varies with.
class OperationCounts {
public:
  explicit OperationCounts(const PictureFrame &frame)
      : runs_by_axes_{0, frame.tile_q, frame.tile_k, frame.tile_q * frame.tile_k} {}

  void add(const trace::Region *function, std::initializer_list<unsigned> of_arguments,
           int64_t tiles) {
    if (!function)
      return;
    for (const auto &[node, axes] : find_axes(*function, of_arguments))
      if (const int64_t count = weight(*node) * runs_by_axes_[axes] * tiles; count > 0) {
        counts_[concat(node->where.file_name(), ':', node->where.line())] += count;
        total_ += count;
      }
  }

  void name_costliest(Explanation &explanation) const {
    if (counts_.empty())
      return;
    const auto &[line, count] = *std::ranges::max_element(counts_, {}, &Counts::value_type::second);
    explanation.costliest_line = line;
    explanation.line_share = static_cast<double>(count) / total_;
  }

private:
  using Counts = std::map<std::string, int64_t>;

  /// A read or a division takes several instructions.
  static int weight(const trace::Node &node) {
    using enum detail::ScalarOp;
    if (node.op != trace::Op::scalar)
      return node.op == trace::Op::lookup ? 8 : 0;
    return node.scalar_op == divide || node.scalar_op == modulo ? 8 : 1;
  }

  std::array<int64_t, 4> runs_by_axes_;
  Counts counts_;
  int64_t total_ = 0;
};

std::string percent(double share) {
  return concat(std::fixed, std::setprecision(1), 100 * share, '%');
}

/// Fills in all but the costliest line and the order.
Explanation explain_tiles(const Mask &mask, const PictureFrame &frame, const Bindings &bindings) {
  const int64_t rows = kernels::ceil_divide(frame.q_len, frame.tile_q);
  const int64_t columns = kernels::ceil_divide(frame.k_len, frame.tile_k);
  std::vector<TileKind> kinds(rows * columns);
  std::vector<int64_t> by_row(rows + 1);
  std::vector<std::array<int32_t, 2>> partial;
  int64_t pairs = 0;
  const bool is_exact = survey_tiles(mask, frame, bindings, [&](const Box &box, TileKind kind) {
    const auto [queries, keys] = box;
    pairs += kind == TileKind::full ? queries.size() * keys.size() : 0;
    for (int64_t q = queries.first; q < queries.end; q += frame.tile_q)
      for (int64_t k = keys.first; k < keys.end; k += frame.tile_k) {
        kinds[q / frame.tile_q * columns + k / frame.tile_k] = kind;
        ++by_row[q / frame.tile_q];
        if (kind == TileKind::partial)
          partial.push_back({static_cast<int32_t>(q), static_cast<int32_t>(k)});
      }
  });
  pairs += count_visible_pairs(mask, frame, bindings, partial);

  Explanation result{.picture = Picture(frame, std::move(kinds), pairs),
                     .tile_q = frame.tile_q,
                     .tile_k = frame.tile_k,
                     .tiles = rows * columns,
                     .visited = std::reduce(by_row.begin(), by_row.end()),
                     .partial = std::ssize(partial),
                     .longest_row = std::ranges::max(by_row),
                     .is_exact = is_exact};
  if (result.visited > 0)
    result.useful = static_cast<double>(pairs) / (result.visited * frame.tile_q * frame.tile_k);
  return result;
}

} // namespace

Explanation explain(const Attention &attention, const AttentionArguments &arguments,
                    const Bindings &bindings, int64_t b, int64_t h) {
  const auto &[mask, score] = attention.variant();
  PictureFrame frame = frame_of(attention.variant(), arguments, bindings);
  if (const Dims &q = arguments.q.shape(); b < 0 || b >= q[0] || h < 0 || h >= q[1])
    fail_argument("there is no sequence ", b, " with a head ", h, " in queries of ", q.to_string());
  if (const int64_t length = std::max(frame.q_len, frame.k_len); length > longest_explained)
    fail_argument("an explanation's lengths are at most ", longest_explained, ", not ", length);
  frame.b = b;
  frame.h = h;
  const Boxes order = read_tiling(frame, attention.kernel(arguments, bindings));

  const auto explain_places = [&, length = frame.q_len] {
    const PlacedMask placed(mask, order, length, bindings);
    frame.q_len = frame.k_len = placed.places();
    Explanation found = explain_tiles(placed.mask(), frame, placed.bindings());
    found.order = describe_order(order, length);
    return found;
  };
  Explanation result = order.empty() ? explain_tiles(mask, frame, bindings) : explain_places();
  OperationCounts operations(frame);
  operations.add(mask.traced().region(), {0, 0, by_query, by_key, by_query}, result.partial);
  operations.add(score.traced().region(), {by_pair, 0, 0, by_query, by_key, by_query},
                 result.visited);
  operations.name_costliest(result);
  return result;
}

std::string Explanation::text() const {
  const char *at_most = is_exact ? "" : "at most ";
  return concat("order     ", order, '\n',                                                     //
                "tiles     ", tile_q, " queries x ", tile_k, " keys\n",                        //
                "visited   ", at_most, visited, " of ", tiles, ", and ", at_most, longest_row, //
                " in the longest row\n",                                                       //
                "partial   ", at_most, partial, '\n',                                          //
                "useful    ", is_exact ? "" : "at least ", percent(useful), " of the work\n",  //
                "costliest ",
                costliest_line.empty() ? "no line, as no tile needs masking or a score function"
                                       : concat(costliest_line, ", with ", percent(line_share),
                                                " of the functions' operations"),
                '\n');
}

} // namespace kiln
