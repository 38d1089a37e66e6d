// Prints docs/reference/gallery.md: every ready-made mask, drawn by evaluating it.

#include <kiln/device.h>
#include <kiln/masks.h>
#include <kiln/picture.h>

#include <array>
#include <iostream>
#include <random>

using namespace kiln;
using namespace kiln::masks;

namespace {

constexpr int length = 1024;
constexpr int tile = 64;

std::vector<Buffer> buffers;
std::vector<Binding> bindings;

/// A table whose i-th element in row-major order is `value(i)`.
template <class T, int Rank>
Table<T, Rank> table(const char *name, const Dims &shape, const std::function<int(int)> &value) {
  Buffer &buffer = buffers.emplace_back(Device::emulator(), dtype_of<T>(), shape);
  std::vector<int> values;
  for (int i = 0; i < buffer.tensor().elements(); ++i)
    values.push_back(value(i));
  bindings.push_back({name, buffer.write(values).tensor()});
  return Table<T, Rank>(name);
}

void show(const char *title, const char *note, const char *code, const Mask &mask) {
  const Picture picture(mask, {length, length, tile, tile}, bindings);
  std::cout << "\n## " << title << "\n\n"
            << note << "\n\n```cpp\n"
            << code << "\n```\n\n```text\n"
            << picture.text() << "```\n";
}

} // namespace

/// Prints the very code that it draws.
#define SHOW(title, note, ...) show(title, note, #__VA_ARGS__, __VA_ARGS__)

int main() {
  std::cout
      << "# Mask gallery\n\n"
         "The ready-made masks of `<kiln/masks.h>`, in `kiln::masks`. Queries run down and keys\n"
         "across. A skipped tile has no visible pair, and a full one no hidden pair.\n"
         "[The C++ guide](../guides/cpp.md) shows how to write and draw your own.\n\n"
         "`build/bin/gallery > docs/reference/gallery.md` writes this page.\n";

  std::mt19937 random;
  const std::array starts{0, 300, 400, 750};
  const auto doc = table<int, 2>("doc", {1, length}, [&](int i) {
    return (i >= starts[1]) + (i >= starts[2]) + (i >= starts[3]);
  });
  const auto start = table<int, 2>("start", {1, 4}, [&](int i) { return starts[i]; });
  const auto lengths = table<int, 1>("lengths", {1}, [](int) { return 700; });
  const auto is_global =
      table<bool, 1>("is_global", {length}, [](int i) { return i == 0 || i == 600; });
  const auto ancestor = table<bool, 2>("ancestor", {length, length}, [](int i) {
    int node = i / length + 1;
    while (node > i % length + 1)
      node /= 2;
    return node == i % length + 1;
  });
  const auto map = table<bool, 4>("map", {1, 1, 8, 8}, [&](int) { return random() % 3 == 0; });
  const auto lists =
      table<int, 4>("lists", {1, 1, 16, 3}, [&](int) { return static_cast<int>(random() % 16); });
  const auto visible = table<bool, 4>("visible", {1, 1, length, length}, [](int i) {
    const int y = i / length - length / 2, x = i % length - length / 2;
    return x * x + y * y < 400 * 400;
  });

  SHOW("Causal", "Each query sees the keys up to its own.", causal());
  SHOW("Sliding window", "The last 256 keys, the query's own among them.", sliding_window(256));
  SHOW("Band", "256 keys to the left and 100 to the right.", band(256, 100));
  SHOW("Streaming", "A window, and four attention sinks.", streaming(4, 256));
  SHOW("Prefix LM", "Every query sees the prefix. Its length may also be a table.", prefix_lm(300));
  SHOW("Chunked", "Any mask, repeated in each chunk.", chunked(256, causal()));
  SHOW("Dilated", "Every fourth key within 256.", dilated(256, 4));
  SHOW("Padding", "Here `lengths(b)` is 700.", padding(lengths));
  SHOW("Documents", "`doc(b, i)` is token i's document.", documents(doc) && causal());
  SHOW("Documents with an inner mask", "The inner mask counts from `start(b, id)`.",
       documents(doc, start, prefix_lm(128)));
  SHOW("Global tokens and a window", "Tokens 0 and 600 are global.", global_window(100, is_global));
  SHOW("Neighbourhood", "7 x 7 pixels of a 32 x 32 image.", neighbourhood({{32, 3}, {32, 3}}));
  SHOW("Neighbourhood, stored in tiles", "The same, with pixels stored in squares of 8 x 8.",
       neighbourhood({{32, 3, 8}, {32, 3, 8}}, GridOrder::tiled));
  SHOW("Neighbourhood, in Morton order", "The same, with pixels stored along the Z curve.",
       neighbourhood({{32, 3}, {32, 3}}, GridOrder::morton));
  SHOW("Neighbourhood in 3-D", "3 x 5 x 5 pixels of 4 frames of 16 x 16.",
       neighbourhood({{4, 1}, {16, 2}, {16, 2}}));
  SHOW("Block diffusion", "512 noised tokens, then their clean copies.", block_diffusion(512, 128));
  SHOW("Tree", "Each node of a binary tree sees the prefix and its ancestors.",
       tree(128, ancestor));
  SHOW("Block sparse", "A random map of blocks.", block_sparse(128, map));
  SHOW("Block lists", "Three random key blocks for each query block.", block_lists(64, lists, 3));
  SHOW("Dense", "Any boolean tensor. This one holds a disc.", dense(visible));
  SHOW("Combinations", "Masks combine with `&&`, `||` and `!`.",
       (causal() && !sliding_window(512)) || band(64, 64));
}
