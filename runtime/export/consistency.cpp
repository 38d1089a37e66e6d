#include "runtime/export/consistency.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

using compiler::Argument;
using compiler::HostExpression;
using trace::Parameter;

constexpr bool is_within(int64_t number, int64_t least, int64_t most) {
  return least <= number && number <= most;
}

class KernelCheck {
public:
  explicit KernelCheck(const ExportedKernel &kernel)
      : parameters_(kernel.parameters), manifest_(kernel.compiled.manifest) {}

  bool passes() const {
    return std::ranges::all_of(parameters_, *this) &&
           std::ranges::all_of(manifest_.tensors, *this) &&
           std::ranges::all_of(manifest_.planners, *this) && (*this)(manifest_.main) &&
           (*this)(manifest_.plan_bytes);
  }

  bool operator()(const Parameter &parameter) const {
    return parameter.kind == Parameter::Kind::scalar ? parameter.rank() == 0
                                                     : is_within(parameter.rank(), 1, max_rank);
  }

  bool operator()(const compiler::TensorUse &use) const { return has_dim(use.parameter, 0); }

  bool operator()(const compiler::Entry &entry) const {
    return is_within(entry.threads, 1, 1024) && is_within(entry.shared_bytes, 0, 1 << 20) &&
           is_within(entry.blocks_per_multiprocessor, 1, 32) && is_within(entry.cluster, 1, 16) &&
           std::ranges::all_of(entry.arguments, *this);
  }

  bool operator()(const Argument &argument) const {
    if (argument.kind == Argument::Kind::counter || argument.kind == Argument::Kind::plan ||
        argument.kind == Argument::Kind::faults)
      return true;
    if (argument.kind == Argument::Kind::scalar)
      return is_scalar(argument.parameter);
    const bool is_used = std::ranges::count(manifest_.tensors, argument.parameter,
                                            &compiler::TensorUse::parameter) > 0;
    if (argument.is_tensor_map())
      return is_used && has_dim(argument.parameter, 1) && is_within(argument.box_rows, 1, 256) &&
             is_within(argument.box_columns, 1, 256);
    return has_dim(argument.parameter, argument.dim);
  }

  bool operator()(const HostExpression &expression) const {
    using Op = HostExpression::Op;
    int depth = 0;
    for (const auto &[op, value, dim] : expression.steps) {
      depth += op == Op::constant || op == Op::scalar || op == Op::extent ? 1 : -1;
      if (depth < 1 || (op == Op::extent && !has_dim(value, dim)) ||
          (op == Op::scalar && !(is_scalar(value) && (parameters_[value].dtype == DType::i32 ||
                                                      parameters_[value].dtype == DType::i64))))
        return false;
    }
    return true;
  }

private:
  bool exists(int64_t index) const { return is_within(index, 0, std::ssize(parameters_) - 1); }
  bool is_scalar(int64_t index) const { return exists(index) && parameters_[index].rank() == 0; }
  bool has_dim(int64_t index, int dim) const {
    return exists(index) && is_within(dim, 0, parameters_[index].rank() - 1);
  }

  const std::vector<Parameter> &parameters_;
  const compiler::Manifest &manifest_;
};

bool are_consistent(const std::vector<ExportedKernel> &steps, size_t least) {
  return steps.size() >= least && std::ranges::all_of(steps, [](const ExportedKernel &step) {
           return KernelCheck(step).passes();
         });
}

bool is_tile_extent(int extent) { return is_within(extent, 1, 1024); }

} // namespace

bool is_consistent(const ExportedPasses &passes) {
  return std::ranges::all_of(
             passes.forwards,
             [](const ExportedForward &forward) {
               return is_tile_extent(forward.rows.tokens) && is_tile_extent(forward.rows.heads) &&
                      is_within(forward.splits, 0, kernels::most_splits) &&
                      are_consistent(forward.steps, forward.shape.has_few_queries ? 2 : 1) &&
                      are_consistent(forward.checkers, 0);
             }) &&
         std::ranges::all_of(passes.backwards, [](const ExportedBackward &backward) {
           const kernels::BackwardFacts &facts = backward.facts;
           return (!facts.shape.packing.packs_queries ||
                   (is_tile_extent(facts.tile_keys) && is_tile_extent(facts.tile_queries))) &&
                  are_consistent(backward.steps, 2);
         });
}

} // namespace kiln::runtime
