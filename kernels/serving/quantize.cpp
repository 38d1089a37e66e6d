#include "kernels/serving/quantize.h"

#include "kernels/tiling.h"

#include <kiln/attention.h>

#include <bit>
#include <cmath>

namespace kiln::kernels {
namespace {

constexpr int token_tile = Scales::block, dim_tile = quantize_tile_n;

/// The rotation is block-diagonal, with a block for each set bit of `dim`, the largest first.
/// Returns `of_size(size)` for the block that holds `column`, and 0 past the last.
template <class Traced, class OfSize>
Traced by_block(int64_t dim, const Int &column, const OfSize &of_size) {
  Traced result = 0;
  for (int64_t end = dim; end != 0; end &= end - 1)
    result = select(column < end, Traced(of_size(end & -end)), result);
  return result;
}

/// One bit of a hash. Quantized tensors may be stored, so it must never change.
Int random_bit(const Int &i) {
  const Int mixed = ((i + 1) * 0x9E3779B1) & 0xFFFFFFFF;
  return (((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) >> 23) & 1;
}

/// The sign at (i, j) of the rotation. Each block is a Sylvester-Hadamard matrix whose rows have
/// random signs.
Float hadamard_sign(int64_t dim, const Int &i, const Int &j) {
  Int parity = i & j;
  for (uint64_t shift =
           std::bit_floor(std::bit_width(static_cast<uint64_t>(dim - 1)) - uint64_t{1});
       shift != 0; shift /= 2)
    parity = parity ^ (parity >> shift);
  const Int size = by_block<Int>(dim, j, [](int64_t each) { return each; });
  return select((i ^ j) < size, select((parity & 1) == random_bit(i), Float(1), Float(-1)), 0);
}

/// Calls `use(b, h, block, first column, tile)` for each tile of what is quantized. Every scale has
/// at least one tile, even if the input is empty.
template <class Use>
void for_each_tile(const QuantizeClass &shape, const Use &use) {
  const Global X("x", shape.dtype, by_heads(shape.dim));
  const Int blocks = max(ceil_divide(X.extent(2), token_tile), 1);
  work_loop({ceil_divide(shape.dim, dim_tile), max(X.extent(1), 1), blocks, max(X.extent(0), 1)}, 1,
            [&](Int column_tile, Int h, Int block, Int b) {
              const Range rows{block * token_tile, token_tile},
                  columns{column_tile * dim_tile, dim_tile};
              if (!shape.hadamard)
                return use(b, h, block, columns.first, load(X[b][h], rows, columns));

              const auto sign = [&](Int i, Int j) { return hadamard_sign(shape.dim, i, j); };
              const auto add = [&](const Columns &inner, const Tile &sum) {
                // bf16 has f32's range, and twice the bits of the result.
                const DType dtype = shape.dtype == DType::f32 ? DType::bf16 : shape.dtype;
                return dot(cast(load(X[b][h], rows, inner), dtype),
                           cast(tabulate(inner, columns, sign), dtype), sum);
              };
              const auto normalize = [&](Float x, Int, Int j) {
                return x * by_block<Float>(shape.dim, j, [](int64_t size) {
                         return 1 / std::sqrt(static_cast<double>(size));
                       });
              };
              const Tile sums = loop(tiles(shape.dim, dim_tile), zeros(token_tile, dim_tile), add);
              use(b, h, block, columns.first, map_at(0, columns.first, sums, normalize));
            });
}

} // namespace

void find_maxima(const QuantizeClass &shape) {
  const Global Maxima("maxima", DType::f32, {dynamic, dynamic, dynamic});
  for_each_tile(shape, [&](Int b, Int h, Int block, Int, const Tile &x) {
    const auto always = [](const Int &index) { return [=](auto...) { return index; }; };
    scatter_max_abs(Maxima,
                    {0, 0, zeros(token_tile, dim_tile), {always(b), always(h), always(block)}}, x);
  });
}

void divide_by_scales(const QuantizeClass &shape) {
  // The least scale keeps the product of two scales and the softmax's scale a normal number.
  constexpr float least_scale = 0x1p-40F, largest_e4m3 = 448;
  const Table<float, 3> maxima("maxima");
  const Global Out("out", DType::e4m3, by_heads(shape.dim));
  const Global Factors("scales", DType::f32, {dynamic, dynamic, dynamic});
  for_each_tile(shape, [&](Int b, Int h, Int block, Int column, const Tile &x) {
    const Float exact = maxima(b, h, block) / largest_e4m3;
    const Float scale = select(exact < least_scale, least_scale, exact); // A NaN stays.
    store(Out[b][h], block * token_tile, column, x * (1 / scale));
    // Of the tiles that share a scale, only the first is within the tensor's extents.
    store(Factors[b].rows(h, Int(column == 0)), 0, block, zeros(1, 1) + scale);
  });
}

} // namespace kiln::kernels
