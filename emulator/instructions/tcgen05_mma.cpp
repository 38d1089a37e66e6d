// tcgen05.mma, which one thread issues for its block or for a pair of blocks.
//
// Each block of a pair has half of the rows of A and D, and half of the columns of B. Its rows of D
// lie in tensor memory in one of three ways, and A, if it is there, in the same rows as D:
//
//   128 rows           in order
//   64 rows, alone     16 in each 32, from the address's own row, which is 0 or 16
//   64 rows, in a pair twice in order: the left half of D's columns, then the right half

#include "emulator/instructions/shared_operand.h"
#include "emulator/instructions/tcgen05.h"
#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

using types::b32;
using types::b64;

constexpr uint32_t band_rows = TensorMemory::band_rows;
static_assert(band_rows == mma_rows);

template <class... Parts>
void require(bool holds, const Parts &...problem) {
  if (!holds)
    throw Fault("invalid MMA", problem...);
}

/// What the instruction descriptor says.
struct Form {
  Form(uint32_t descriptor, Element kind, bool pair, bool a_in_tensor_memory) {
    const auto field = [&](int first, int bits) {
      return descriptor >> first & ((1U << bits) - 1);
    };
    const Hex shown{descriptor};
    constexpr uint32_t other_bits = 0xe080'004c; // Sparse, saturating, shifted or reserved.
    require((descriptor & other_bits) == 0, "the instruction descriptor ", shown, " sets bits ",
            Hex{descriptor & other_bits}, ", which must be 0");
    const uint32_t type = field(7, 3);
    element = kind == Element::f16 && type == 1 ? Element::bf16 : kind;
    const uint32_t own_type = element == Element::tf32 ? 2 : uint32_t{element == Element::bf16};
    require(field(4, 2) == 1 && field(10, 3) == type && type == own_type,
            "the instruction descriptor ", shown, " does not ask for f32 sums of two ",
            kind == Element::f16    ? "f16 or two bf16"
            : kind == Element::e4m3 ? "e4m3"
                                    : "tf32",
            " operands");
    negates = field(13, 1) != field(14, 1);
    a_is_mn_major = field(15, 1) != 0;
    b_is_mn_major = field(16, 1) != 0;
    require(kind != Element::tf32 || !(a_is_mn_major || b_is_mn_major),
            "the emulator takes tf32 operands only if they are K-major");
    n = field(17, 6) * 8;
    m = field(24, 5) * 16;

    const uint32_t blocks = pair ? 2 : 1;
    // The rule for A in tensor memory is CUTLASS's. The ISA has none.
    const bool coarse = (kind == Element::e4m3 && b_is_mn_major) || (a_in_tensor_memory && m != 64);
    const uint32_t step = blocks * (coarse ? 16 : 8);
    require((m == 64 * blocks || m == 128 * blocks) && n != 0 && n <= max_mma_columns &&
                n % step == 0,
            "the shape is ", m, " x ", n, ", but M must be ", 64 * blocks, " or ", 128 * blocks,
            " and N a multiple of ", step, " up to 256");
  }

  Element element;
  bool negates, a_is_mn_major, b_is_mn_major;
  uint32_t m, n;
};

SharedOperand shared_operand(uint64_t descriptor, Element element, bool mn_major) {
  // Beside wgmma's fields, bit 46 is set. Bit 61 would make a swizzle that only tf32 needs.
  constexpr uint64_t fixed_bits = 0x3ff1'c000'0000'0000;
  require((descriptor & fixed_bits) == uint64_t{1} << 46, "the matrix descriptor ", Hex{descriptor},
          " must have bit 46 set, and bits 47, 48 and 52 to 61 clear");
  return {descriptor, element, mn_major};
}

/// The part of a block's D that one band of tensor memory holds.
struct Band {
  uint32_t index;
  uint32_t first_row;
  uint32_t half = 0; ///< Of the columns, if the band has only half of them.
};

/// Operands by groups of 16 steps of k, of which 8-bit elements make two. tf32 fills half of
/// one, and the rest is zero.
template <class Group>
using Groups = std::array<Group, 2>;

