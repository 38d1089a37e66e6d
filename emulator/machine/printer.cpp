#include "emulator/machine/printer.h"

#include <array>
#include <cstdio>

namespace kiln::emulator {
namespace {

constexpr std::string_view invalid = "invalid print";
constexpr uint64_t max_extent = 1024;

std::string format(const std::vector<float> &values, size_t columns) {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    std::array<char, 32> digits;
    text.append(digits.data(), std::snprintf(digits.data(), digits.size(), "%g", values[i]));
    text += (i + 1) % columns == 0 ? '\n' : ' ';
  }
  return text;
}

} // namespace

std::optional<std::string> Printer::add(const Print &print, int32_t row, int32_t column,
                                        float value, Site site) {
  const auto [number, rows, columns] = print;
  if (rows > max_extent || columns > max_extent)
    throw Fault(invalid, "a tile of ", rows, "x", columns, " has more than ", max_extent,
                " rows or columns");
  if (static_cast<uint32_t>(row) >= rows || static_cast<uint32_t>(column) >= columns)
    throw Fault(invalid, "a tile of ", rows, "x", columns, " has no element (", row, ", ", column,
                ")");
  Queue &queue = queues_[number];
  if (queue.arrivals.empty()) {
    queue.print = print;
    queue.arrivals.resize(rows * columns);
  } else if (queue.print.rows != rows || queue.print.columns != columns) {
    throw Fault(invalid, "print ", number, " had a tile of ", queue.print.rows, "x",
                queue.print.columns, " before");
  }

  const size_t element = row * columns + column;
  const size_t age = queue.arrivals[element]++ - queue.completed;
  if (age == queue.tiles.size())
    queue.tiles.push_back(
        {.values = std::vector<float>(rows * columns), .missing = rows * columns, .site = site});
  Tile &tile = queue.tiles[age];
  tile.values[element] = value;
  if (--tile.missing != 0)
    return std::nullopt;
  // Elements fill the older tiles first, so a complete tile is the oldest.
  std::string text = format(tile.values, columns);
  queue.tiles.pop_front();
  ++queue.completed;
  return text;
}

std::optional<Site> Printer::incomplete() const {
  for (const auto &[number, queue] : queues_)
    if (!queue.tiles.empty())
      return queue.tiles.front().site;
  return std::nullopt;
}

} // namespace kiln::emulator
