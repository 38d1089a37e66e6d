// What the planners find, seen through kernels that count the tiles and pairs that they visit.

#include "harness.h"

#include <kiln/loops.h>

#include <set>

namespace kiln::test {
namespace {

TEST(Planners, ServeWorkItemsThatTheDeviceLists) {
  constexpr int m = 128, n = 64, length = 512;
  // Each item is a sequence, its first row, and a range of keys.
  const std::vector<std::array<int, 4>> listed{
      {0, 0, 0, 512}, {1, 256, 64, 300}, {0, 384, 0, 128}, {1, 100, 90, 512}, {0, 200, 0, 512}};
  const auto document = [](int64_t b, int64_t token) { return token / (b == 0 ? 150 : 70); };
  const Table<int, 2> items("items"), doc("doc");
  const Table<int64_t, 1> count("count");
  const Global Pairs("pairs", DType::f32, {dynamic, 1}), Visits("visits", DType::f32, {dynamic, 1});

  const auto work = [&](const Int &item) {
    const Int b = items(item, 0);
    const auto sees = [&](const Int &q, const Int &k) {
      return k >= items(item, 2) && k < items(item, 3) && doc(b, q) == doc(b, k);
    };
    const auto add = [&](const Columns &keys, const Tile &pairs, const Tile &visits) {
      return std::tuple{pairs + row_sums(keys.mask(zeros(m, n) + 1, 0)), visits + 1};
    };
    const auto [pairs, visits] = loop(visible_tiles(sees, {items(item, 1), m}, length, length, n),
                                      std::tuple{zeros(m, 1), zeros(m, 1)}, add);
    store(Pairs, item * m, 0, pairs);
    store(Visits, item * m, 0, visits);
  };
  const Kernel kernel("listed", [&] { work_loop({min(Pairs.extent(0) / m, count(0))}, 1, work); });

  Memory memory;
  const int64_t room = std::ssize(listed);
  const Tensor list =
      memory.input(DType::i32, {room, 4}, [&](const Dims &i) { return listed[i[0]][i[1]]; });
  const Tensor ids =
      memory.input(DType::i32, {2, length}, [&](const Dims &i) { return document(i[0], i[1]); });
  // The last count wraps to a large positive i32, which must not lead outside the plan.
  for (auto [stored, done] : {std::pair{0., 0}, {4., 4}, {1000., 5}, {-3e9, 5}}) {
    const Tensor pairs = memory.input(DType::f32, {room * m, 1}, all(-1));
    const Tensor visits = memory.input(DType::f32, {room * m, 1}, all(-1));
    kernel.launch({items = list, doc = ids, count = memory.input(DType::i64, {1}, all(stored)),
                   Pairs = pairs, Visits = visits});

    std::vector<float> wanted_pairs(room * m, -1), wanted_visits(room * m, -1);
    for (int item = 0; item < done; ++item) {
      const auto [b, first, low, high] = listed[item];
      std::set<int> tiles;
      for (int row = 0; row < m; ++row) {
        wanted_pairs[item * m + row] = 0;
        for (int k = low; k < high; ++k)
          if (document(b, first + row) == document(b, k)) {
            ++wanted_pairs[item * m + row];
            tiles.insert(k / n);
          }
      }
      std::fill_n(&wanted_visits[item * m], m, tiles.size());
    }
    EXPECT_EQ(memory.values(pairs), wanted_pairs) << stored;
    EXPECT_EQ(memory.values(visits), wanted_visits) << stored;
  }
}

} // namespace
} // namespace kiln::test
