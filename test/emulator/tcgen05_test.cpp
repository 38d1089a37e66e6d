// Where tcgen05's instructions find their operands and leave their results.

#include "test/emulator/tcgen05_snippet.h"

#include "emulator/text.h"

#include <bit>
#include <random>

namespace kiln::emulator::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<uint32_t>;

std::string registers(int count) {
  std::string list = "{%r0";
  for (int i = 1; i < count; ++i)
    list += concat(", %r", i);
  return list + "}";
}

/// Stores `count` registers from %r0 as the thread's row of 32 words in `out`.
std::string output(int count) {
  std::string text =
      "{ .reg .b32 row; mad.lo.u32 row, rank, 128, thread; mad.wide.u32 %d7, row, 128, out; }\n";
  for (int i = 0; i < count; ++i)
    text += concat("st.global.b32 [%d7+", 4 * i, "], %r", i, ";\n");
  return text;
}

/// Sets the first 32 cells of each lane to `0x100 * lane + column`, with lanes counted in the warp.
std::string number_cells() {
  std::string text;
  for (int i = 0; i < 32; ++i)
    text += concat("mad.lo.u32 %r", i, ", lane, 0x100, ", i, ";\n");
  return concat(text, "tcgen05.st.sync.aligned.32x32b.x32.b32 [quarter], ", registers(32),
                ";\ntcgen05.wait::st.sync.aligned;\n");
}

struct TransferCase {
  std::string shape;
  std::string second_half;   ///< The operand that 16x32bx2 takes.
  Words thread_6, thread_25; ///< Between them, each bit of the index is both set and clear.
};

// clang-format off
const TransferCase transfers[] = {
    {"32x32b.x2",   "",    {0x600, 0x601}, {0x1900, 0x1901}},
    {"16x32bx2.x2", ", 8", {0x600, 0x601}, {0x908, 0x909}},
    {"16x64b.x2",   "",    {0x101, 0x103}, {0xe00, 0xe02}},
    {"16x128b.x2",  "",    {0x102, 0x902, 0x106, 0x906}, {0x601, 0xe01, 0x605, 0xe05}},
    {"16x256b.x2",  "",    {0x104, 0x105, 0x904, 0x905, 0x10c, 0x10d, 0x90c, 0x90d},
                           {0x602, 0x603, 0xe02, 0xe03, 0x60a, 0x60b, 0xe0a, 0xe0b}},
    {"16x128b.x1.pack::16b", "", {0x1050104, 0x9050904}, {0x6030602, 0xe030e02}},
};
// clang-format on

std::string load(const TransferCase &transfer, const std::string &address) {
  return concat("tcgen05.ld.sync.aligned.", transfer.shape, ".b32 ",
                registers(static_cast<int>(transfer.thread_6.size())), ", [", address, "]",
                transfer.second_half, ";\ntcgen05.wait::ld.sync.aligned;\n");
}

Words row_of(const Words &out, size_t thread, size_t count) {
  return {&out[32 * thread], &out[32 * thread] + count};
}

TEST(TensorMemory, LoadsEachShape) {
  for (const TransferCase &transfer : transfers) {
    const Words out =
        run(with_tensor_memory(number_cells() + load(transfer, "quarter") + output(8))).out;
    const size_t count = transfer.thread_6.size();
    EXPECT_EQ(row_of(out, 6, count), transfer.thread_6) << transfer.shape;
    EXPECT_EQ(row_of(out, 96 + 25, count), transfer.thread_25) << transfer.shape;
  }
}

TEST(TensorMemory, IsAddressedByLaneAndColumn) {
  const std::string body = number_cells() + load(transfers[3], "quarter+0x100003") + output(4);
  EXPECT_EQ(row_of(run(with_tensor_memory(body)).out, 6, 4),
            Words({0x1105, 0x1905, 0x1109, 0x1909}));
}

