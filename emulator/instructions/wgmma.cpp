// Warpgroup MMA. Each of the four warps computes its own 16 rows, reading those rows of A and all
// of B, and its wait covers only its own reads.

#include "emulator/instructions/cut_sums.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/members.h"
#include "emulator/instructions/shared_operand.h"
#include "emulator/machine/cluster.h"

#include <charconv>

namespace kiln::emulator {
namespace {

using Reader = SharedOperand::Reader;

uint64_t read_descriptor(const Warp &warp, const Operand &operand) {
  return uniform(warp.registers.read(operand), "matrix descriptors");
}

/// N from a shape such as `m64nNk16`, which must end in `depth`.
uint32_t decode_columns(Decoder &d, std::string_view depth) {
  const std::string_view shape = d.accept_prefix("m64n").value_or("");
  uint32_t columns = 0;
  const char *rest = std::from_chars(shape.begin(), shape.end(), columns).ptr;
  d.require(std::string_view(rest, shape.end()) == depth && columns >= 8 &&
            columns <= max_mma_columns && columns % 8 == 0);
  return columns;
}

class Wgmma {
public:
  explicit Wgmma(Decoder &d)
      : deep_(accept_deep_types(d)), depth_(deep_ ? depth_of(*deep_) : mma_depth),
        columns_(decode_columns(d, "k" + std::to_string(depth_))) {
    const bool is_integer = deep_ == Element::s8;
    d.require(!is_integer || columns_ <= 32 || columns_ % 16 == 0);
    const AccumulatorShape shape =
        deep_ ? AccumulatorShape{.type = sum_type_of(*deep_), .registers = columns_ / 2}
              : accumulator_shape(d, d.type(), columns_);
    if (!deep_) {
      type_ = d.type();
      d.require((type_ == types::f16 || type_ == types::bf16) && d.type() == type_);
    }
    d.set_role(Instruction::Role::wgmma);
    accumulator_ = d.results(0, shape.type, shape.registers);
    size_t next = 6;
    if (d.term(1).kind == ptx::Term::Kind::vector) {
      a_registers_ = d.sources(1, types::b32, 4);
    } else {
      a_descriptor_ = d.source(1, types::b64);
      a_is_mn_major_ = !deep_ && d.immediate(next++) != 0;
    }
    b_descriptor_ = d.source(2, types::b64);
    keeps_accumulator_ = d.source(3, types::pred);
    negates_ = !is_integer && d.immediate(4) != d.immediate(5);
    b_is_mn_major_ = !deep_ && d.immediate(next) != 0;
  }

  void operator()(Warp &warp) const {
    const uint32_t member = warp.index_in_block % Warpgroup::warps;
    const Warpgroup::Mma mma{.site = warp.site(),
                             .a_descriptor =
                                 a_registers_.empty() ? read_descriptor(warp, a_descriptor_) : 0,
                             .b_descriptor = read_descriptor(warp, b_descriptor_)};
    warp.block.warpgroups[warp.index_in_block / Warpgroup::warps].issue(member, mma);

    const Access access{.kind = Access::Kind::read,
                        .async_proxy = true,
                        .by_warps = true,
                        .first = warp.block.first_wgmma_agent,
                        .lanes = only(static_cast<int>(warp.index_in_block)),
                        .time = warp.wgmma.issue(accumulator_, a_registers_, warp.site()),
                        .site = {.instruction = warp.site().instruction,
                                 .warp = warp.index_in_cluster - warp.index_in_block}};
    const Clock view = warp.clock.release(all_lanes);
    const Reader reader{.shared = warp.block.shared, .access = access, .view = view};

    if (deep_)
      multiply_others(warp.registers, reader, mma, member * mma_rows, *deep_);
    else
      multiply_16_bit(warp.registers, reader, mma, member * mma_rows);
    warp.cluster.meter.mma_flops += 2 * mma_rows * depth_ * columns_;
  }

private:
  void apply_sign(auto &a) const {
    if (negates_)
      for (auto &row : a)
        for (float &value : row)
          value = -value;
  }

  void multiply_16_bit(Registers &registers, const Reader &reader, const Warpgroup::Mma &mma,
                       uint32_t first_row) const {
    const Element element = type_ == types::f16 ? Element::f16 : Element::bf16;
    MatrixA a = read_a(registers, a_registers_, type_);
    if (a_registers_.empty())
      SharedOperand(mma.a_descriptor, element, a_is_mn_major_)
          .read(reader, first_row, mma_rows,
                [&](size_t row, size_t k, float value) { a[row][k] = value; });
    apply_sign(a);
    WideMatrix b;
    SharedOperand(mma.b_descriptor, element, b_is_mn_major_)
        .read(reader, 0, columns_,
              [&](size_t column, size_t k, float value) { b[k][column] = value; });

    const Lanes keep = registers.read_predicate(keeps_accumulator_);
    if (has_cuts(type_, accumulator_))
      return accumulate_with_cuts(registers, f16_cuts, accumulator_, row_after_row(a), b,
                                  accumulator_, keep);
    WideMatrix product;
    multiply(a, b, columns_, product);
    accumulate(registers, accumulator_, product, accumulator_, keep);
  }

  void multiply_others(Registers &registers, const Reader &reader, const Warpgroup::Mma &mma,
                       uint32_t first_row, Element element) const {
    DeepMatrixA a = read_deep_a(registers, a_registers_, element);
    if (a_registers_.empty())
      SharedOperand(mma.a_descriptor, element, false)
          .read(reader, first_row, mma_rows,
                [&](size_t row, size_t k, float value) { a[row][k] = value; });
    apply_sign(a);
    DeepMatrixB b;
    SharedOperand(mma.b_descriptor, element, false)
        .read(reader, 0, columns_,
              [&](size_t column, size_t k, float value) { b[k][column] = value; });
    const Lanes keep = registers.read_predicate(keeps_accumulator_);
    if (element == Element::e4m3)
      accumulate_with_cuts(registers, e4m3_cuts, accumulator_, row_after_row(a), b, accumulator_,
                           keep);
    else
      accumulate_deep(registers, element, accumulator_, a, b, accumulator_, keep);
  }

  std::optional<Element> deep_; ///< Unless the operands have 16 bits.
  size_t depth_;
  uint32_t columns_;
  Type type_; ///< Of 16-bit operands.
  std::vector<Operand> accumulator_, a_registers_;
  Operand a_descriptor_, b_descriptor_, keeps_accumulator_;
  bool a_is_mn_major_ = false, b_is_mn_major_ = false, negates_ = false;
};

Action wgmma(Decoder &d) {
  d.expect({"sync", "aligned"});
  if (d.accept("fence"))
    return with_whole_warp([](Warp &warp) { warp.wgmma.fence(); });
  if (d.accept("commit_group"))
    return with_whole_warp([](Warp &warp) { warp.wgmma.commit(); });
  if (d.accept("wait_group"))
    return with_whole_warp([groups_left = static_cast<Time>(d.immediate(0))](Warp &warp) {
      warp.clock.learn(all_lanes, warp.block.first_wgmma_agent + warp.index_in_block,
                       warp.wgmma.wait(groups_left));
    });
  d.expect({"mma_async"});
  return with_whole_warp(Wgmma(d));
}

} // namespace

InstructionSet wgmma_instructions() { return {{"wgmma", wgmma}}; }

} // namespace kiln::emulator
