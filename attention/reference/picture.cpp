#include <kiln/picture.h>

#include "attention/reference/pair_function.h"
#include "attention/reference/parallel.h"
#include "kernels/tiling.h"
#include "support/message.h"

#include <array>
#include <iomanip>
#include <numeric>

namespace kiln {

using kernels::ceil_divide;

namespace {

constexpr int64_t max_length = int64_t{1} << 20;
constexpr int64_t max_tiles = int64_t{1} << 26;
constexpr int64_t max_terminal_cells = 64;
constexpr int64_t max_svg_cells = 256;

struct Style {
  TileKind kind;
  const char *name;
  const char *glyph;
  const char *colour;
};
constexpr std::array<Style, 3> styles{{{TileKind::skipped, "skipped", "· ", "#eceff3"},
                                       {TileKind::partial, "partial", "▒▒", "#f2a65a"},
                                       {TileKind::full, "full", "██", "#b5402a"}}};

const Style &style_of(TileKind kind) { return styles.at(static_cast<size_t>(kind)); }

void check_range(const char *name, int64_t value, int64_t least) {
  if (value < least || value > max_length)
    fail_argument("a picture's ", name, " must be from ", least, " to ", max_length, ", not ",
                  value);
}

/// A picture reduced to at most `most` cells a side, each a square of tiles.
struct Cells {
  Cells(const Picture &picture, int64_t most)
      : picture(picture),
        side(std::max<int64_t>(ceil_divide(std::max(picture.rows(), picture.columns()), most), 1)),
        rows(ceil_divide(picture.rows(), side)), columns(ceil_divide(picture.columns(), side)) {}

  TileKind at(int64_t row, int64_t column) const {
    const TileKind first = picture.tile(row * side, column * side);
    for (int64_t r = row * side; r < std::min((row + 1) * side, picture.rows()); ++r)
      for (int64_t c = column * side; c < std::min((column + 1) * side, picture.columns()); ++c)
        if (picture.tile(r, c) != first)
          return TileKind::partial;
    return first;
  }

  std::string note() const {
    return side == 1 ? "" : concat("  (", side, " x ", side, " tiles a cell)");
  }

