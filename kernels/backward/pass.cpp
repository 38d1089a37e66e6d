#include "kernels/backward/pass.h"

#include "kernels/backward/pairs.h"
#include "kernels/bounds/blocks.h"
#include "kernels/checks.h"
#include "kernels/own_bindings.h"
#include "kernels/schedules.h"
#include "kernels/sequences.h"
#include "runtime/kernel_state.h"
#include "runtime/workspace.h"

#include <algorithm>

namespace kiln::kernels {
namespace {

BackwardShape shape_of(const AttentionArguments &arguments, const GradientArguments &gradients) {
  const Dims &q = arguments.q.shape();
  const Dims &v = arguments.v.shape();
  return {.dtype = arguments.q.dtype(),
          .dim = static_cast<int>(q[3]),
          .v_dim = static_cast<int>(v[3]),
          .group = q[1] == 0 ? 1 : q[1] / v[1],
          .drops = arguments.dropout.probability > 0,
          .has_dlse = gradients.dlse.has_value(),
          .has_dsinks = gradients.dsinks.has_value(),
          .layout = layout_of(arguments)};
}

/// With no heads there are no queries either, or each key head would look for those of its group.
Tensor queries_of(const AttentionArguments &arguments) {
  return arguments.q.shape()[1] == 0 ? arguments.q.sliced(2, 0, 0) : arguments.q;
}

Tensor in_four_dimensions(const Tensor &tensor) {
  Dims shape{1, 1, 1, 1}, strides{0, 0, 0, 0};
  for (int dim = 0, padding = 4 - tensor.rank(); dim < tensor.rank(); ++dim) {
    shape[padding + dim] = tensor.shape()[dim];
    strides[padding + dim] = tensor.strides()[dim];
  }
  return {tensor.data(), tensor.dtype(), shape, strides};
}

/// Any that has elements, or null.
const Tensor *find_output(const GradientArguments &gradients) {
  for (const Tensor *output : {&gradients.dq, &gradients.dk})
    if (output->elements() != 0)
      return output;
  for (const Binding &table : gradients.tables)
    if (std::get<Tensor>(table.value).elements() != 0)
      return &std::get<Tensor>(table.value);
  return gradients.dsinks && gradients.dsinks->elements() != 0 ? &*gradients.dsinks : nullptr;
}

void expect_shapes_of_tables(const BackwardCall &call) {
  for (const auto &[name, value] : call.gradients.tables) {
    const Binding *binding = call.bindings.find(name);
    const Tensor *table = binding ? std::get_if<Tensor>(&binding->value) : nullptr;
    const Dims &shape = std::get<Tensor>(value).shape();
    if (!table)
      refuse("table '", name, "' has a gradient, but is not bound; pass the forward's bindings");
    if (table->shape() != shape)
      refuse("the gradient of table '", name, "' has the shape ", shape.to_string(),
             ", and the table has ", table->shape().to_string());
  }
}

} // namespace

/// A call's bindings, with the workspace cut into tensors. Without a workspace, it only measures.
class BackwardPass::Bound {
public:
  Bound(const BackwardPass &pass, const BackwardCall &call, std::byte *workspace)
      : own_(call.forward, queries_of(call.forward)), workspace_(workspace) {
    const GradientArguments &gradients = call.gradients;
    const Dims &q = call.forward.q.shape();
    own_.add("lse", *call.forward.lse);
    own_.add("dout", gradients.dout);
    own_.add("dq", gradients.dq);
    own_.add("dk", gradients.dk);
    own_.add("dv", gradients.dv);
    if (gradients.dlse)
      own_.add("dlse", *gradients.dlse);

    if (pass.dq_sums_ != DqSums::none)
      add_dq_sums(pass.dq_sums_, q);

    const auto rows = static_cast<double>(call.forward.lse->elements());
    const double pairs = rows * static_cast<double>(call.forward.k.shape()[2]);
    for (size_t index = 0; const LearnedTable &table : pass.class_.tables)
      add_sum(table.sum, std::get<Tensor>(gradients.tables[index++].value), pass.deterministic_,
              pairs * static_cast<double>(table.reads.size()));
    if (gradients.dsinks)
      add_sum(pass.sinks_, *gradients.dsinks, /*deterministic=*/true, rows);

    const Tensor largest = workspace_.cut(DType::f32, {1, 1});
    own_.add("largest_lse", largest);
    own_.add("largest_lse_bits", Tensor(largest.data(), DType::i32, {1, 1}));

    zeroed_ = workspace_.whole();
    for (const char *column : {"delta", "row_shift", "row_base"})
      own_.add(column, workspace_.cut(DType::f32, {q[0], q[1], q[2], 1}));

    bind_sequences(call.forward, own_);
    bind_slots(call.forward, Side::queries, pass.tile_queries_, workspace_, own_);
    bind_slots(call.forward, Side::keys, pass.tile_keys_, workspace_, own_);

    expect_no_clash(own_.values(), pass.variant_parameters_);
    bindings_ = {own_.values(), call.bindings};
  }