TEST(TensorMemory, StoresEachShapeWhereItLoadsIt) {
  for (const TransferCase &transfer : transfers) {
    std::string shape = transfer.shape;
    if (const size_t pack = shape.find("pack"); pack != std::string::npos)
      shape.insert(pack, "un");
    const size_t count = transfer.thread_6.size();
    const std::string body =
        concat(number_cells(), load(transfer, "quarter"), "tcgen05.st.sync.aligned.", shape,
               ".b32 [quarter+32]", transfer.second_half, ", ", registers(static_cast<int>(count)),
               ";\ntcgen05.wait::st.sync.aligned;\n", load(transfer, "quarter+32"), output(8));
    EXPECT_EQ(row_of(run(with_tensor_memory(body)).out, 25, count), transfer.thread_25) << shape;
  }
}

TEST(TensorMemory, StartsUndefinedAndNotAtColumnZero) {
  expect_output(with_tensor_memory(load(transfers[0], "quarter") +
                                   "@first st.global.v2.b32 [out], {%r0, columns};"),
                {0x7fff7fff, 448});
}

enum class Format : uint8_t { f16, bf16, e4m3 };
enum class Place : uint8_t { k_major, mn_major, tensor_memory };

/// Two MMAs with N = 32, of which the first discards the accumulator. Shared memory is full of
/// small integers, which this reads as a tile of 128 rows that TMA has swizzled.
struct Product {
  uint32_t blocks = 1, m = 128;
  Format format = Format::f16;
  Place a = Place::k_major, b = Place::k_major;
  uint32_t first_lane = 0;

  static constexpr uint32_t n = 32, a_offset = 32, b_first_row = 64;
  static constexpr float untouched = 1000;

  uint32_t bytes() const { return format == Format::e4m3 ? 1 : 2; }
  uint32_t form() const {
    return mma_form(m, n) | (format == Format::bf16 ? 0x480 : 0) |
           (a == Place::mn_major ? 1 << 15 : 0) | (b == Place::mn_major ? 1 << 16 : 0);
  }

  /// Of the element at an address in `in`, as an index into -1, 0, 1 and 2.
  uint32_t choice(uint32_t address) const {
    return std::minstd_rand(address / bytes() * (address / bytes() + 7))() >> 13 & 3;
  }

  Words input() const {
    constexpr uint16_t encodings[3][4] = {
        {0xbc00, 0, 0x3c00, 0x4000}, {0xbf80, 0, 0x3f80, 0x4000}, {0xb8, 0, 0x38, 0x40}};
    Words words(size_t{4096} * blocks);
    for (uint32_t at = 0; at < words.size() * 4; at += bytes())
      words[at / 4] |= uint32_t{encodings[static_cast<int>(format)][choice(at)]} << at % 4 * 8;
    return words;
  }

