// The host's survey of a mask's tiles, against pictures that evaluate every pair.

#include "attention/survey/survey.h"
#include "test/helpers/evaluate.h"

#include <numeric>
#include <random>

namespace kiln::test {
namespace {

struct Surveyed {
  Surveyed(const Mask &mask, const PictureFrame &frame, const Bindings &bindings = {},
           int64_t budget = attention::survey_budget)
      : columns((frame.k_len - 1) / frame.tile_k + 1),
        kinds(((frame.q_len - 1) / frame.tile_q + 1) * columns) {
    const auto record = [&](const attention::Box &box, TileKind kind) {
      for (int64_t q = box[0].first; q < box[0].end; q += frame.tile_q)
        for (int64_t k = box[1].first; k < box[1].end; k += frame.tile_k, ++visited)
          kinds.at(q / frame.tile_q * columns + k / frame.tile_k) = kind;
    };
    is_exact = attention::survey_tiles(mask, frame, bindings, record, budget);
  }

  int64_t columns;
  std::vector<TileKind> kinds;
  int64_t visited = 0;
  bool is_exact;
};

constexpr PictureFrame ragged_frame{.q_len = 610, .k_len = 700, .tile_q = 48, .tile_k = 32};

testing::AssertionResult is_surveyed_exactly(const Mask &mask, const Bindings &bindings = {}) {
  const Picture picture(mask, ragged_frame, bindings);
  const Surveyed found(mask, ragged_frame, bindings);
  for (int64_t tile = 0; tile < std::ssize(found.kinds); ++tile)
    if (found.kinds[tile] != picture.tile(tile / found.columns, tile % found.columns))
      return testing::AssertionFailure() << "tile " << tile << " differs in\n" << picture.text();
  return testing::AssertionResult(found.is_exact &&
                                  found.visited + picture.count(TileKind::skipped) ==
                                      std::ssize(found.kinds));
}

TEST(Survey, AgreesWithPictures) {
  const masks::Axis side{.extent = 9, .radius = 1};
  for (const Mask &mask :
       {Mask(), !Mask(), masks::sliding_window(70), masks::dilated(200, 97),
        masks::block_diffusion(350, 10), masks::neighbourhood({side, side, side})})
    EXPECT_TRUE(is_surveyed_exactly(mask));
  EXPECT_TRUE(is_surveyed_exactly([](Position p) { return p.q * p.k % 1009 == 77; }));
  EXPECT_TRUE(is_surveyed_exactly([](Position p) { return sqrt(Float(p.q * p.k)) < 200.5F; }));
}

TEST(Survey, TellsApartValuesThatDoublesCannot) {
  std::vector<int64_t> ids(700);
  std::vector<float> places(700);
  for (int i = 0; i < 700; ++i) {
    ids[i] = (int64_t{1} << 60) + i / 100 + (i == 333);
    places[i] = i == 50 ? NAN : i == 400 ? INFINITY : 0.1F * i;
  }
  const Table<int64_t, 1> id("id");
  const Table<float, 1> place("place");
  const std::vector bindings{id = Tensor(ids.data(), {700}), place = Tensor(places.data(), {700})};
  EXPECT_TRUE(is_surveyed_exactly([&](Position p) { return id(p.q) == id(p.k); }, bindings));
  EXPECT_TRUE(is_surveyed_exactly([&](Position p) { return place(p.k) <= place(p.q); }, bindings));
  EXPECT_TRUE(is_surveyed_exactly(
      [&](Position p) { return !(abs(place(p.k) - place(p.q)) > 9.6F); }, bindings));
}

TEST(Survey, SkipsNoVisibleTileWhenItGivesUp) {
  const Mask mask = masks::causal() && [](Position p) { return p.q * p.k % 10007 == 77; };
  const Surveyed exact(mask, ragged_frame), hasty(mask, ragged_frame, {}, 20'000);
  EXPECT_FALSE(hasty.is_exact);
  EXPECT_GT(hasty.visited, exact.visited);
  for (size_t tile = 0; tile < exact.kinds.size(); ++tile)
    EXPECT_THAT(hasty.kinds[tile], testing::AnyOf(exact.kinds[tile], TileKind::partial));
}

TEST(Survey, HasTheBudgetForLongBlockMapsAndVideos) {
  constexpr int64_t length = 131072, blocks = length / 64;
  constexpr PictureFrame frame{.q_len = length, .k_len = length, .tile_q = 128, .tile_k = 64};
  std::vector<uint8_t> kept(blocks * blocks);
  std::mt19937 random;
  int64_t wanted = 0;
  for (int64_t row = 0; row < blocks; row += 2)
    for (int64_t column = 0; column <= row; ++column)
      wanted += kept[(row + column % 2) * blocks + column] = random() % 10 == 0;
  const Table<bool, 4> map("map");
  const Surveyed sparse(masks::causal() && masks::block_sparse(64, map), frame,
                        {map = Tensor(kept.data(), DType::boolean, {1, 1, blocks, blocks})});
  EXPECT_TRUE(sparse.is_exact);
  EXPECT_EQ(sparse.visited, wanted);

  // Tiles straddle the frames and their lines.
  const Mask video = masks::neighbourhood(
      {{.extent = 36, .radius = 3}, {.extent = 45, .radius = 3}, {.extent = 80, .radius = 3}});
  EXPECT_TRUE(Surveyed(video, {.q_len = 36 * 45 * 80, .k_len = 36 * 45 * 80}).is_exact);
}

TEST(Survey, CountsTilesByCellOverSequencesAndHeads) {
  const Tensor rows(nullptr, DType::bf16, {2, 3, 128, 8});
  const AttentionArguments call{.q = rows, .k = rows, .v = rows, .out = rows};
  std::vector<int64_t> counts(4, -1);
  const auto count = [&](const Mask &mask, int64_t tile = 16) {
    attention::count_tiles(mask, call, {}, tile, Tensor(counts.data(), {2, 2}));
    return counts;
  };
  EXPECT_THAT(count(masks::causal()), testing::ElementsAre(6 * 10, 0, 6 * 16, 6 * 10));
  // Only head 2 of sequence 1 sees past the first cell's keys.
  EXPECT_THAT(count([](Position p) { return p.k < 32 * (p.b + p.h); }),
              testing::ElementsAre(4 * (2 + 4 + 2 + 4 + 4), 4 * 2, 4 * 16, 4 * 2));
  EXPECT_THAT([&] { count({}, 48); }, throws(ErrorKind::argument, "whole tiles of 48"));
}

} // namespace
} // namespace kiln::test