  size_t bytes() const { return workspace_.bytes(); }
  const Tensor &zeroed() const { return zeroed_; }

  const Bindings &bindings() const { return bindings_; }

private:
  void add_dq_sums(DqSums layout, const Dims &q) {
    const bool by_dim = is_by_dim(layout), in_groups = is_in_groups(layout);
    const int64_t rows = by_dim ? q[3] : q[2];
    const int64_t columns = by_dim ? ceil_divide(q[2], 8) * 8 : q[3]; // Whole sectors.
    const Dims groups{q[0] * q[1], ceil_divide(rows, rows_in_group), columns, rows_in_group};
    const Tensor sums = in_groups ? workspace_.cut(DType::f32, groups).transposed(2, 3)
                                  : workspace_.cut(DType::f32, {q[0], q[1], rows, columns});
    own_.add("dq_sums", sums);
    own_.add("dq_totals", by_dim && !in_groups ? sums.transposed(2, 3) : sums);
  }

  void add_sum(const Sum &sum, const Tensor &gradient, bool deterministic, double addends) {
    const Tensor padded = in_four_dimensions(gradient);
    own_.add(sum.bind_gradient(padded));
    if (!deterministic)
      return;
    const Tensor bound = workspace_.cut(DType::f32, {1, 1, 1, 1});
    for (const Binding &binding :
         sum.bind_integers(bound, workspace_.cut(DType::i64, padded.shape()), addends))
      own_.add(binding);
  }