  Snippet snippet() const {
    const std::string mma =
        concat("@first tcgen05.mma.GROUP.kind::", format == Format::e4m3 ? "f8f6f4" : "f16",
               " [%r20], ", a == Place::tensor_memory ? "[%r20+32]" : "%d1", ", %d2, ", form());
    std::string body = R"(
      mad.lo.u32 %r8, thread, 32, smem;
      ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r8];
      ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r8+16];
    )";
    body += concat("tcgen05.st.sync.aligned.32x32b.x8.b32 [quarter+32], ", registers(8), ";\n");
    for (uint32_t i = 0; i < n; ++i)
      body += concat("mov.b32 %r", i, ", ", std::bit_cast<uint32_t>(untouched), ";\n");
    body +=
        concat("tcgen05.st.sync.aligned.32x32b.x32.b32 [quarter], ", registers(n), R"(;
      tcgen05.wait::st.sync.aligned;
      tcgen05.fence::before_thread_sync;
      barrier.cluster.arrive; barrier.cluster.wait;
      tcgen05.fence::after_thread_sync;
      add.u32 %r20, columns, )",
               first_lane << 16, ";\n", describe_matrix("%d1", a == Place::k_major ? a_offset : 0),
               describe_matrix("%d2", b_first_row * 128), mma, ", 0;\n", mma, R"(, 1;
      @first tcgen05.commit.GROUP.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64
          [bar], )",
               (1 << blocks) - 1, R"(;
      wait bar, 0
      tcgen05.fence::after_thread_sync;
      tcgen05.ld.sync.aligned.32x32b.x32.b32 )",
               registers(n), R"(, [quarter];
      tcgen05.wait::ld.sync.aligned;
    )",
               output(n));
    Snippet result = with_tensor_memory(body, blocks);
    result.input = input();
    return result;
  }

  float at(uint32_t block, uint32_t offset) const {
    return static_cast<float>(choice(block * 16384 + offset)) - 1;
  }
  float in_tile(uint32_t block, Place place, uint32_t first_row, uint32_t first_byte, uint32_t mn,
                uint32_t k) const {
    const bool k_major = place == Place::k_major;
    const uint32_t row = first_row + (k_major ? mn : mn * bytes() / 128 * 32 + k);
    const uint32_t byte = k_major ? first_byte + k * bytes() : mn * bytes() % 128;
    return at(block, row * 128 + (byte ^ row % 8 * 16));
  }

  float cell(uint32_t block, uint32_t lane, uint32_t column) const {
    uint32_t row = lane;
    if (m == 64) {
      if (lane / 16 % 2 != first_lane / 16)
        return untouched;
      row = lane / 32 * 16 + lane % 16;
    } else if (m / blocks == 64) {
      if (column >= n / 2)
        return untouched;
      row = lane % 64;
      column += lane / 64 * (n / 2);
    }
    float sum = 0;
    for (uint32_t k = 0; k < 32 / bytes(); ++k)
      sum += (a == Place::tensor_memory ? at(block, lane * 32 + k * bytes())
                                        : in_tile(block, a, 0, a_offset, row, k)) *
             in_tile(column / (n / blocks), b, b_first_row, 0, column % (n / blocks), k);
    return 2 * sum;
  }
};

float cell_of(const Words &out, size_t lane, size_t column) {
  return std::bit_cast<float>(out[lane * Product::n + column]);
}

void expect_right(const Product &product) {
  const Outcome outcome = run(product.snippet());
  for (uint32_t lane = 0; lane < 128 * product.blocks; ++lane)
    for (uint32_t column = 0; column < Product::n; ++column)
      ASSERT_EQ(cell_of(outcome.out, lane, column), product.cell(lane / 128, lane % 128, column))
          << "lane " << lane << ", column " << column << ", form " << Hex{product.form()};
  EXPECT_EQ(outcome.counters.mma_flops, 2 * (2 * product.m * Product::n * 32 / product.bytes()));
}

void expect_right_with_every_operand(Product product) {
  for (const Format format : {Format::f16, Format::bf16, Format::e4m3}) {
    product.format = format;
    for (const auto &[a, b] :
         {std::pair(Place::k_major, Place::mn_major), std::pair(Place::mn_major, Place::k_major),
          std::pair(Place::tensor_memory, Place::mn_major)}) {
      product.a = a;
      product.b = b;
      expect_right(product);
    }
  }
}

TEST(TensorMma, Of128RowsFillsEveryLane) { expect_right_with_every_operand({}); }

TEST(TensorMma, Of64RowsFillsHalfOfEachQuarter) {
  expect_right_with_every_operand({.m = 64});
  expect_right({.m = 64, .first_lane = 16});
  expect_right({.m = 64, .a = Place::tensor_memory, .first_lane = 16});
}

TEST(TensorMma, OfAPairTakesHalfOfAAndHalfOfBFromEachBlock) {
  expect_right_with_every_operand({.blocks = 2, .m = 256});
}

TEST(TensorMma, OfAPairWith128RowsFoldsItsColumns) { expect_right({.blocks = 2, .m = 128}); }

