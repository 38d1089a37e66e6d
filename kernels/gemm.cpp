#include "kernels/gemm.h"

#include "kernels/tiling.h"

namespace kiln::kernels {

void gemm(const Epilogue &epilogue, DType dtype, const Schedule &schedule) {
  const Global A("a", dtype, {dynamic, dynamic});
  const Global B("b", dtype, {dynamic, dynamic});
  const Global Out("out", dtype, {dynamic, dynamic});

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n"), k = *schedule.get("tile_k");
  const Int depth = A.extent(1);
  const Int row_tiles = ceil_divide(A.extent(0), m), column_tiles = ceil_divide(B.extent(0), n);
  const Int panels_in_l2 = *schedule.get("section_kib") * 1024 / (depth * (n * size_of(dtype)));

  work_loop({row_tiles, column_tiles}, max(min(panels_in_l2, column_tiles), 1), [&](Int i, Int j) {
    const Range rows{i * m, m}, columns{j * n, n};
    Tile sums = loop(tiles(depth, k), zeros(m, n), [&](const Columns &inner, const Tile &acc) {
      return dot(load(A, rows, inner), transpose(load(B, columns, inner)), acc);
    });
    if (!epilogue.empty())
      sums = map_at(rows.first, columns.first, sums, epilogue);
    store(Out, rows.first, columns.first, sums);
  });
}

} // namespace kiln::kernels
