// `// kiln.print NUMBER, ROWS, COLUMNS, row, column, value;` gives one element of a tile to print.
// It is a comment so that a GPU ignores it.

#include "emulator/instructions/instruction_set.h"
#include "emulator/machine/cluster.h"

#include <cstdio>

namespace kiln::emulator {
namespace {

std::string heading(const Warp &warp, const Printer::Print &print) {
  const Grid &grid = warp.cluster.grid;
  const ptx::Origin &origin = grid.kernel.code[warp.site().instruction].origin;
  const auto file = grid.kernel.files.find(origin.source.file);
  const std::string place = file == grid.kernel.files.end() || origin.source.line == 0
                                ? concat("PTX:", origin.ptx_line)
                                : concat(file->second, ":", origin.source.line);
  // The cluster's first block, whichever of them completes the tile.
  const auto [x, y, z] = warp.block.index;
  const uint64_t block = (uint64_t{z} * grid.blocks[1] + y) * grid.blocks[0] + x - warp.block.rank;
  return concat(place, ": block ", block, ": ", print.rows, "x", print.columns, "\n");
}

Action print_element(Decoder &d) {
  d.expect({"print"});
  const Printer::Print print{
      .number = d.immediate(0), .rows = d.immediate(1), .columns = d.immediate(2)};
  return [print, row = d.source(3, types::s32), column = d.source(4, types::s32),
          value = d.source(5, types::f32)](Warp &warp, Lanes active) {
    const PerLane<int32_t> rows = warp.registers.read_words<int32_t>(row);
    const PerLane<int32_t> columns = warp.registers.read_words<int32_t>(column);
    const PerLane<float> values = warp.registers.read_words<float>(value);
    for (const int lane : Each(active)) {
      if (const std::optional<std::string> lines = warp.cluster.printer.add(
              print, rows[lane], columns[lane], values[lane], warp.site())) {
        // One call, so that other host threads' tiles cannot come in between.
        std::fputs((heading(warp, print) + *lines).c_str(), stdout);
        std::fflush(stdout);
      }
    }
  };
}

} // namespace

InstructionSet print_instructions() { return {{"kiln", print_element}}; }

} // namespace kiln::emulator
