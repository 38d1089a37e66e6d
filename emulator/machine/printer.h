#pragma once

#include "emulator/machine/fault.h"

#include <deque>
#include <map>
#include <string>
#include <vector>

namespace kiln::emulator {

/// Gathers the tiles that a cluster prints from the threads that hold their elements.
class Printer {
public:
  /// One `print` of the source, which may stand in several places of the PTX.
  struct Print {
    uint64_t number, rows, columns;
  };

  /// Warps may be several executions apart, so an element goes to the oldest tile that lacks it.
  /// Returns that tile's lines if it is now complete.
  std::optional<std::string> add(const Print &print, int32_t row, int32_t column, float value,
                                 Site site);

  /// Where a tile that still lacks elements was begun, if there is one.
  std::optional<Site> incomplete() const;

private:
  struct Tile {
    std::vector<float> values;
    size_t missing;
    Site site;
  };

  struct Queue {
    Print print;
    std::deque<Tile> tiles;
    size_t completed = 0;
    std::vector<size_t> arrivals; ///< For each element, since the start.
  };

  std::map<uint64_t, Queue> queues_; ///< By number.
};

} // namespace kiln::emulator