/// `cells = product + cells` in the rows `enabled`, where the old cells count only if `keeps`.
KILN_VECTOR_CLONES void add_to_cells(const WideMatrix &product, uint32_t columns, uint32_t enabled,
                                     bool keeps, uint32_t *__restrict cells) {
  const uint32_t kept_bits = keeps ? ~0U : 0;
  for (size_t row = 0; row < band_rows; ++row) {
    if ((enabled >> row & 1) == 0)
      continue;
    uint32_t *sums = cells + row * TensorMemory::pitch;
    for (size_t column = 0; column < columns; ++column)
      sums[column] = std::bit_cast<uint32_t>(product[row][column] +
                                             std::bit_cast<float>(sums[column] & kept_bits));
  }
}

struct Operands {
  explicit Operands(Decoder &d)
      : pair(decode_pair(d)), kind(d.one_of<Element>({{"kind::f16", Element::f16},
                                                      {"kind::f8f6f4", Element::e4m3},
                                                      {"kind::tf32", Element::tf32}})),
        result(d.address(0, Space::generic)), b(d.source(2, b64)), form(d.source(3, b32)) {
    d.accept_prefix("collector::a::"); // A hint.
    if (d.term(1).kind == ptx::Term::Kind::address)
      a_address = d.address(1, Space::generic);
    else
      a = d.source(1, b64);
    size_t next = 4;
    if (d.term(next).kind == ptx::Term::Kind::vector)
      disabled_rows = d.sources(next++, b32, pair ? 8 : 4);
    keeps = d.source(next, types::pred);
  }

  bool pair;
  Element kind; ///< f16 stands for bf16 too.
  Address result;
  std::optional<Address> a_address;
  Operand a, b, form, keeps;
  std::vector<Operand> disabled_rows;
};

/// One lane's execution.
class Mma {
public:
  Mma(Warp &warp, int lane, const Operands &operands)
      : warp_(warp), lane_(lane), operands_(operands),
        form_(value(operands.form), operands.kind, operands.pair, operands.a_address.has_value()),
        result_(operands.result.read(warp.registers)[lane]),
        write_(warp.tensor_pipeline().issue_mma(lane, uint64_t{form_.m << 16 | form_.n} << 32 |
                                                          result_.row << 16 | result_.column)),
        shared_read_{
            .async_proxy = true, .first = write_.agent, .time = write_.time, .site = write_.site},
        view_(warp.clock.release(only(lane))) {
    require(result_.row == 0 || (result_.row == band_rows && form_.m == 64), "with M = ", form_.m,
            ", the accumulator cannot start at lane ", result_.row);
    warp.tensor_pipeline().check_allocated(only(lane), result_.column);
    blocks_.push_back(&warp.block);
    if (operands.pair)
      blocks_.insert(blocks_.begin() + (warp.block.rank % 2 == 0 ? 1 : 0),
                     &warp.cluster.peer(warp.block));
  }

  void run() {
    read_b();
    for (size_t member = 0; member < blocks_.size(); ++member)
      for (uint32_t index = 0; index < TensorMemory::bands; ++index)
        if (const std::optional<Band> band = band_at(index))
          multiply_band(member, *band);
    warp_.cluster.meter.mma_flops += 2 * form_.m * form_.n * depth_of(form_.element);
  }

private:
  uint64_t value(const Operand &operand) const { return warp_.registers.read(operand)[lane_]; }
  bool halves_columns() const { return operands_.pair && form_.m == 128; }
  uint32_t columns() const { return halves_columns() ? form_.n / 2 : form_.n; }

  std::optional<Band> band_at(uint32_t index) const {
    if (halves_columns())
      return Band{.index = index, .first_row = index % 4 * band_rows, .half = index / 4};
    if (form_.m != 64)
      return Band{.index = index, .first_row = index * band_rows};
    if (index % 2 != result_.row / band_rows)
      return std::nullopt;
    return Band{.index = index, .first_row = index / 2 * band_rows};
  }

  SharedOperand::Reader reader(Block &block) const {
    return {.shared = block.shared, .access = shared_read_, .view = view_};
  }

