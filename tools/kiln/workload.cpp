#include "workload.h"

#include "support/message.h"

#include <kiln/attention.h>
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

/// The forward pass or, if the problem asks for it, the backward pass.
class AttentionWorkload final : public Workload {
public:
  AttentionWorkload(const Problem &problem, Values &values)
      : problem_(problem), attention_(make_attention(problem, values)) {
    Problem &p = problem_;
    p.kv_heads = p.kv_heads ? p.kv_heads : p.heads;
    p.v_dim = p.v_dim ? p.v_dim : p.dim;
    add_attention_tensors(p, values);
    if (p.backward)
      add_gradients(values);
  }

  std::string description() const override {
    const Problem &p = problem_;
    std::string text = "attention in " + p.dtype + ", q " +
                       Dims{p.batch, p.heads, p.q_len, p.dim}.to_string() + ", v " +
                       Dims{p.batch, p.kv_heads, p.k_len, p.v_dim}.to_string();
    if (p.backward)
      text.insert(0, p.deterministic ? "deterministic backward of " : "backward of ");
    if (!p.variant.empty() || !p.exported.empty())
      text += ", variant " + p.variant + p.exported;
    text += std::string(p.kv_dtype.empty() ? "" : ", k and v in ") + p.kv_dtype +
            (p.packed ? ", packed" : "") +
            (p.page_size ? ", pages of " + std::to_string(p.page_size) : "") +
            (p.top ? ", top " + std::to_string(p.top) : "");
    for (const std::string &mask : p.masks)
      text += ", mask " + mask;
    for (const std::string &score : p.scores)
      text += ", score " + score;
    return text + (p.sinks ? ", sinks" : "") + (p.dropout > 0 ? ", dropout" : "");
  }

  std::vector<Kernel> kernels(const Placed &placed) const override {
    const auto [arguments, gradients] = example(placed);
    return gradients ? attention_.backward_kernels(arguments, *gradients, placed.bindings)
                     : std::vector{attention_.kernel(arguments, placed.bindings)};
  }

  void prepare(const Placed &placed) const override {
    if (problem_.backward)
      attention_.forward(example(placed).arguments, placed.bindings);
  }

  void launch(const Placed &placed) const override {
    if (const auto [arguments, gradients] = example(placed); gradients)
      attention_.backward(arguments, *gradients, placed.bindings);
    else
      attention_.forward(arguments, placed.bindings);
  }

  Verdict check(const Placed &host, reference::Sample sample) const override {
    const auto [arguments, gradients] = example(host);
    const Variant &variant = attention_.variant();
    if (gradients)
      return reference::check_gradients(variant, arguments, *gradients, host.bindings, sample);
    return reference::check(variant, arguments, host.bindings, sample);
  }

  double flops(const Placed &host) const override {
    const Problem &p = problem_;
    const double visible = keys_per_query(attention_.variant().mask, p, host.bindings);
    const double keys = p.top ? visible * p.top / std::max<int64_t>(p.k_len, 1) : visible;
    // Three of the backward's five products run along q's dim, and two along v's.
    const int64_t dims = p.backward ? 3 * p.dim + 2 * p.v_dim : p.dim + p.v_dim;
    return 2 * keys * p.batch * p.heads * p.q_len * dims;
  }

  const Attention &attention() const { return attention_; }
  ExampleCall example(const Placed &placed) const {
    return {attention_arguments(problem_, placed),
            problem_.backward ? std::optional(gradients(placed)) : std::nullopt};
  }

private:
  void add_gradients(Values &values) {
    const AttentionArguments forward = attention_arguments(problem_, values.shapes_only());
    values.tensor("dout", forward.out.dtype(), forward.out.shape(), values.normal());
    values.tensor("dq", forward.q.dtype(), forward.q.shape(), poison);
    values.tensor("dk", forward.k.dtype(), forward.k.shape(), poison);
    values.tensor("dv", forward.v.dtype(), forward.v.shape(), poison);
    if (problem_.dlse)
      values.tensor("dlse", DType::f32, forward.lse->shape(), values.normal());
    if (forward.sinks)
      values.tensor("dsinks", DType::f32, forward.sinks->shape(), poison);
    if (!problem_.table_gradients)
      return;
    for (const auto &[name, shape] : values.float_tables()) {
      values.tensor("d_" + name, DType::f32, shape, poison);
      learned_tables_.push_back(name);
    }
    if (learned_tables_.empty())
      fail_argument(
          "--table-gradients needs a score function that reads a table, such as relative_bias");
  }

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

  Problem problem_;
  Attention attention_;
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
    return std::make_unique<AttentionWorkload>(problem, values);
  return std::make_unique<GemmWorkload>(problem, values);
}

Trial tune_workload(const Problem &problem, const TuneOptions &options) {
  Values values(problem.seed);
  const AttentionWorkload workload(problem, values);
  const Placed host = values.on_host();
  return tune(workload.attention().variant(), workload.example(host), host.bindings, options);
}

int export_kernels(Problem problem, const ExportOptions &options) {
  std::deque<AttentionWorkload> workloads; // They hold the names in the calls.
  std::vector<ExampleCall> calls;
  for (const std::string &dtype : options.dtypes)
    for (int64_t dim : options.dims)
      for (int64_t kv_heads : options.kv_heads) {
        problem.dtype = dtype;
        problem.dim = dim;
        problem.kv_heads = kv_heads;
        Values values(problem.seed);
        const AttentionWorkload &workload = workloads.emplace_back(problem, values);
        calls.push_back(workload.example(values.shapes_only()));
      }
  const Attention &attention = workloads.front().attention();
  const Cascade cascade(attention.variant(), options_of(problem));
  const auto make_calls = [&] {
    for (const ExampleCall &call : calls) {
      attention.forward(call.arguments);
      if (call.gradients)
        attention.backward(call.arguments, *call.gradients);
      make_serving_calls(call, cascade, options);
    }
  };
  export_calls(options.output, make_calls, options.targets);
  return 0;
}

} // namespace kiln::cli
