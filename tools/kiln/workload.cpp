#include "workload.h"

#include "attention_tensors.h"
#include "catalog.h"
#include "saved.h"
#include "serving_calls.h"

#include <kiln/attention.h>
#include <kiln/error.h>
#include <kiln/export.h>
#include <kiln/gemm.h>
#include <kiln/masks.h>
#include <kiln/picture.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kiln::cli {
namespace {

/// The mean number of keys that a query sees. Large problems are sampled.
double keys_per_query(const Mask &mask, const Problem &problem, const Bindings &bindings) {
  constexpr int64_t most_samples = 2039; // A prime, so as not to keep step with a block pattern.
  int64_t rows = problem.batch * problem.heads * problem.q_len;
  if (mask.empty() || rows == 0)
    return problem.k_len;
  int64_t samples = std::min(rows, most_samples);
  Mask sampled = remap(mask, [&](const Position &p) {
    Int row = (2 * p.q + 1) * rows / (2 * samples);
    Int q = row % problem.q_len;
    return Position{.b = row / (problem.q_len * problem.heads),
                    .h = row / problem.q_len % problem.heads,
                    .q = q,
                    .k = p.k,
                    .q_pos = q + (problem.k_len - problem.q_len),
                    .q_len = problem.q_len,
                    .k_len = problem.k_len};
  });
  Picture picture(sampled, {.q_len = samples, .k_len = problem.k_len}, bindings);
  return static_cast<double>(picture.visible_pairs()) / samples;
}

AttentionOptions options_of(const Problem &problem) {
  return {.schedule = Schedule::parse(problem.schedule),
          .specialize = problem.specialize,
          .deterministic = problem.deterministic,
          .backward_schedule = Schedule::parse(problem.backward_schedule),
          .splits = problem.splits};
}

Attention make_attention(const Problem &problem, Values &values) {
  if (problem.exported.empty())
    return Attention(make_variant(problem, values), options_of(problem));
  Attention attention = Attention::load(problem.exported);
  bind_parameters(attention.variant(), problem, values);
  return attention;
}

class AttentionWorkload : public Workload {
public:
  AttentionWorkload(const Problem &problem, Values &values)
      : problem_(problem), attention_(make_attention(problem, values)) {
    Problem &p = problem_;
    p.kv_heads = p.kv_heads ? p.kv_heads : p.heads;
    p.v_dim = p.v_dim ? p.v_dim : p.dim;
    add_attention_tensors(p, values);
  }

  std::string description() const override {
    const Problem &p = problem_;
    std::string text = "attention in " + p.dtype + ", q " +
                       Dims{p.batch, p.heads, p.q_len, p.dim}.to_string() + ", v " +
                       Dims{p.batch, p.kv_heads, p.k_len, p.v_dim}.to_string();
    if (!p.variant.empty() || !p.exported.empty())
      text += ", variant " + p.variant + p.exported;
    text += std::string(p.kv_dtype.empty() ? "" : ", k and v in ") + p.kv_dtype +
            (p.packed ? ", packed" : "") +
            (p.page_size ? ", pages of " + std::to_string(p.page_size) : "");
    for (const std::string &mask : p.masks)
      text += ", mask " + mask;
    for (const std::string &score : p.scores)
      text += ", score " + score;
    return text + (p.sinks ? ", sinks" : "") + (p.dropout > 0 ? ", dropout" : "");
  }

  std::vector<Kernel> kernels(const Placed &placed) const override {
    return {attention_.kernel(arguments(placed), placed.bindings)};
  }

  void launch(const Placed &placed) const override {
    attention_.forward(arguments(placed), placed.bindings);
  }

  Verdict check(const Placed &host, reference::Sample sample) const override {
    return reference::check(attention_.variant(), arguments(host), host.bindings, sample);
  }

  double flops(const Placed &host) const override {
    return 2 * visible_pairs(host) * (problem_.dim + problem_.v_dim);
  }

  const Attention &attention() const { return attention_; }
  virtual ExampleCall example(const Placed &placed) const { return {arguments(placed)}; }

protected:
  double visible_pairs(const Placed &host) const {
    const Problem &p = problem_;
    return keys_per_query(attention_.variant().mask, p, host.bindings) * p.batch * p.heads *
           p.q_len;
  }

  AttentionArguments arguments(const Placed &placed) const {
    return attention_arguments(problem_, placed);
  }

  Problem problem_;
  Attention attention_;
};

class BackwardWorkload final : public AttentionWorkload {
public:
  BackwardWorkload(const Problem &problem, Values &values) : AttentionWorkload(problem, values) {
    const AttentionArguments forward = arguments(values.shapes_only());
    values.tensor("dout", forward.out.dtype(), forward.out.shape(), values.normal());
    values.tensor("dq", forward.q.dtype(), forward.q.shape(), poison);
    values.tensor("dk", forward.k.dtype(), forward.k.shape(), poison);
    values.tensor("dv", forward.v.dtype(), forward.v.shape(), poison);
    if (problem.dlse)
      values.tensor("dlse", DType::f32, forward.lse->shape(), values.normal());
    if (forward.sinks)
      values.tensor("dsinks", DType::f32, forward.sinks->shape(), poison);
    if (!problem.table_gradients)
      return;
    for (const auto &[name, shape] : values.float_tables()) {
      values.tensor("d_" + name, DType::f32, shape, poison);
      learned_tables_.push_back(name);
    }
    if (learned_tables_.empty())
      throw Error(
          ErrorKind::argument,
          "--table-gradients needs a score function that reads a table, such as relative_bias");
  }

  std::string description() const override {
    return (problem_.deterministic ? "deterministic backward of " : "backward of ") +
           AttentionWorkload::description();
  }

