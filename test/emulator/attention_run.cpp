#include "test/emulator/attention_run.h"

#include "attention/schedules/defaults.h"
#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"

#include <kiln/reference.h>

#include <random>

#include <numbers>

namespace kiln::emulator::test {
namespace {

constexpr reference::Sample sample{.rows = 128};

Buffer random_tensor(const AttentionShape &shape, int64_t length, uint32_t seed) {
  Buffer buffer(Device::emulator(), DType::bf16, {1, shape.heads, length, shape.dim});
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-2, 2);
  std::vector<float> values(buffer.tensor().elements());
  for (float &value : values)
    value = uniform(random);
  return buffer.write(values);
}

Buffer floats(const Dims &shape) { return {Device::emulator(), DType::f32, shape}; }

} // namespace

AttentionRun::AttentionRun(Target target, Variant variant, AttentionShape shape,
                           const Bindings &tables)
    : KernelRun(target), variant_(std::move(variant)), tables_(tables),
      q_(random_tensor(shape, shape.q_len, 1)), k_(random_tensor(shape, shape.k_len, 2)),
      v_(random_tensor(shape, shape.k_len, 3)), out_(random_tensor(shape, shape.q_len, 4)) {}

Counters AttentionRun::launch_with(std::vector<Binding> own, const std::string &ptx,
                                   const Options &options) const {
  const double scale = AttentionArguments{q_, k_, v_, out_}.scale_or_default();
  own.insert(
      own.end(),
      {{"q", q_.tensor()}, {"k", k_.tensor()}, {"v", v_.tensor()}, {"softmax_scale", scale}});
  return launch_on_emulator(Bindings(own, tables_), ptx, options);
}

ForwardRun::ForwardRun(Target target, const Variant &variant, AttentionShape shape,
                       const Schedule &schedule, const Bindings &tables)
    : AttentionRun(target, variant, shape, tables) {
  const kernels::ShapeClass shape_class{.dtype = DType::bf16,
                                        .dim = shape.dim,
                                        .v_dim = shape.dim,
                                        .group = 1,
                                        .folds_scale = variant.score.empty()};
  const Schedule full =
      schedule.with_defaults(attention::default_schedule(target, variant, shape_class));
  compile(full,
          [&] { kernels::attention_forward(variant, shape_class, {*full.get("tile_m")}, full); });
}

Counters ForwardRun::launch(const std::string &ptx, const Options &options) const {
  return launch_with({{"out", out_.tensor()}}, ptx, options);
}

bool ForwardRun::is_accurate() const {
  return reference::check(variant_, {q_, k_, v_, out_}, tables_, sample).passed();
}

BackwardRun::BackwardRun(Target target, const Variant &variant, AttentionShape shape,
                         const Schedule &schedule)
    : AttentionRun(target, variant, shape, {}), lse_(floats({1, shape.heads, shape.q_len})),
      delta_(floats({1, shape.heads, shape.q_len, 1})), shift_(floats(delta_.tensor().shape())),
      dout_(random_tensor(shape, shape.q_len, 5)), dk_(random_tensor(shape, shape.k_len, 6)),
      dv_(random_tensor(shape, shape.k_len, 7)), dq_sums_(floats(q_.tensor().shape())) {
  const reference::AttentionResult forward =
      reference::attention(variant, {q_, k_, v_, out_, lse_});
  const std::vector<float> dout = dout_.floats();
  std::vector<float> delta(forward.lse.size());
  for (size_t i = 0; i < dout.size(); ++i)
    delta[i / shape.dim] += dout[i] * static_cast<float>(forward.out[i]);
  delta_.write(delta);
  lse_.write(std::vector<float>(forward.lse.begin(), forward.lse.end()));
  std::vector<float> shift;
  for (const double lse : forward.lse)
    shift.push_back(std::isinf(lse) ? INFINITY : static_cast<float>(lse * std::numbers::log2e));
  shift_.write(shift);

  const kernels::BackwardClass backward{
      variant, {.dtype = DType::bf16, .dim = shape.dim, .v_dim = shape.dim, .group = 1}};
  const Schedule full = schedule.with_defaults(
      attention::default_schedule(target, backward, attention::BackwardKernel::main));
  // Every target can add to dense sums, which are the easier to check.
  const kernels::DqSums sums =
      kernels::choose_dq_sums(/*has_tma=*/true, /*divides_columns=*/false, backward.shape, full);
  sums_are_transposed_ = kernels::is_by_dim(sums);
  if (sums_are_transposed_)
    dq_sums_ = floats({1, shape.heads, shape.dim, shape.q_len});
  compile(full, [&] {
    kernels::backward_by_keys(backward, {.dk = true, .dv = true, .dq = sums}, {}, full);
  });
}

Counters BackwardRun::launch(const std::string &ptx, const Options &options) const {
  dq_sums_ = floats(dq_sums_.tensor().shape());
  int32_t largest_lse = 0; // No row is large, so the bases are never used.
  return launch_with({{"largest_lse_bits", Tensor(&largest_lse, {1, 1})},
                      {"row_shift", shift_.tensor()},
                      {"row_base", shift_.tensor()},
                      {"delta", delta_.tensor()},
                      {"dout", dout_.tensor()},
                      {"dk", dk_.tensor()},
                      {"dv", dv_.tensor()},
                      {"dq_sums", dq_sums_.tensor()}},
                     ptx, options);
}

bool BackwardRun::is_accurate() const {
  const AttentionArguments forward{q_, k_, v_, out_, lse_};
  std::vector<float> sums = dq_sums_.floats();
  for (float &sum : sums)
    sum *= forward.scale_or_default();
  Buffer rounded(Device::emulator(), DType::bf16, dq_sums_.tensor().shape());
  const Tensor &dq = rounded.write(sums);
  const GradientArguments gradients{dout_, sums_are_transposed_ ? dq.transposed(2, 3) : dq, dk_,
                                    dv_};
  return reference::check_gradients(variant_, forward, gradients, tables_, sample).passed();
}

} // namespace kiln::emulator::test
