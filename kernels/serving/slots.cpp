#include "kernels/serving/slots.h"

#include "kernels/tiling.h"
#include "support/message.h"

#include <kiln/faults.h>

#include <algorithm>

namespace kiln::kernels {
namespace {

// Exported kernels hold this fault's code, so neither its name nor its details may change.
const Fault wrong_slot("slots", [](std::span<const int64_t> details) {
  return concat("slots[", details[0], "] is ", details[1], ", but the cache has only ", details[2],
                " slots; enlarge it, or skip the token with a negative slot");
});

TableOf<Int, 1> slot_table(DType dtype) {
  if (dtype == DType::i64)
    return Table<int64_t, 1>("slots");
  return Table<int32_t, 1>("slots");
}

} // namespace

void fill_slots(const SlotClass &shape) {
  const TableOf<Int, 1> slots = slot_table(shape.slots);
  const Scalar<int32_t> heads("heads"), tokens("tokens");
  const int64_t column_tiles = ceil_divide(std::max(shape.dim, shape.v_dim), widest_slot_tile);

  const auto item = [&](Int column_tile, Int head, Int row_tile) {
    const Range rows{row_tile * slot_tile_m, slot_tile_m};
    const auto copy = [&](const std::string &name, int64_t dim, bool has_scales) {
      const Global From("new_" + name, shape.from, by_heads(dim)),
          To(name, shape.to, by_heads(dim));
      const auto place = [&](const Int &i) {
        const Int token = rows.first + i, page_size = To.extent(2), room = To.extent(0) * page_size;
        const Int given = select(token < tokens, slots(token), -1);
        const Int slot = checked(given, given >= room, wrong_slot.code(), {token, given, room});
        return To[slot / page_size][head].rows(slot % page_size, 1); // No page, no store.
      };
      const Range columns{
          column_tiles == 1 ? Int(0) : column_tile * widest_slot_tile,
          padded(static_cast<int>(std::min<int64_t>(dim, widest_slot_tile)), 16).size};
      const Tile tile = load(From[0][head], rows, columns);
      store_rows(place, columns.first,
                 has_scales ? tile / Table<float, 3>(name + "_scales")(0, head, 0) : tile);
    };
    copy("k", shape.dim, shape.has_k_scales);
    if (shape.v_dim != 0)
      copy("v", shape.v_dim, shape.has_v_scales);
  };
  work_loop({column_tiles, heads, ceil_divide(tokens, slot_tile_m)}, 1, item);
}

} // namespace kiln::kernels