  const Picture &picture;
  int64_t side;
  int64_t rows;
  int64_t columns;
};

std::string escaped_for_xml(std::string_view text) {
  std::string escaped;
  for (char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos)
      escaped += concat("&#", int{c}, ';');
    else // XML has no way to spell most control characters.
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return escaped;
}

/// Path data that covers every cell of this kind, with one rectangle for each run in a row.
std::string svg_runs(const Cells &cells, TileKind kind) {
  std::string path;
  for (int64_t row = 0; row < cells.rows; ++row) {
    for (int64_t first = 0, end = 0; first < cells.columns; first = ++end) {
      while (end < cells.columns && cells.at(row, end) == kind)
        ++end;
      if (end > first)
        path += concat('M', first, ' ', row, 'h', end - first, "v1H", first, 'z');
    }
  }
  return path;
}

} // namespace

Picture::Picture(const Mask &mask, const PictureFrame &frame, const Bindings &bindings)
    : frame_(frame) {
  check_range("q_len", frame.q_len, 0);
  check_range("k_len", frame.k_len, 0);
  check_range("tile_q", frame.tile_q, 1);
  check_range("tile_k", frame.tile_k, 1);
  rows_ = ceil_divide(frame.q_len, frame.tile_q);
  columns_ = ceil_divide(frame.k_len, frame.tile_k);
  if (rows_ * columns_ > max_tiles)
    fail_argument("a picture has at most ", max_tiles, " tiles, not ", rows_, " x ", columns_,
                  "; use larger tiles");
  tiles_.resize(rows_ * columns_);

  std::atomic<int64_t> visible_pairs = 0;
  reference::parallel_for(rows_, [&, function = reference::PairFunction(
                                         mask, frame.q_len, bindings)](int64_t row) mutable {
    const int64_t first_q = row * frame.tile_q;
    const int64_t queries = std::min(frame.tile_q, frame.q_len - first_q);
    std::vector<double> visible(frame.k_len, 1);
    std::vector<double> queries_that_see(frame.k_len);
    for (int64_t q = first_q; q < first_q + queries; ++q) {
      function.evaluate(frame.b, frame.h, q, visible);
      std::ranges::transform(visible, queries_that_see, queries_that_see.begin(), std::plus());
    }
    for (int64_t column = 0; column < columns_; ++column) {
      const auto first = queries_that_see.begin() + column * frame.tile_k;
      const int64_t keys = std::min(frame.tile_k, frame.k_len - column * frame.tile_k);
      const auto pairs = static_cast<int64_t>(std::reduce(first, first + keys));
      visible_pairs += pairs;
      tiles_[row * columns_ + column] = pairs == 0                ? TileKind::skipped
                                        : pairs == queries * keys ? TileKind::full
                                                                  : TileKind::partial;
    }
  });
  visible_pairs_ = visible_pairs;
}

Picture::Picture(const PictureFrame &frame, std::vector<TileKind> tiles, int64_t visible_pairs)
    : frame_(frame), rows_(ceil_divide(frame.q_len, frame.tile_q)),
      columns_(ceil_divide(frame.k_len, frame.tile_k)), visible_pairs_(visible_pairs),
      tiles_(std::move(tiles)) {}

TileKind Picture::tile(int64_t row, int64_t column) const {
  if (row < 0 || row >= rows_ || column < 0 || column >= columns_)
    fail_argument("a picture of ", rows_, " x ", columns_, " tiles has no tile (", row, ", ",
                  column, ")");
  return tiles_[row * columns_ + column];
}

int64_t Picture::count(TileKind kind) const { return std::ranges::count(tiles_, kind); }

double Picture::density() const {
  return tiles_.empty() ? 0
                        : static_cast<double>(visible_pairs_) /
                              static_cast<double>(frame_.q_len * frame_.k_len);
}

std::string Picture::summary() const {
  return concat(frame_.q_len, " x ", frame_.k_len, " in tiles of ", frame_.tile_q, " x ",
                frame_.tile_k, ": ", count(TileKind::skipped), " skipped, ",
                count(TileKind::partial), " partial, ", count(TileKind::full), " full; density ",
                std::fixed, std::setprecision(1), 100 * density(), '%');
}

std::string Picture::text() const {
  const Cells cells(*this, max_terminal_cells);
  std::string text;
  for (int64_t row = 0; row < cells.rows; ++row) {
    for (int64_t column = 0; column < cells.columns; ++column)
      text += style_of(cells.at(row, column)).glyph;
    if (text.ends_with(' '))
      text.pop_back();
    text += '\n';
  }
  for (const Style &style : styles)
    text += concat(style.kind == TileKind::skipped ? "" : "  ", style.glyph, ' ', style.name);
  return concat(text, cells.note(), '\n', summary(), '\n');
}

std::string Picture::svg(std::string_view title) const {
  constexpr int size = 512, margin = 16, line = 24;
  const Cells cells(*this, max_svg_cells);
  const double scale =
      size / static_cast<double>(std::max({cells.rows, cells.columns, int64_t{1}}));
  const int top = margin + line;
  const int bottom = top + static_cast<int>(scale * static_cast<double>(cells.rows));
  const auto label = [](int x, int y, const std::string &text) {
    return concat("<text x='", x, "' y='", y, "'>", text, "</text>\n");
  };

  std::string svg =
      concat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 ", size + 2 * margin, ' ',
             bottom + 2 * line + margin, "' font-family='sans-serif' font-size='12'>\n",
             "<rect width='100%' height='100%' fill='white'/>\n");
  svg +=
      label(margin, top - 10, concat("<tspan font-size='18'>", escaped_for_xml(title), "</tspan>"));
  int legend_x = margin;
  for (const Style &style : styles) {
    svg +=
        concat("<path fill='", style.colour, "' shape-rendering='crispEdges' transform='translate(",
               margin, ' ', top, ") scale(", scale, ")' d='", svg_runs(cells, style.kind), "'/>\n");
    svg += concat("<rect x='", legend_x, "' y='", bottom + line - 11,
                  "' width='12' height='12' fill='", style.colour, "'/>\n");
    svg += label(legend_x + 18, bottom + line, style.name);
    legend_x += 80;
  }
  if (cells.side > 1)
    svg += label(legend_x, bottom + line, cells.note());
  return svg + label(margin, bottom + 2 * line, summary()) + "</svg>\n";
}

} // namespace kiln