  void read_b() {
    const SharedOperand operand =
        shared_operand(value(operands_.b), form_.element, form_.b_is_mn_major);
    const uint32_t count = form_.n / blocks_.size();
    for (size_t member = 0; member < blocks_.size(); ++member) {
      Groups<WideMatrix> &b = b_[halves_columns() ? member : 0];
      const size_t first = halves_columns() ? 0 : member * count;
      for (size_t k = depth_of(form_.element); k < mma_depth; ++k)
        b[0][k].fill(0);
      operand.read(reader(*blocks_[member]), 0, count, [&](size_t column, size_t k, float value) {
        b[k / mma_depth][k % mma_depth][first + column] = value;
      });
    }
  }

  uint32_t *touch(Block &block, const Band &band, uint32_t column, uint32_t count,
                  const TensorAccess &access) const {
    return block.tensor_memory.touch(band.index, column, count, access,
                                     warp_.tensor_pipeline().order_check(only(lane_), access));
  }

  Groups<MatrixA> read_a(Block &block, const Band &band) const {
    Groups<MatrixA> a{};
    const auto store = [&, sign = form_.negates ? -1.0F : 1.0F](size_t row, size_t k, float value) {
      a[k / mma_depth][row][k % mma_depth] = sign * value;
    };
    if (!operands_.a_address) {
      shared_operand(value(operands_.a), form_.element, form_.a_is_mn_major)
          .read(reader(block), band.first_row, band_rows, store);
      return a;
    }

    const TensorMemory::Address at(operands_.a_address->read(warp_.registers)[lane_]);
    require(!form_.a_is_mn_major, "A cannot be transposed in tensor memory");
    require(at.row == result_.row, "A starts at lane ", at.row, " and the accumulator at lane ",
            result_.row);
    TensorAccess access = write_;
    access.kind = TensorAccess::Kind::mma_operand;
    constexpr uint32_t cells_per_row = mma_depth_bytes / sizeof(uint32_t);
    constexpr uint32_t cells_per_chunk = SharedMemory::chunk_bytes / sizeof(uint32_t);
    const uint32_t *cells = touch(block, band, at.column, cells_per_row, access);
    with_format(form_.element, [&]<Element Format>() {
      for (size_t row = 0; row < band_rows; ++row)
        for (size_t cell = 0, k = 0; cell < cells_per_row; cell += cells_per_chunk)
          for (const float value : widen_chunk<Format>(cells + row * TensorMemory::pitch + cell))
            store(row, k++, value);
    });
    return a;
  }

  /// One bit for each row of the band.
  uint32_t enabled_rows(size_t member, const Band &band) const {
    const size_t first = member * TensorMemory::rows + band.index * band_rows;
    const uint32_t disabled = operands_.disabled_rows.empty()
                                  ? 0
                                  : value(operands_.disabled_rows[first / 32]) >> first % 32;
    return ~disabled & ((1U << band_rows) - 1);
  }

  void multiply_band(size_t member, const Band &band) const {
    const uint32_t enabled = enabled_rows(member, band);
    if (enabled == 0)
      return;
    const Groups<MatrixA> a = read_a(*blocks_[member], band);
    uint32_t *cells = touch(*blocks_[member], band, result_.column, columns(), write_);
    const bool keeps = value(operands_.keeps) != 0;
    for (size_t group = 0; group * mma_depth < depth_of(form_.element); ++group) {
      WideMatrix product;
      multiply(a[group], b_[band.half][group], columns(), product);
      add_to_cells(product, columns(), enabled, keeps || group > 0, cells);
    }
  }

  Warp &warp_;
  int lane_;
  const Operands &operands_;
  Form form_;
  TensorMemory::Address result_;
  TensorAccess write_;
  Access shared_read_;
  Clock view_;
  std::vector<Block *> blocks_;         ///< The even one first.
  std::array<Groups<WideMatrix>, 2> b_; ///< By Band::half.
};

} // namespace

Action tensor_mma(Decoder &d) {
  return [operands = Operands(d)](Warp &warp, Lanes active) {
    for (const int lane : Each(active))
      Mma(warp, lane, operands).run();
  };
}

} // namespace kiln::emulator