  OwnBindings own_;
  Bindings bindings_;
  WorkspaceCutter workspace_;
  Tensor zeroed_;
};

BackwardPass::BackwardPass(compiler::Target target, const Variant &variant,
                           const AttentionOptions &options, const AttentionArguments &arguments,
                           const GradientArguments &gradients, int block, bool is_brief)
    : target_(target), class_{variant, shape_of(arguments, gradients), {}, block},
      deterministic_(options.deterministic), specializes_(options.specialize), is_brief_(is_brief) {
  variant_parameters_ = names_in(variant);
  for (const Binding &table : gradients.tables)
    class_.tables.push_back({Sum(table.name), derivatives(variant.score, table.name)});

  const Schedule rows = schedule_of(BackwardKernel::delta);
  add_step("delta", rows, [&] { backward_delta(class_, rows); });
  trace_large_rows();
  trace_products(options.backward_schedule);
  trace_slots();
  trace_sums();
}

BackwardPass::BackwardPass(compiler::Target target, const Variant &variant,
                           const BackwardFacts &facts, const std::vector<Kernel> &steps)
    : target_(target), class_{variant, facts.shape}, deterministic_(facts.deterministic),
      specializes_(false), dq_sums_(facts.dq_sums), tile_keys_(facts.tile_keys),
      tile_queries_(facts.tile_queries) {
  for (const auto &[name, reads] : facts.tables)
    class_.tables.push_back({Sum(name), std::vector<TableDerivative>(reads)}); // Only counted.
  for (const Kernel &step : steps)
    steps_.emplace_back(step, specializes_);
}

bool is_brief(compiler::Target target, const Variant &variant, const AttentionArguments &call) {
  constexpr int64_t l2_bytes = 32 << 20;
  // The narrower the heads, the more of a split's extra work is exponentials.
  const int64_t most_keys = 8 * call.q.shape()[3];
  const int64_t keys_seen = call.k.shape()[2] / (variant.mask.empty() ? 1 : 2);
  return !is_ampere(target) && keys_seen <= most_keys && 4 * call.q.elements() > l2_bytes;
}

BackwardFacts BackwardFacts::of(const AttentionArguments &arguments,
                                const GradientArguments &gradients) {
  BackwardFacts facts{shape_of(arguments, gradients)};
  for (const Binding &table : gradients.tables)
    facts.tables.push_back({std::string(table.name)});
  return facts;
}

BackwardFacts BackwardPass::facts() const {
  BackwardFacts facts{class_.shape, deterministic_, dq_sums_, {}, tile_keys_, tile_queries_};
  for (const LearnedTable &table : class_.tables)
    facts.tables.push_back({table.sum.table(), static_cast<uint16_t>(table.reads.size())});
  return facts;
}

Schedule BackwardPass::schedule_of(BackwardKernel kernel, const Schedule &wanted) const {
  const BackwardShape &shape = class_.shape;
  const Score &score = class_.variant.score;
  const int burdens = int{!derivative(score).empty()} + int{!class_.tables.empty()};
  Demand demand = Demand::low;
  if (burdens > 0)
    demand = burdens > 1 || shape.drops ? Demand::highest : Demand::high;
  else if (!score.empty() || !variant_parameters_.empty() || shape.drops)
    demand = Demand::medium;
  else if (class_.variant.mask.empty() && shape.layout == Layout())
    demand = Demand::lowest;
  return backward_schedule(target_, kernel, std::max(shape.dim, shape.v_dim), demand, wanted,
                           class_.block);
}

void BackwardPass::add_step(std::string_view name, const Schedule &schedule,
                            const std::function<void()> &body) {
  steps_.emplace_back(runtime::trace_for(target_, "attention_" + std::string(name), body, schedule),
                      specializes_);
}

void BackwardPass::trace_large_rows() {
  // It shares the slots of the kernel for dQ. Narrow tiles keep it quick to compile.
  const Schedule queries = schedule_of(BackwardKernel::queries);
  Schedule schedule = helper_schedule();
  for (const char *option : {"tile_m", "consumers", "dynamic_order"})
    schedule.set(option, *queries.get(option));
  schedule.set("tile_n", std::min(*queries.get("tile_n"), 32));
  add_step("large_rows", schedule, [&] { backward_large_rows(class_, schedule); });
}

void BackwardPass::trace_products(const Schedule &wanted) {
  // A tile's sums for dQ would reach into the next sequence's, or take in a small hidden block.
  const bool has_small_blocks = class_.block != 0 && class_.block < usual_block;
  const bool keeps_dq_apart = deterministic_ || class_.shape.layout.packs_queries ||
                              has_small_blocks || (is_brief_ && wanted.to_string().empty());
  int split = *schedule_of(BackwardKernel::fused, wanted).get("split");
  if (split == 0 && keeps_dq_apart)
    split = std::max(*schedule_of(BackwardKernel::keys, wanted).get("split"), 1);
  Schedule keys = schedule_of(split == 0 ? BackwardKernel::fused : BackwardKernel::keys, wanted);
  // Work items of one length gain nothing from interleaving heads.
  if (class_.variant.mask.empty() && class_.shape.layout == Layout() && !wanted.get("section_kib"))
    keys.set("section_kib", 0);
  const bool has_tma = !is_ampere(target_);
  if (has_tma && keys.get("split_columns"))
    keys.set("split_columns", 0); // The compiler would pass over it.
  dq_sums_ = split == 0 ? choose_dq_sums(has_tma, keys) : DqSums::none;
  // Starting dV before dS keeps P live in both widths. No default does that with tiles this large.
  const bool is_tight = target_ == compiler::Target::sm90 && split < 2 &&
                        keys.get("early_mmas") == 1 &&
                        std::max({*keys.get("tile_n"), class_.shape.dim, class_.shape.v_dim}) > 64;
  const KeysJob job{.dk = true,
                    .dv = split < 2,
                    .dq = dq_sums_,
                    .tables = deterministic_ ? Adding::bound
                              : split == 0   ? Adding::floats
                                             : Adding::nothing,
                    .rounds_early = is_tight};
  tile_keys_ = *keys.get("tile_m");
  add_step("backward", keys, [&] { backward_by_keys(class_, job, keys); });

  if (split == 0) {
    const Schedule rows = schedule_of(BackwardKernel::round_dq);
    add_step("round_dq", rows, [&] { backward_round_dq(class_.shape, dq_sums_, rows); });
  } else {
    const Schedule queries = schedule_of(BackwardKernel::queries);
    tile_queries_ = *queries.get("tile_m");
    const Adding tables = deterministic_ ? Adding::integers : Adding::floats;
    add_step("backward_dq", queries, [&] { backward_by_queries(class_, tables, queries); });
  }
  if (!job.dv) {
    // It shares the main kernel's slots.
    const Schedule values = schedule_of(
        BackwardKernel::values, {{"tile_m", tile_keys_}, {"consumers", *keys.get("consumers")}});
    add_step("backward_dv", values, [&] { backward_by_keys(class_, {.dv = true}, values); });
  }
}

/// These go before all others.
void BackwardPass::trace_slots() {
  const auto add_slots = [&](Side side, int tokens) {
    add_step("slots", helper_schedule(),
             [&] { BackwardInputs(class_).batch.fill_slots(side, tokens); });
    steps_.splice(steps_.begin(), steps_, std::prev(steps_.end()));
  };
  if (class_.shape.layout.packs_queries)
    add_slots(Side::queries, tile_queries_);
  if (class_.shape.layout.packs_keys)
    add_slots(Side::keys, tile_keys_);
}

void BackwardPass::trace_sums() {
  if (deterministic_)
    for (const LearnedTable &table : class_.tables)
      add_step("convert", helper_schedule(), [&] { table.sum.convert(); });
  if (!class_.shape.has_dsinks)
    return;
  for (Adding adding : {Adding::bound, Adding::integers})
    add_step("sinks", helper_schedule(), [&] { backward_sinks(class_.shape, sinks_, adding); });
  add_step("convert", helper_schedule(), [&] { sinks_.convert(); });
}

bool BackwardPass::serves(const AttentionArguments &arguments,
                          const GradientArguments &gradients) const {
  const auto is_for = [](const LearnedTable &table, const Binding &gradient) {
    return table.sum.table() == gradient.name;
  };
  return shape_of(arguments, gradients) == class_.shape &&
         std::ranges::equal(class_.tables, gradients.tables, is_for);
}

size_t BackwardPass::workspace_bytes(const BackwardCall &call) const {
  return Bound(*this, call, nullptr).bytes();
}

std::vector<Kernel> BackwardPass::kernels(const BackwardCall &call) {
  const Bound bound(*this, call, nullptr);
  std::vector<Kernel> kernels;
  for (KernelFamily &step : steps_)
    kernels.push_back(step.select(bound.bindings()));
  return kernels;
}

void BackwardPass::launch(const BackwardCall &call, const runtime::Place &place, Stream stream) {
  expect_shapes_of_tables(call);
  constexpr int least_tile = 64;
  for (const Dims &shape : {call.forward.q.shape(), call.forward.k.shape()})
    expect_few_work_items(shape[0] * shape[1] * ceil_divide(shape[2], least_tile));

  const size_t bytes = workspace_bytes(call);
  const std::span<std::byte> given = call.gradients.workspace;
  if (!given.empty() && given.size() < bytes)
    refuse("the workspace has ", given.size(), " bytes, and this call needs ", bytes,
           "; ask `workspace_bytes`");
  std::optional<runtime::Workspace> borrowed;
  const Tensor *output = find_output(call.gradients);
  if (!output)
    return;
  if (!has_compiled_) {
    runtime::compile_together(kernels(call));
    has_compiled_ = true;
  }
  if (given.empty() && bytes != 0)
    borrowed.emplace(*output, bytes, stream);
  const Bound bound(*this, call, borrowed ? borrowed->data() : given.data());

  runtime::fill_zero(bound.zeroed(), stream);
  if (!deterministic_)
    for (const Binding &table : call.gradients.tables)
      runtime::fill_zero(std::get<Tensor>(table.value), stream);
  for (KernelFamily &step : steps_)
    runtime::launch(step.select(bound.bindings()), place, bound.bindings(), stream);
}

} // namespace kiln::kernels
