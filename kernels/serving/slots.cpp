#include "kernels/serving/slots.h"

#include "kernels/faults.h"

namespace kiln::kernels {
namespace {

TableOf<Int, 1> slot_table(DType dtype) {
  if (dtype == DType::i64)
    return Table<int64_t, 1>("slots");
  return Table<int32_t, 1>("slots");
}

} // namespace

void fill_slots(const SlotClass &shape) {
  const TableOf<Int, 1> slots = slot_table(shape.slots);
  const Scalar<int32_t> heads("heads"), tokens("tokens");

  const auto item = [&](Int column_tile, Int head, Int row_tile) {
    const Range rows{row_tile * slot_tile_m, slot_tile_m};
    const auto copy = [&](const std::string &name, int dim, bool has_scales, bool checks) {
      const Global From("new_" + name, shape.from, by_heads(dim)),
          To(name, shape.to, by_heads(dim));
      const auto place = [&](const Int &i) {
        const Int token = rows.first + i, page_size = To.extent(2), room = To.extent(0) * page_size;
        const Int given = select(token < tokens, slots(token), -1);
        // The clamps make this a division of 32 bits. Nothing is stored to a page outside the pool.
        const Int slot = clamp(given, 0, most_slots), size = max(page_size, 1);
        const Int h = checks ? checked_slot(head, token, given, room) : head;
        return To[select(given < 0, -1, slot / size)][h].rows(slot % size, 1);
      };
      const Range columns{shape.column_tiles() == 1 ? Int(0) : column_tile * shape.tile_n(),
                          padded(std::min(dim, shape.tile_n()), 16).size};
      const Tile tile = load(From[0][head], rows, columns);
      store_rows(place, columns.first,
                 has_scales ? tile * (1 / Table<float, 3>(name + "_scales")(0, head, 0)) : tile);
    };
    copy("k", shape.dim, shape.has_k_scales, /*checks=*/true);
    if (shape.v_dim != 0)
      copy("v", shape.v_dim, shape.has_v_scales, /*checks=*/false);
  };
  work_loop({shape.column_tiles(), heads, ceil_divide(tokens, slot_tile_m)}, 1, item);
}

} // namespace kiln::kernels
