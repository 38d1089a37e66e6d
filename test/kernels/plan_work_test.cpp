// The work lists that a quarter of an H100's blocks would get for a quarter of a model's heads, in
// batches far too large to emulate. Only the planner runs, and blocks are then simulated as they
// take the items in order.

#include "kernels/forward/work_list.h"

#include <kiln/device.h>
#include <kiln/kernel.h>
#include <kiln/masks.h>

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <queue>
#include <random>

namespace kiln::kernels {
namespace {

constexpr int blocks = 33, heads = 8, group = 4, tile_n = 128, window_size = 4096;

struct Step {
  std::vector<int32_t> q_lens, k_lens;
  int window = 1 << 20;
};

struct Item {
  int64_t segment, token, head, first_key, end_key, part;
  int64_t tiles; ///< How many tiles of keys hold a visible pair.
  int64_t rows;
};

Buffer integers(const std::vector<int32_t> &values) {
  return Buffer(Device::best(), DType::i32, {std::ssize(values)}).write(values);
}

std::vector<Item> plan(const Step &step) {
  const bool is_mixed = std::ranges::max(step.q_lens) > 16;
  const ShapeClass shape{
      .dtype = DType::bf16,
      .dim = 8,
      .v_dim = 8,
      .group = group,
      .packing = {.packs_queries = true, .has_key_lengths = true, .page_divisor = 16},
      .has_few_queries = !is_mixed,
      .has_work_list = true};
  constexpr TileRows rows{128 / group, group};
  static const Scalar<int> window("window");
  static const Schedule main{{"tile_n", tile_n}, {"section_kib", 1024}};
  const Kernel planner("plan", [&] { plan_work(masks::sliding_window(window), shape, rows, main); },
                       {{"consumers", 2}, {"staged_store", 0}});

  std::vector<int32_t> offsets{0};
  std::partial_sum(step.q_lens.begin(), step.q_lens.end(), std::back_inserter(offsets));
  const int64_t count = std::ssize(step.q_lens);
  const int64_t room =
      (offsets.back() / rows.tokens + count) * (heads / group) + blocks * most_splits_per_block;
  const int64_t query_room = blocks * most_part_rows_per_block / 2;
  const Device device = Device::best();
  const Buffer q_offsets = integers(offsets), k_lengths = integers(step.k_lens),
               out(device, DType::bf16, {1, heads, offsets.back(), 8}),
               k(device, DType::bf16, {1, heads / group, 16, 8}),
               counts(device, DType::i32, {1, work_list_columns}),
               items(device, DType::i32, {room, work_list_columns}),
               queries(device, DType::i32, {query_room, work_list_columns});
  const std::vector<Binding> bindings{{"out", out},
                                      {"k", k},
                                      {"q_offsets", q_offsets},
                                      {"k_lengths", k_lengths},
                                      {"listed_totals", counts},
                                      {"listed_items", items},
                                      {"listed_queries", queries},
                                      {"sequence_count", count},
                                      {"page_count", int64_t{8192}},
                                      {"merged_run_bits", int64_t{merged_run_bits}},
                                      {"resident_blocks", int64_t{blocks}},
                                      window = step.window};
  planner.launch(bindings);

  const std::vector<int64_t> totals = counts.ints(), listed = items.ints();
  EXPECT_LT(totals[0], room);
  EXPECT_LE(totals[2], blocks * most_part_rows_per_block);
  std::vector<Item> result;
  for (int64_t i = 0; i < totals[0]; ++i) {
    const int64_t *row = &listed[i * work_list_columns];
    const int64_t tokens = std::min<int64_t>(row[1] - row[3], rows.tokens);
    const int64_t position = row[3] + row[2] - row[1];
    const int64_t first = std::max(row[5], position - step.window + 1) / 16 * 16;
    const int64_t keys = std::max<int64_t>(std::min(row[6], position + tokens) - first, 0);
    result.push_back({row[0], row[3], row[4], row[5], row[6], row[7], (keys + tile_n - 1) / tile_n,
                      tokens * group});
  }
  return result;
}

/// When the last block ends, over when it would if all ended together.
double unevenness(const std::vector<Item> &items) {
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> ends(
      {}, std::vector<int64_t>(blocks));
  int64_t total = 0, last = 0;
  for (const Item &item : items) {
    const int64_t end = ends.top() + item.tiles;
    ends.pop();
    ends.push(end);
    total += item.tiles;
    last = std::max(last, end);
  }
  return static_cast<double>(last * blocks) / static_cast<double>(total);
}

void expect_each_key_once(const Step &step, const std::vector<Item> &items) {
  std::map<std::array<int64_t, 3>, std::multimap<int64_t, int64_t>> ranges;
  for (const Item &item : items)
    ranges[{item.segment, item.token, item.head}].emplace(item.first_key, item.end_key);
  size_t tiles = 0;
  for (const int32_t length : step.q_lens)
    tiles += (length + 31) / 32 * (heads / group);
  EXPECT_EQ(ranges.size(), tiles);
  for (const auto &[tile, splits] : ranges) {
    int64_t covered = 0;
    for (const auto &[first, end] : splits)
      EXPECT_EQ(first, std::exchange(covered, end));
    EXPECT_GE(covered, step.k_lens.at(tile[0] - 1));
  }
}

/// Decodes whose lengths have the long tail of real traffic.
Step decodes(int count, uint32_t seed) {
  std::mt19937 random(seed);
  Step step{std::vector(count, 1)};
  for (int i = 0; i < count; ++i) {
    const uint32_t shortest = 64U << std::countr_one(random() % 512);
    step.k_lens.push_back(static_cast<int32_t>(16 * (shortest + random() % shortest) / 4));
  }
  return step;
}

Step with_first(Step step, int queries, int keys) {
  step.q_lens[0] = queries;
  step.k_lens[0] = keys;
  return step;
}

TEST(WorkList, BlocksEndTogether) {
  const Step short_ones{std::vector(32, 1), std::vector(32, 500)};
  Step speculative = decodes(32, 3);
  speculative.q_lens.assign(32, 4);
  for (const Step &step : {decodes(64, 1), decodes(700, 2), with_first(short_ones, 1, 100000),
                           speculative, with_first(decodes(128, 4), 2048, 6144),
                           with_first(decodes(64, 5), 200, 60000), Step{{2048}, {32768}}}) {
    const std::vector<Item> items = plan(step);
    expect_each_key_once(step, items);
    // Without splits the third is 14. Blocks that memory bounds also speed up as others end.
    EXPECT_LT(unevenness(items), 1.15) << step.q_lens.size() << " sequences";
  }
}

TEST(WorkList, AWindowSplitsOnlyWhatItShows) {
  const Step step{{1, 1}, {131072, 70001}, window_size};
  const std::vector<Item> items = plan(step);
  expect_each_key_once(step, items);
  EXPECT_GT(items.size(), blocks * 3 / 4);
  EXPECT_THAT(items, testing::Each(testing::Field(&Item::tiles, testing::Le(5))));
}

TEST(WorkList, WorkThatIsEvenAlreadyIsNotSplit) {
  for (const Step &step : {Step{std::vector(64, 1), std::vector(64, 4096)}, Step{{512}, {32768}}})
    EXPECT_THAT(plan(step), testing::Each(testing::Field(&Item::part, -1)));
}

TEST(WorkList, ALongCachedPrefixStartsBeforeAFreshPrompt) {
  const Step step{{4096, 32}, {4096, 60000}};
  const std::vector<Item> items = plan(step);
  expect_each_key_once(step, items);
  EXPECT_EQ(items.front().segment, 2);
}

TEST(WorkList, APrefillRunsBesideTheDecodes) {
  const std::vector<Item> items = plan(with_first(decodes(128, 4), 2048, 6144));
  const auto is_prefill = [](const Item &item) { return item.segment == 1; };
  const auto last = std::ranges::find_if(items.rbegin(), items.rend(), is_prefill).base();
  for (auto wave = items.begin(); last - wave >= 2 * blocks; wave += blocks) {
    const auto prefills = std::count_if(wave, wave + 2 * blocks, is_prefill);
    EXPECT_GE(prefills, blocks / 4);
    EXPECT_LE(prefills, blocks * 3 / 2);
  }
  EXPECT_GT(items.end() - last, blocks) << "no short items are left to even out the end";
}

} // namespace
} // namespace kiln::kernels
