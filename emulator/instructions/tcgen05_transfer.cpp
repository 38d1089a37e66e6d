// tcgen05.ld and tcgen05.st, between a warp's registers and its quarter of tensor memory.

#include "emulator/instructions/members.h"
#include "emulator/instructions/tcgen05.h"
#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

using TensorUse = TensorAccess::Kind;

constexpr uint32_t max_registers = 128;

struct Cell {
  uint32_t row, column;
};

/// A lane's register stands for the cell `of_lane(lane)` plus `of_register(index)`.
struct TransferShape {
  uint32_t rows, columns, registers; ///< Of `.x1`. Further repeats lie to the right.
  Cell (*of_lane)(uint32_t);
  Cell (*of_register)(uint32_t);
  bool split = false; ///< Lanes 16 to 31 take the same shape again, some columns further on.
};

TransferShape decode_shape(Decoder &d) {
  const auto single = [](uint32_t) { return Cell{0, 0}; };
  // clang-format off
  return d.one_of<TransferShape>({
      {"32x32b",   {32, 1, 1, [](uint32_t l) { return Cell{l, 0}; }, single}},
      {"16x32bx2", {16, 1, 1, [](uint32_t l) { return Cell{l % 16, 0}; }, single, true}},
      {"16x64b",   {16, 2, 1, [](uint32_t l) { return Cell{l / 4 + l % 2 * 8, l / 2 % 2}; }, single}},
      {"16x128b",  {16, 4, 2, [](uint32_t l) { return Cell{l / 4, l % 4}; },
                              [](uint32_t i) { return Cell{i * 8, 0}; }}},
      {"16x256b",  {16, 8, 4, [](uint32_t l) { return Cell{l / 4, l % 4 * 2}; },
                              [](uint32_t i) { return Cell{i / 2 * 8, i % 2}; }}},
  });
  // clang-format on
}

class TensorTransfer {
public:
  TensorTransfer(Decoder &d, TensorUse kind) : kind_(kind) {
    d.expect({"sync", "aligned", "b32"});
    const bool loads = kind == TensorUse::load;
    const TransferShape shape = decode_shape(d);
    const auto repeats = d.one_of<uint32_t>({{"x1", 1},
                                             {"x2", 2},
                                             {"x4", 4},
                                             {"x8", 8},
                                             {"x16", 16},
                                             {"x32", 32},
                                             {"x64", 64},
                                             {"x128", 128}});
    const uint32_t count = shape.registers * repeats;
    d.require(count <= max_registers);
    packs_ = d.accept(loads ? "pack::16b" : "unpack::16b");
    address_ = d.address(loads ? 1 : 0, Space::generic);
    if (shape.split)
      second_half_ = d.immediate(loads ? 2 : 1);
    registers_ =
        loads ? d.results(0, types::b32, count) : d.sources(shape.split ? 2 : 1, types::b32, count);

    const uint32_t width = packs_ ? 2 : 1;
    const auto offset_of = [&](Cell cell) {
      return cell.row * TensorMemory::pitch + cell.column * width;
    };
    rows_ = shape.rows;
    columns_ = shape.columns * repeats * width;
    for (uint32_t lane = 0; lane < warp_size; ++lane)
      lane_offsets_[lane] = offset_of(shape.of_lane(lane)) + (lane < 16 ? 0 : second_half_);
    for (uint32_t i = 0; i < count; ++i)
      register_offsets_.push_back(offset_of(shape.of_register(i % shape.registers)) +
                                  i / shape.registers * shape.columns * width);
  }

  void operator()(Warp &warp) const {
    uint32_t *origin = touch(warp);
    for (size_t i = 0; i < registers_.size(); ++i) {
      PerLane<uint32_t> &words = warp.registers[registers_[i].slot];
      uint32_t *cells = origin + register_offsets_[i];
      if (kind_ == TensorUse::load)
        load(cells, words);
      else
        store(words, cells);
    }
  }

private:
  /// Checks and records the access, and returns the cell at its address.
  uint32_t *touch(Warp &warp) const {
    const TensorMemory::Address at(uniform(address_.read(warp.registers), "addresses"));
    const uint32_t first_own = warp.index_in_block % 4 * warp_size;
    if (at.row < first_own || at.row + rows_ > first_own + warp_size)
      throw Fault("out-of-bounds access", "this reaches lanes ", at.row, " to ", at.row + rows_ - 1,
                  " of tensor memory, but the warp has only ", first_own, " to ",
                  first_own + warp_size - 1);
    require_aligned(at.row, TensorMemory::band_rows, "the tensor-memory lane");

    TensorPipeline &pipeline = warp.tensor_pipeline();
    pipeline.check_allocated(all_lanes, at.column);
    const TensorAccess access = pipeline.issue_transfer(kind_);
    const TensorMemory::OrderCheck check_order = pipeline.order_check(all_lanes, access);
    const auto touch_band = [&](uint32_t row, uint32_t column) {
      return warp.block.tensor_memory.touch(row / TensorMemory::band_rows, column, columns_, access,
                                            check_order);
    };
    if (rows_ > TensorMemory::band_rows)
      touch_band(at.row + TensorMemory::band_rows, at.column);
    if (second_half_ != 0)
      touch_band(at.row, at.column + second_half_);
    return touch_band(at.row, at.column);
  }

  void load(const uint32_t *cells, PerLane<uint32_t> &words) const {
    for (int lane = 0; lane < warp_size; ++lane) {
      const uint32_t *cell = cells + lane_offsets_[lane];
      words[lane] = packs_ ? cell[1] << 16 | (cell[0] & 0xffff) : cell[0];
    }
  }

  void store(const PerLane<uint32_t> &words, uint32_t *cells) const {
    for (int lane = 0; lane < warp_size; ++lane) {
      uint32_t *cell = cells + lane_offsets_[lane];
      cell[0] = packs_ ? words[lane] & 0xffff : words[lane];
      if (packs_)
        cell[1] = words[lane] >> 16;
    }
  }

  TensorUse kind_;
  bool packs_; ///< A register stands for the low halves of two cells side by side.
  Address address_;
  std::vector<Operand> registers_;
  uint32_t rows_, columns_;
  uint16_t second_half_ = 0;
  PerLane<uint32_t> lane_offsets_;
  std::vector<uint32_t> register_offsets_;
};

} // namespace

Action tensor_load(Decoder &d) { return with_whole_warp(TensorTransfer(d, TensorUse::load)); }
Action tensor_store(Decoder &d) { return with_whole_warp(TensorTransfer(d, TensorUse::store)); }

} // namespace kiln::emulator
