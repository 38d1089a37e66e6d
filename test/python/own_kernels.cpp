// Routines for test_own_kernels.py, in one file so that it is built once.

#include <kiln/faults.h>
#include <kiln/routine.h>

#include <cstdlib>

using namespace kiln;

namespace {

Global matrix(const char *name, DType dtype = DType::bf16) { return {name, dtype, {dynamic, 64}}; }

const Global X = matrix("x"), Y = matrix("y"), Out = matrix("out"), Square = matrix("square"),
             DOut = matrix("dout"), DX = matrix("dx"), Total = matrix("total", DType::f32);
const Scalar<int> rows("rows"), copies("copies");
const Scalar<float> factor("factor");

template <class Body>
Kernel by_tiles(const char *name, const Int &count, const Body &body) {
  return Kernel(name, [&] {
    work_loop({(count + 63) / 64}, 1, [&](Int tile) { body(Range{tile * 64, 64}, Range{0, 64}); });
  });
}

Kernel squares() {
  return by_tiles("squares", X.extent(0), [](Range down, Range all) {
    const Tile x = load(X, down, all);
    store(Square, down.first, 0, x * x);
  });
}

/// out = factor x^2 + y, from the squares.
Kernel combines() {
  return by_tiles("combines", X.extent(0), [](Range down, Range all) {
    store(Out, down.first, 0, load(Square, down, all) * factor + load(Y, down, all));
  });
}

Routine chain() {
  return Routine("chain", {.inputs = {{X, {rows, 64}}, {Y, {rows, 64}}},
                           .outputs = {{Out, {rows, 64}}},
                           .temporaries = {{Square, {rows, 64}}},
                           .requirements = {{rows % 7 != 3 || rows < 5, "3 modulo 7 is refused"}},
                           .kernels = {squares(), combines()}});
}

/// The same with the squares as an output, and with a gradient for x alone.
Routine trained() {
  const Kernel gradient = by_tiles("gradient", X.extent(0), [](Range down, Range all) {
    store(DX, down.first, 0, load(DOut, down, all) * load(X, down, all) * (2 * factor));
  });
  return Routine("trained",
                 {.outputs = {{Out, {X.extent(0), 64}}, {Square, {X.extent(0), 64}}},
                  .kernels = {squares(), combines()},
                  .backward = Routine("trained_backward", {.outputs = {{DX, {X.extent(0), 64}}},
                                                           .kernels = {gradient}})});
}

/// Adds the tiles of x, each to the tile of `total` that its number modulo `copies` gives.
Routine folds() {
  const Fault none("no copies", [](std::span<const int64_t>) { return ""; });
  const Kernel kernel = by_tiles("folds", X.extent(0), [&](Range down, Range all) {
    const Int count = checked(copies, copies == 5, none.code(), {copies, 7});
    store_add(Total, down.first / 64 % count * 64, 0, load(X, down, all));
  });
  return Routine("folds", {.outputs = {{Total, {min(copies, (X.extent(0) + 63) / 64) * 64, 64}}},
                           .kernels = {kernel}});
}

/// Doubles and transposes each tile of x in place, and counts the tiles.
Routine flips() {
  const Global Count("count", DType::i32, {1, 1});
  const Kernel kernel = by_tiles("flips", X.extent(0), [&](Range down, Range all) {
    store(X, down.first, 0, transpose(load(X, down, all) * 2));
    fetch_add(Count, 0, 0, 1);
  });
  return Routine("flips", {.outputs = {{Count, {1, 1}}}, .kernels = {kernel}});
}

/// The products of x's rows with the first 64 of y's, in int8.
Routine pairs() {
  const Global Left = matrix("x", DType::i8), Right = matrix("y", DType::i8),
               Sums = matrix("sums", DType::i32), Clipped = matrix("clipped", DType::i8);
  const Kernel kernel = by_tiles("pairs", Left.extent(0), [&](Range down, Range all) {
    const Tile sums = dot(load(Left, down, all), transpose(load(Right, all, all)));
    store(Sums, down.first, 0, sums);
    store(Clipped, down.first, 0, sums / 256);
  });
  return Routine("pairs",
                 {.outputs = {{Sums, {Left.extent(0), 64}}, {Clipped, {Left.extent(0), 64}}},
                  .kernels = {kernel}});
}

Routine mistaken(const Constants &constants) {
  switch (constants.integer("mistake")) {
  case 0:
    return by_tiles("k", 1, [](Range down, Range all) {
      store(Out, 0, 0, load(X, down, all) + zeros(128, 64)); // mistake 0
    });
  case 1:
    return Routine("r", {.outputs = {{Out, {Int(factor), 64}}}, // mistake 1
                         .kernels = {combines()}});
  case 2:
    return Routine("r", {.outputs = {{Out, {rows, 32}}}, .kernels = {combines()}}); // mistake 2
  case 3:
    return Routine("r",
                   {.temporaries = {{Square, {rows, 64}}}, .kernels = {combines(), squares()}});
  case 4:
    return Routine("r", {.kernels = {combines()}, .backward = chain()}); // mistake 4
  case 5:
    return Routine(
        "r", {.outputs = {{Square, {rows, 64}}}, .kernels = {squares()}, .backward = chain()});
  case 6:
    std::abort();
  case 7:
    std::exit(0);
  default:
    return std::vector<Kernel>().at(0);
  }
}

} // namespace

KILN_ROUTINE(squares);
KILN_ROUTINE(chain);
KILN_ROUTINE(trained);
KILN_ROUTINE(folds);
KILN_ROUTINE(flips);
KILN_ROUTINE(pairs);
KILN_ROUTINE(mistaken);

int main() { return 1; } // Kiln passes over this.
