#include "test/emulator/probes/probe.h"

#include "emulator/text.h"

#include <bit>

namespace kiln::emulator::test {
namespace {

using Words = std::vector<uint32_t>;

constexpr size_t shared_words = probe_shared_bytes / 4;

/// From -3 to 3, so that every sum of products is exact even in f16. Integer types get any bits.
Words small_integers(DType dtype, uint32_t seed) {
  constexpr std::array<uint32_t, 7> f16{0xc200, 0xc000, 0xbc00, 0, 0x3c00, 0x4000, 0x4200};
  Random random(seed);
  const auto f32 = [&] { return std::bit_cast<uint32_t>(static_cast<float>(random() % 7) - 3); };
  const auto half = [&] { return dtype == DType::f16 ? f16[random() % 7] : f32() >> 16; };
  Words words(shared_words);
  for (uint32_t &word : words) {
    if (size_of(dtype) == 2) {
      word = half();
      word |= half() << 16;
    } else {
      word = dtype == DType::f32 ? f32() : random();
    }
  }
  return words;
}

/// `first` fills shared memory, and `second` is what the kernel reads besides.
Probe probe(const std::string &kernel, DType first = DType::i32, DType second = DType::i32) {
  Probe probe{.name = kernel, .kernel = kernel, .input = small_integers(first, 1)};
  const Words rest = small_integers(second, 2);
  probe.input.insert(probe.input.end(), rest.begin(), rest.end());
  probe.output = small_integers(first, 3);
  return probe;
}

Probe in_cluster_of_two(Probe probe) {
  probe.blocks = probe.cluster = 2;
  probe.output.resize(2 * shared_words);
  return probe;
}

struct MmaTypes {
  const char *name;
  DType operands, sums;
};
constexpr std::array<MmaTypes, 3> mma_types{{{"f16", DType::f16, DType::f32},
                                             {"bf16", DType::bf16, DType::f32},
                                             {"f16sum", DType::f16, DType::f16}}};

/// The two strides are unrelated to each other and to the span, so that mixing them up shows.
uint64_t descriptor(uint64_t start, uint64_t span, uint64_t base_offset = 0) {
  const uint64_t mode = span == 0 ? 0 : 8 - std::countr_zero(span);
  const uint64_t leading = span == 0 ? 1168 : 3072;
  const uint64_t stride = span == 0 ? 272 : 1024;
  return start / 16 | leading / 16 << 16 | stride / 16 << 32 | base_offset << 49 | mode << 62;
}

Probe wgmma(const MmaTypes &types, const std::string &form, int columns, uint32_t span) {
  Probe result =
      probe(concat("wgmma_", types.name, "_", form, "_", columns), types.operands, types.sums);
  result.name += concat("_swizzle", span);
  const auto step = [&](char major) { return major == 'k' && span >= 64 ? 32U : 2048U; };
  result.arguments = {.a_descriptor = descriptor(0, span),
                      .b_descriptor = descriptor(8192, span),
                      .a_step = step(form[0]),
                      .b_step = step(form[1]),
                      .keeps_accumulator = span == 64 ? 0U : 1U};
  return result;
}

void add_wgmma(std::vector<Probe> &probes) {
  for (const uint32_t span : {0, 32, 64, 128}) {
    for (const MmaTypes &types : mma_types)
      for (const char *form : {"kk", "kt", "tk", "tt", "rk", "rt"})
        probes.push_back(wgmma(types, form, 64, span));
    for (const int columns : {8, 24, 40, 80, 96, 128, 136, 176, 192, 256})
      for (const char *form : {"kk", "rt"})
        probes.push_back(wgmma(mma_types[1], form, columns, span));
  }
  // Tiles that start within the swizzle's pattern, with and without saying so.
  for (const uint32_t span : {32, 64, 128}) {
    for (const char *form : {"kk", "rt"}) {
      for (const uint64_t base_offset : {0, 3}) {
        Probe &shifted = probes.emplace_back(wgmma(mma_types[1], form, 64, span));
        shifted.name += concat("_shifted_base", base_offset);
        shifted.arguments.b_descriptor = descriptor(8192 + 3 * 128, span, base_offset);
      }
    }
  }
}

void add_warp_matrices(std::vector<Probe> &probes) {
  for (const MmaTypes &types : mma_types)
    for (const char *depth : {"_k16", "_k8"})
      probes.push_back(probe(concat("mma_", types.name, depth), types.operands, types.sums));
  for (const char *instruction : {"ldmatrix_", "stmatrix_"})
    for (const char *form : {"x1", "x2", "x4", "x1_trans", "x2_trans", "x4_trans"})
      probes.push_back(probe(concat(instruction, form)));
}

/// Values of any fraction, with up to `binades` exponents from `least`, and some zeros.
Words any_floats(DType dtype, uint32_t least, uint32_t binades, uint32_t signs, Random &random) {
  const int bits = 8 * size_of(dtype), fraction_bits = dtype == DType::f16 ? 10 : 23;
  Words words(shared_words);
  for (uint32_t &word : words) {
    for (int shift = 0; shift < 32; shift += bits) {
      uint32_t value = random() % signs << (bits - 1);
      value |= (least + random() % binades) << fraction_bits;
      value |= random() % (1U << fraction_bits);
      word |= random() % 8 == 0 ? 0 : value << shift;
    }
  }
  return words;
}

/// Sums that f32 cannot hold show what the tensor cores cut off.
void add_inexact_sums(std::vector<Probe> &probes) {
  struct Inputs {
    const char *name;
    uint32_t least, binades; ///< Of the operands' biased exponents.
    uint32_t signs;
  };
  Random random;
  for (const auto &[name, least, binades, signs] :
       {Inputs{"positive", 15, 1, 1}, {"close", 12, 4, 2}, {"any", 0, 31, 2}, {"tiny", 0, 2, 2}}) {
    Words input = any_floats(DType::f16, least, binades, signs, random);
    // The accumulators lie on either side of the products.
    const Words sums = any_floats(DType::f32, 2 * least + 90, 2 * binades + 12, signs, random);
    input.insert(input.end(), sums.begin(), sums.end());
    for (Probe each : {wgmma(mma_types[0], "kk", 64, 128), wgmma(mma_types[0], "rt", 64, 64),
                       probe("mma_f16_k16"), probe("mma_f16_k8")}) {
      each.name += concat("_", name, "_floats");
      each.input = input;
      probes.push_back(each);
    }
  }
}

struct Box {
  std::string name;
  runtime::TensorMapSpec map;
  std::array<int32_t, 5> corner{};
  uint32_t shared_offset = 0;
};

Probe tensor_copy(const std::string &operation, const Box &box) {
  const bool reduces = operation == "add" || operation == "min" || operation == "max";
  Probe result = probe(concat("tensor_", operation, "_", box.map.rank, "d"),
                       reduces ? box.map.dtype : DType::i32);
  result.name += "_" + box.name;
  result.map = box.map;
  result.maps_output = reduces || operation == "store";
  result.arguments.shared_offset = box.shared_offset;
  result.arguments.bytes = size_of(box.map.dtype);
  for (int i = 0; i < box.map.rank; ++i) {
    result.arguments.bytes *= box.map.box[i];
    result.arguments.corner[i] = box.corner[i];
  }
  return result;
}

/// 24 rows of a matrix of 40 rows, whose 304 bytes lie 320 apart.
Box matrix_box(std::string name, DType dtype, uint32_t row_bytes, int span, int32_t byte,
               int32_t row) {
  const uint32_t size = size_of(dtype);
  return {.name = std::move(name),
          .map = {.dtype = dtype,
                  .rank = 2,
                  .extents = {304 / size, 40},
                  .byte_strides = {0, 320},
                  .box = {row_bytes / size, 24},
                  .swizzle_bytes = span},
          .corner = {byte / static_cast<int32_t>(size), row}};
}

std::vector<Box> boxes() {
  std::vector<Box> boxes;
  for (const int span : {0, 32, 64, 128}) {
    const uint32_t row_bytes = span == 0 ? 80 : span;
    const auto add = [&](const char *name, uint32_t bytes, int32_t byte, int32_t row) -> Box & {
      return boxes.emplace_back(
          matrix_box(concat("swizzle", span, name), DType::bf16, bytes, span, byte, row));
    };
    add("", row_bytes, 16, 3);
    add("_clipped", row_bytes, 288, 29);
    add("_ragged", row_bytes, 288, 0).map.extents[0] -= 3;
    add("_outside", row_bytes, 0, 50);
    add("_shifted", row_bytes, 0, 0).shared_offset = 3 * 128;
    add("_narrow", span == 0 ? 16 : span / 2, 0, 0);
  }
  for (const DType dtype : {DType::boolean, DType::f16, DType::f32, DType::i64})
    boxes.push_back(matrix_box(std::string(name_of(dtype)), dtype, 128, 128, 208, 20));
  for (const int rank : {1, 3, 4, 5})
    boxes.push_back({.name = "permuted_strides",
                     .map = {.rank = rank,
                             .extents = {40, 5, 3, 4, 2},
                             .byte_strides = {0, 240, 80, 2400, 1200},
                             .box = {32, 4, 2, 3, 2},
                             .swizzle_bytes = rank == 1 ? 0 : 64},
                     .corner = {16, 2, 1, 2, 0}});
  return boxes;
}

void add_tensor_copies(std::vector<Probe> &probes) {
  for (const Box &box : boxes())
    for (const char *operation : {"load", "store"})
      probes.push_back(tensor_copy(operation, box));
  probes.push_back(tensor_copy("load", matrix_box("negative", DType::f16, 128, 128, -32, -5)));
  Box broadcast = matrix_box("broadcast", DType::f16, 128, 128, 0, 20);
  broadcast.map.byte_strides[1] = 0;
  probes.push_back(tensor_copy("load", broadcast));
  probes.push_back(in_cluster_of_two(
      tensor_copy("multicast", matrix_box("clipped", DType::f16, 128, 128, 208, 20))));
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::i32})
    for (const std::string operation : {"add", "min", "max"})
      if (dtype != DType::f32 || operation == "add")
        probes.push_back(tensor_copy(
            operation, matrix_box(std::string(name_of(dtype)), dtype, 128, 128, 208, 20)));
}

void add_flat_copies(std::vector<Probe> &probes) {
  for (Probe flat : {probe("bulk_load"), in_cluster_of_two(probe("bulk_multicast")),
                     probe("bulk_store"), probe("bulk_add_f32", DType::f32)}) {
    flat.arguments = {.shared_offset = 48, .bytes = 1040};
    probes.push_back(std::move(flat));
  }
  probes.push_back(probe("cp_async"));
}

} // namespace

std::vector<Probe> kernel_probes() {
  std::vector<Probe> probes{probe("control_flow"), in_cluster_of_two(probe("cluster_exchange"))};
  add_wgmma(probes);
  add_warp_matrices(probes);
  add_inexact_sums(probes);
  add_tensor_copies(probes);
  add_flat_copies(probes);
  return probes;
}

} // namespace kiln::emulator::test
