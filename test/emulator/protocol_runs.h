// The least kernels that make the compiler emit one protocol each.
#pragma once

#include "test/emulator/kernel_run.h"

#include <kiln/device.h>
#include <kiln/loops.h>

#include <algorithm>
#include <vector>

namespace kiln::emulator::test {

/// A run whose right output has one value throughout.
class ProtocolRun : public KernelRun {
public:
  bool is_accurate() const final {
    return std::ranges::all_of(out_.floats(), [&](float value) { return value == expected_; });
  }

protected:
  static constexpr int side = 64;

  ProtocolRun(Target target, float expected) : KernelRun(target), expected_(expected) {}

  static Buffer matrix(DType dtype, int rows) { return {Device::emulator(), dtype, {rows, side}}; }
  static Global global(std::string_view name, DType dtype) {
    return {name, dtype, {dynamic, side}};
  }

  mutable Buffer out_ = matrix(DType::f32, side);

private:
  float expected_;
};

/// Three blocks each store a part, and the last to arrive adds them up.
class LastArriverRun final : public ProtocolRun {
public:
  explicit LastArriverRun(Target target) : ProtocolRun(target, 1 + 2 + 3) {
    compile({{"dynamic_order", 0}, {"staged_store", 0}}, [] {
      const Global parts = global("parts", DType::f32);
      const auto part = [&](int index) { return load(parts, {index * side, side}, {0, side}); };
      work_loop({3}, 1, [&](Int index) {
        store(parts, index * side, 0, zeros(side, side) + (index + 1));
        when(arrives_last(global("arrivals", DType::i32), 0, 0, 3),
             [&] { store(global("out", DType::f32), 0, 0, part(0) + part(1) + part(2)); });
      });
    });
  }

  Counters launch(const std::string &ptx, const Options &options) const override {
    Options three_blocks = options;
    three_blocks.multiprocessors = 3;
    out_ = matrix(DType::f32, side);
    const Buffer parts = matrix(DType::f32, 3 * side), arrivals = matrix(DType::i32, 1);
    return launch_on_emulator(
        {{"parts", parts.tensor()}, {"arrivals", arrivals.tensor()}, {"out", out_.tensor()}}, ptx,
        three_blocks);
  }
};

/// Multiplies by tiles of ones that are gathered row by row, enough of them to wrap their ring.
class GatherRun final : public ProtocolRun {
public:
  explicit GatherRun(Target target) : ProtocolRun(target, depth) {
    ones_.write(std::vector<float>(ones_.tensor().elements(), 1));
    compile({{"stages", 2}, {"staged_store", 0}}, [] {
      const Global ones = global("ones", DType::bf16);
      const auto find = [&](const Int &row) { return ones.rows(row * 7 % depth, 1); };
      work_loop({1}, 1, [&](Int) {
        const Tile a = load(ones, {0, side}, {0, side});
        const auto step = [&](const Columns &rows, const Tile &sum) {
          return dot(a, load_runs(find, rows, 1, {0, side}), sum);
        };
        store(global("out", DType::f32), 0, 0,
              loop(tiles(ones.extent(0), side), zeros(side, side), step));
      });
    });
  }

  Counters launch(const std::string &ptx, const Options &options) const override {
    out_ = matrix(DType::f32, side);
    return launch_on_emulator({{"ones", ones_.tensor()}, {"out", out_.tensor()}}, ptx, options);
  }

private:
  static constexpr int depth = 5 * side;

  Buffer ones_ = matrix(DType::bf16, depth);
};

} // namespace kiln::emulator::test