TEST(TensorMma, NegatesAndSkipsLanes) {
  const Product product;
  const std::string second = concat(product.form(), ", 1;");
  const Words out =
      run(product.snippet().with(second, concat(product.form() | 1 << 14, ", {0, 2, 0, 0}, 1;")))
          .out;
  for (uint32_t lane = 0; lane < 128; ++lane)
    for (uint32_t column = 0; column < Product::n; ++column)
      ASSERT_EQ(cell_of(out, lane, column), lane == 33 ? product.cell(0, lane, column) / 2 : 0);
}

TEST(TensorMma, RefusesWhatHardwareOrTheEmulatorLacks) {
  const auto error_with = [](const Product &product, uint32_t form) {
    return error_of(product.snippet().with(concat(product.form(), ", 0;"), concat(form, ", 0;")));
  };
  const Product from_lanes{.a = Place::tensor_memory};
  EXPECT_THAT(error_with({}, mma_form(256, 32)), HasSubstr("M must be 64 or 128"));
  EXPECT_THAT(error_with({.blocks = 2}, mma_form(128, 24)), HasSubstr("a multiple of 16"));
  EXPECT_THAT(error_with({.format = Format::e4m3}, mma_form(128, 24) | 1 << 16),
              HasSubstr("a multiple of 16"));
  EXPECT_THAT(error_with(from_lanes, mma_form(128, 24)), HasSubstr("a multiple of 16"));
  EXPECT_THAT(error_with(from_lanes, mma_form(128, 32) | 1 << 15), HasSubstr("transposed"));
  EXPECT_THAT(error_with({}, mma_form(128, 32) | 1 << 2), HasSubstr("must be 0"));
  EXPECT_THAT(error_with({}, mma_form(128, 32) | 1 << 7), HasSubstr("f16 or two bf16"));
  EXPECT_THAT(error_of(Product{.first_lane = 16}.snippet()), HasSubstr("cannot start at lane 16"));
  EXPECT_THAT(
      error_of(Product().snippet().with("%d2, {low, 0x40004040}", "%d2, {low, 0x40000040}")),
      HasSubstr("must have bit 46 set"));
  EXPECT_THAT(error_of(Product{.m = 64, .a = Place::tensor_memory}.snippet().with(
                  concat("+32], %d2, ", mma_form(64, 32), ", 0"),
                  concat("+0x100020], %d2, ", mma_form(64, 32), ", 0"))),
              HasSubstr("A starts at lane 16"));
}

TEST(BlackwellArithmetic, TakesPairsOfFloatsAndThreeOperands) {
  expect_output({R"(
    mov.b64 %d0, {0f40000000, 0f40400000};
    mov.b64 %d1, {0f3f800000, 0fbf800000};
    fma.rn.f32x2 %d0, %d0, %d0, %d1;
    mov.b64 {%r0, %r1}, %d0;
    max.f32 %r2, 1.0, 0f7fc00000, 2.0;
    min.f32 %r3, 3.0, 2.0, 1.0;
    @leader st.global.v4.b32 [out], {%r0, %r1, %r2, %r3};
  )"},
                {0x40a00000, 0x41000000, 0x40000000, 0x3f800000});
}

TEST(BlackwellArithmetic, WidensAllButTheLastOperand) {
  expect_output({R"(
    mov.b16 %h0, 0x3c01;
    mov.b16 %h1, 0x4040;
    fma.rn.f32.f16 %r0, %h0, %h0, 1.0;
    fma.rn.f32.bf16 %r1, %h1, %h1, 1.0;
    sub.f32.bf16 %r2, %h1, 1.0;
    add.rp.f32.f16 %r3, %h0, 0f00000001;
    @leader st.global.v4.b32 [out], {%r0, %r1, %r2, %r3};
  )"},
                {0x40002004, 0x41200000, 0x40000000, 0x3f802001});
}

} // namespace
} // namespace kiln::emulator::test
