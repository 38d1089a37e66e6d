#pragma once

#include <kiln/bindings.h>
#include <kiln/variant.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

enum class TileKind : uint8_t {
  skipped, ///< No pair is visible, so a kernel need not visit the tile.
  partial, ///< A kernel must mask it pair by pair.
  full,    ///< Every pair is visible.
};

/// One head of one sequence, cut into tiles.
struct PictureFrame {
  int64_t q_len = 1024;
  int64_t k_len = 1024;
  int64_t tile_q = 128;
  int64_t tile_k = 128;
  int64_t b = 0;
  int64_t h = 0;
};

/// A mask's tiles, found by evaluating every pair on the host. Tables must be in host memory.
class KILN_API Picture {
public:
  Picture(const Mask &mask, const PictureFrame &frame, const Bindings &bindings = {});
  /// Takes tiles that are already classified, row by row. For Kiln's own use.
  Picture(const PictureFrame &frame, std::vector<TileKind> tiles, int64_t visible_pairs);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  TileKind tile(int64_t row, int64_t column) const;
  int64_t count(TileKind kind) const;

  int64_t visible_pairs() const { return visible_pairs_; }
  /// The fraction of all pairs that are visible.
  double density() const;

  /// For a UTF-8 terminal: the tiles, a legend, and a line of sizes, counts and density.
  std::string text() const;
  std::string svg(std::string_view title) const;

private:
  std::string summary() const;

  PictureFrame frame_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t visible_pairs_ = 0;
  std::vector<TileKind> tiles_;
};

} // namespace kiln
