#include "attention/schedules/defaults.h"
#include "compiler/import/Import.h"
#include "dsl/trace.h"
#include "kernels/forward/kernels.h"

#include <kiln/masks.h>
#include <kiln/scores.h>

#include "mlir/IR/Verifier.h"

#include <gmock/gmock.h>

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr kernels::ShapeClass plain_shape{DType::bf16, 72, 40, 2, true, false};

trace::Kernel traced(const Variant &variant, const kernels::ShapeClass &shape = plain_shape) {
  const Schedule schedule = attention::default_schedule(compiler::Target::sm90, variant, shape);
  return trace::record(
      "attention", [&] { attention_forward(variant, shape, {*schedule.get("tile_m")}, schedule); });
}

/// The verified module's text, with locations.
std::string imported(const trace::Kernel &kernel, const Schedule &schedule = {}) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      compiler::importTrace(kernel, schedule, compiler::Target::sm90, context);
  EXPECT_TRUE(mlir::succeeded(mlir::verify(*module)));
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.get().print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return text;
}

TEST(Import, GivesAttentionItsSequentialForm) {
  const std::string text =
      imported(traced({.mask = masks::causal()}), {{"stages", 3}, {"tile_m", 64}});
  EXPECT_THAT(
      text,
      HasSubstr("schedule <stages = 3, outer_stages = 2, dynamic_order = 1, staged_store = 2>"));
  EXPECT_THAT(text, HasSubstr("<?x?x?x72xbf16> -> <128x80xbf16>"));
  for (const char *op : {"work_loop", "visible_tiles", "tile_loop", "mma", "mask", "softmax_step",
                         "softmax_finish", "store"})
    EXPECT_THAT(text, HasSubstr(std::string("kiln.") + op));
}

TEST(Import, KeepsTheUsersLine) {
  const std::string line = std::string(__FILE__) + "\":" + std::to_string(__LINE__ + 1) + ':';
  const Mask mask = [](const Position &p) { return p.k % 7 == 0; };
  EXPECT_THAT(imported(traced({.mask = mask})), HasSubstr(line));
}

TEST(Import, VerifiesEveryScalarOperationAndTableType) {
  const Table<bool, 1> flags("flags");
  const Table<int32_t, 2> narrow("narrow");
  const Table<int64_t, 3> wide("wide");
  const Table<Float16, 4> halves("halves");
  const Table<BFloat16, 1> brains("brains");
  const Table<float, 1> singles("singles");
  const Score score = [&](const Float &s, const Position &p) {
    const Int i = abs(-p.q) * wide(0, p.k, narrow(p.b, p.h)) / min(p.k, 3) % max(p.q, 2);
    const Int bits = ((i << p.k) | (i >> 3)) ^ (~i & Int(s));
    const Float x = exp(s) + exp2(s) - log(s) * pow(s, 2) / sqrt(abs(s)) + tanh(-s) + erf(s);
    const Float y = clamp(sin(x), cos(x), sigmoid(halves(0, 1, 2, i)));
    const Bool which = (flags(i) != (x < y)) && !(x == y) && (x != y || bits <= i || x <= y);
    return select(which, brains(bits), singles(Int(which))) + i;
  };
  EXPECT_THAT(imported(traced({.score = score})), HasSubstr("kiln.floor_mod"));
}

TEST(Import, MakesConstantsOfSpecializedScalarsAndExtents) {
  const Scalar<int> window("window");
  const trace::Kernel general =
      traced({.mask = masks::sliding_window(window)},
             {.dtype = DType::f16, .dim = 64, .v_dim = 64, .group = 1, .folds_scale = true});
  const Tensor tensor(nullptr, DType::f16, {2, 3, 777, 64});
  const std::string text = imported(trace::specialize(general, {{"q", tensor},
                                                                {"k", tensor},
                                                                {"v", tensor},
                                                                {"out", tensor},
                                                                {"softmax_scale", 0.5},
                                                                window = 4321}));
  EXPECT_THAT(text, HasSubstr("tensor<2x3x777x64xf16>"));
  EXPECT_THAT(text, HasSubstr("arith.constant 4321"));
  EXPECT_THAT(text, Not(HasSubstr("?x")));
}

} // namespace
} // namespace kiln
