// The ready-made masks and score functions by name, with sample tables for those that read one.

#include "values.h"

#include "support/message.h"
#include "support/words.h"

#include <kiln/masks.h>
#include <kiln/saved_variant.h>
#include <kiln/scores.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <sstream>

namespace kiln::cli {
namespace {

using Settings = std::map<std::string, double>;

/// One use of a catalog entry: its parameters' values, and a place for what it binds.
struct Use {
  const Problem &problem;
  Values &values;
  std::string prefix; ///< Keeps apart the names of different uses.
  Settings settings;

  int32_t integer(const std::string &name, int32_t least) const {
    double value = settings.at(name);
    if (value != std::floor(value) || value < least || value > (1 << 30))
      fail_argument(name, " must be a whole number from ", least, " to 2^30");
    return static_cast<int32_t>(value);
  }
  /// A size that positions are divided by. It is compiled in, which makes the division cheap.
  int64_t size(const std::string &name) const { return integer(name, 1); }
  /// Bound at launch, so that another value compiles nothing.
  Int bound(const std::string &name) { return values.scalar(prefix + name, integer(name, 0)); }

  template <class T, int Rank>
  Table<T, Rank> table(const std::string &name, const Dims &shape, Fill fill) {
    return values.table<T, Rank>(prefix + name, shape, std::move(fill));
  }
  /// True with the probability `density`.
  Fill coin() {
    return [uniform = values.uniform(), density = settings.at("density")](int64_t index) {
      return uniform(index) < density;
    };
  }
};

template <class Made>
struct Entry {
  std::string_view name;
  std::string_view defaults;
  std::string_view summary;
  Made (*make)(Use &);
};

int64_t blocks(int64_t length, int64_t block) {
  return std::max<int64_t>(1, (length + block - 1) / block);
}

Mask documents(Use &use) {
  int64_t length = std::max<int64_t>(1, use.problem.k_len);
  std::vector<float> starts(use.size("count") - 1);
  Fill uniform = use.values.uniform();
  for (int64_t i = 0; i < std::ssize(starts); ++i)
    starts[i] = uniform(i) * length;
  std::ranges::sort(starts);
  return masks::documents(use.table<int32_t, 2>("ids", {1, length}, [starts](int64_t token) {
    return std::ranges::upper_bound(starts, token) - starts.begin();
  }));
}

Mask neighbourhood(Use &use, int axis_count) {
  masks::Axis axis{
      .extent = use.size("side"), .radius = use.integer("radius", 0), .tile = use.size("tile")};
  auto order = use.integer("morton", 0) ? masks::GridOrder::morton
               : use.size("tile") > 1   ? masks::GridOrder::tiled
                                        : masks::GridOrder::row_major;
  return masks::neighbourhood(std::vector(axis_count, axis), order);
}

/// The queries form a binary tree, and follow all the other keys.
Mask tree(Use &use) {
  int64_t nodes = std::max<int64_t>(1, use.problem.q_len);
  auto ancestor = use.table<bool, 2>("ancestor", {nodes, nodes}, [nodes](int64_t index) {
    int64_t node = index / nodes + 1;
    int64_t other = index % nodes + 1;
    while (node > other)
      node /= 2;
    return node == other;
  });
  auto prefix = static_cast<int32_t>(std::max<int64_t>(0, use.problem.k_len - nodes));
  return masks::tree(use.values.scalar(use.prefix + "prefix", prefix), ancestor);
}

const Entry<Mask> mask_entries[] = {
    {"causal", "", "keys up to the query's own", [](Use &) { return masks::causal(); }},
    {"causal_top_left", "", "causal, with the first query at the first key",
     [](Use &) { return masks::top_left(masks::causal()); }},
    {"window", "keys=256", "the last keys up to the query's own",
     [](Use &use) { return masks::sliding_window(use.bound("keys")); }},
    {"band", "left=128,right=128", "keys on both sides of the query",
     [](Use &use) { return masks::band(use.bound("left"), use.bound("right")); }},
    {"streaming", "sinks=4,keys=256", "a window, and the first keys",
     [](Use &use) { return masks::streaming(use.bound("sinks"), use.bound("keys")); }},
    {"prefix", "keys=256", "causal, and the first keys",
     [](Use &use) { return masks::prefix_lm(use.bound("keys")); }},
    {"chunked", "size=256", "keys in the query's chunk",
     [](Use &use) { return masks::chunked(use.size("size")); }},
    {"dilated", "reach=256,dilation=2", "every few keys near the query",
     [](Use &use) { return masks::dilated(use.bound("reach"), use.size("dilation")); }},
    {"padding", "", "a random length for each sequence, from half to all",
     [](Use &use) {
       auto length = [uniform = use.values.uniform(), keys = use.problem.k_len](int64_t b) {
         return std::ceil(keys * (1 + uniform(b)) / 2);
       };
       return masks::padding(
           use.table<int32_t, 1>("length", {blocks(use.problem.batch, 1)}, length));
     }},
    {"documents", "count=5", "documents of random lengths", documents},
    {"global_window", "reach=128,density=0.002", "a band, and random global tokens",
     [](Use &use) {
       auto is_global = use.table<bool, 1>("is_global", {blocks(use.problem.k_len, 1)}, use.coin());
       return masks::global_window(use.bound("reach"), is_global);
     }},
    {"neighbourhood", "side=32,radius=3,tile=1,morton=0", "a square of an image",
     [](Use &use) { return neighbourhood(use, 2); }},
    {"neighbourhood3d", "side=8,radius=1,tile=1,morton=0", "a cube of a video",
     [](Use &use) { return neighbourhood(use, 3); }},
    {"block_diffusion", "block=64", "noised tokens, then their clean copies",
     [](Use &use) {
       return masks::block_diffusion(blocks(use.problem.k_len, 2), use.size("block"));
     }},
    {"tree", "", "queries in a binary tree, after the other keys", tree},
    {"block_sparse", "block=128,density=0.25", "random blocks for each head",
     [](Use &use) {
       int64_t block = use.size("block");
       const Problem &p = use.problem;
       Dims shape{1, p.heads, blocks(p.q_len, block), blocks(p.k_len, block)};
       return masks::block_sparse(block, use.table<bool, 4>("map", shape, use.coin()));
     }},
    {"dense", "density=0.5", "random pairs",
     [](Use &use) {
       Dims shape{1, 1, use.problem.q_len, use.problem.k_len};
       return masks::dense(use.table<bool, 4>("visible", shape, use.coin()));
     }},
};

const Entry<Score> score_entries[] = {
    {"alibi", "", "a penalty for distance, with the usual slopes",
     [](Use &use) {
       auto slope = [heads = use.problem.heads](int64_t h) {
         return std::exp2(-8.0f * (h + 1) / heads);
       };
       return scores::alibi(use.table<float, 1>("slope", {use.problem.heads}, slope));
     }},
    {"softcap", "cap=50", "cap * tanh(s / cap)",
     [](Use &use) {
       return scores::soft_cap(
           use.values.scalar<float>(use.prefix + "cap", use.settings.at("cap")));
     }},
    {"relative_bias", "reach=128", "a random bias for each head and distance",
     [](Use &use) {
       int64_t reach = use.integer("reach", 0);
       Dims shape{use.problem.heads, 2 * reach + 1};
       return scores::relative_bias(use.table<float, 2>("bias", shape, use.values.normal()), reach);
     }},
    {"dense_bias", "", "a random bias for each pair",
     [](Use &use) {
       Dims shape{1, 1, use.problem.q_len, use.problem.k_len};
       return scores::dense_bias(use.table<BFloat16, 4>("bias", shape, use.values.normal()));
     }},
};

Settings parse_settings(std::string_view text) {
  Settings settings;
  std::istringstream items{std::string(text)};
  for (std::string item; std::getline(items, item, ',');) {
    const size_t equals = item.find('=');
    const std::optional<double> value = parse_number<double>(item.substr(equals + 1));
    if (equals == std::string::npos || !value)
      fail_argument("'", item, "' is not PARAMETER=NUMBER");
    settings[item.substr(0, equals)] = *value;
  }
  return settings;
}

/// `request` is "NAME" or "NAME:PARAMETER=VALUE,...".
template <class Made, size_t Count>
Made make(const Entry<Made> (&entries)[Count], const std::string &kind, size_t index,
          const std::string &request, const Problem &problem, Values &values) {
  size_t colon = request.find(':');
  std::string name = request.substr(0, colon);
  const Entry<Made> *entry = std::ranges::find(entries, name, &Entry<Made>::name);
  if (entry == std::end(entries)) {
    std::string known;
    for (const Entry<Made> &other : entries)
      known.append(known.empty() ? "" : ", ").append(other.name);
    fail_argument("there is no ", kind, " '", name, "'; choose from ", known);
  }

  Use use{problem, values, name + (index ? std::to_string(index) : "") + "_",
          parse_settings(entry->defaults)};
  if (colon != std::string::npos)
    for (const auto &[parameter, value] : parse_settings(request.substr(colon + 1))) {
      if (!use.settings.contains(parameter))
        fail_argument("the ", kind, " '", name, "' has no parameter '", parameter, "'; it takes ",
                      entry->defaults.empty() ? "none" : entry->defaults);
      use.settings[parameter] = value;
    }
  return entry->make(use);
}

void describe(std::ostream &text, const auto &entries) {
  for (const auto &entry : entries) {
    std::string usage(entry.name);
    if (!entry.defaults.empty())
      usage.append(":").append(entry.defaults);
    text << "  " << std::left << std::setw(49) << usage << entry.summary << '\n';
  }
}

} // namespace

Variant make_variant(const Problem &problem, Values &values) {
  Variant variant = problem.variant.empty() ? Variant() : load_variant(problem.variant);
  bind_parameters(variant, problem, values);
  for (size_t i = 0; i < problem.masks.size(); ++i) {
    Mask mask = make(mask_entries, "mask", i, problem.masks[i], problem, values);
    variant.mask = variant.mask.empty() ? mask : variant.mask && mask;
  }
  for (size_t i = 0; i < problem.scores.size(); ++i) {
    Score score = make(score_entries, "score function", i, problem.scores[i], problem, values);
    variant.score = variant.score.empty() ? score : chain(variant.score, score);
  }
  return variant;
}

std::string describe_catalog() {
  std::ostringstream text;
  describe(text << "Masks, with their parameters' defaults:\n", mask_entries);
  describe(text << "\nScore functions:\n", score_entries);
  return text.str();
}

} // namespace kiln::cli