  std::vector<Kernel> kernels(const Placed &placed) const override {
    return attention_.backward_kernels(arguments(placed), gradients(placed), placed.bindings);
  }

  void prepare(const Placed &placed) const override { AttentionWorkload::launch(placed); }

  void launch(const Placed &placed) const override {
    attention_.backward(arguments(placed), gradients(placed), placed.bindings);
  }

  Verdict check(const Placed &host, reference::Sample sample) const override {
    return reference::check_gradients(attention_.variant(), arguments(host), gradients(host),
                                      host.bindings, sample);
  }

  /// Three of the five products run along q's dim, and two along v's.
  double flops(const Placed &host) const override {
    return 2 * visible_pairs(host) * (3 * problem_.dim + 2 * problem_.v_dim);
  }

  ExampleCall example(const Placed &placed) const override {
    return {arguments(placed), gradients(placed)};
  }

private:
  GradientArguments gradients(const Placed &placed) const {
    GradientArguments all{.dout = placed.tensor("dout"),
                          .dq = placed.tensor("dq"),
                          .dk = placed.tensor("dk"),
                          .dv = placed.tensor("dv")};
    if (problem_.dlse)
      all.dlse = placed.tensor("dlse");
    if (problem_.sinks)
      all.dsinks = placed.tensor("dsinks");
    for (const std::string &name : learned_tables_)
      all.tables.push_back({name, placed.tensor("d_" + name)});
    return all;
  }

  std::vector<std::string> learned_tables_;
};

Epilogue make_epilogue(const Problem &problem, Values &values) {
  if (problem.epilogue == "none")
    return {};
  auto bias = values.table<float, 1>("bias", {problem.gemm[1]}, values.normal());
  return [&](const Float &sum, const Int &, const Int &column) -> Float {
    Float x = sum + bias(column);
    if (problem.epilogue == "bias_relu")
      return max(x, 0.0f);
    return 0.5f * x * (1.0f + erf(x * (1 / std::numbers::sqrt2)));
  };
}

class GemmWorkload final : public Workload {
public:
  GemmWorkload(const Problem &problem, Values &values)
      : problem_(problem),
        gemm_(make_epilogue(problem, values), Schedule::parse(problem.schedule)) {
    int64_t m = problem.gemm[0], n = problem.gemm[1], k = problem.gemm[2];
    values.tensor("a", dtype_named(problem.dtype), {m, k}, values.normal());
    values.tensor("b", dtype_named(problem.dtype), {n, k}, values.normal());
    values.tensor("out", dtype_named(problem.dtype), {m, n}, poison);
  }

  std::string description() const override {
    return "GEMM in " + problem_.dtype + ", M N K " + Dims(std::span(problem_.gemm)).to_string() +
           ", epilogue " + problem_.epilogue;
  }

  std::vector<Kernel> kernels(const Placed &placed) const override {
    return {gemm_.kernel(arguments(placed))};
  }

  void launch(const Placed &placed) const override {
    gemm_.run(arguments(placed), placed.bindings);
  }

  Verdict check(const Placed &host, reference::Sample sample) const override {
    return reference::check(gemm_.epilogue(), arguments(host), host.bindings, sample);
  }

  double flops(const Placed &) const override {
    return 2.0 * problem_.gemm[0] * problem_.gemm[1] * problem_.gemm[2];
  }

private:
  static GemmArguments arguments(const Placed &placed) {
    return {.a = placed.tensor("a"), .b = placed.tensor("b"), .out = placed.tensor("out")};
  }

  Problem problem_;
  Gemm gemm_;
};

std::unique_ptr<AttentionWorkload> make_attention_workload(const Problem &problem, Values &values) {
  if (problem.backward)
    return std::make_unique<BackwardWorkload>(problem, values);
  return std::make_unique<AttentionWorkload>(problem, values);
}

} // namespace

Verdict::Verdict(const reference::Accuracy &accuracy)
    : passed(accuracy.passed()), text(accuracy.to_string()),
      worst(std::max(accuracy.error == 0 ? 0 : accuracy.error / accuracy.limit,
                     accuracy.lse_fraction)) {}

Verdict::Verdict(const reference::GradientAccuracy &accuracy)
    : passed(accuracy.passed()), text(accuracy.to_string()) {
  for (const auto &[name, gradient] : accuracy.gradients)
    worst = std::max(worst, Verdict(gradient).worst);
}

std::unique_ptr<Workload> make_workload(const Problem &problem, Values &values) {
  if (problem.gemm.empty())
    return make_attention_workload(problem, values);
  return std::make_unique<GemmWorkload>(problem, values);
}

Trial tune_workload(const Problem &problem, const TuneOptions &options) {
  Values values(problem.seed);
  const std::unique_ptr<AttentionWorkload> workload = make_attention_workload(problem, values);
  const Placed host = values.on_host();
  return tune(workload->attention().variant(), workload->example(host), host.bindings, options);
}

void export_workloads(const std::vector<Problem> &problems, const ExportOptions &options) {
  std::vector<std::unique_ptr<AttentionWorkload>> workloads;
  std::vector<ExampleCall> calls;
  for (const Problem &problem : problems) {
    Values values(problem.seed);
    workloads.push_back(make_attention_workload(problem, values));
    calls.push_back(workloads.back()->example(values.shapes_only()));
  }
  const Attention &attention = workloads.front()->attention();
  const Cascade cascade(attention.variant(), options_of(problems.front()));
  const auto make_calls = [&] {
    for (const ExampleCall &call : calls) {
      attention.forward(call.arguments);
      if (call.gradients)
        attention.backward(call.arguments, *call.gradients);
      make_serving_calls(call, cascade, options);
    }
  };
  export_calls(options.output, make_calls, options.targets);
}

} // namespace kiln::cli
