#include <kiln/attention.h>

#include "attention/calls.h"

#include <kiln/export.h>

namespace kiln {

class Attention::Kernels : public kernels::AttentionCalls {
  using AttentionCalls::AttentionCalls;
};

Attention::Attention(const Variant &variant, const AttentionOptions &options)
    : kernels_(std::make_shared<Kernels>(variant, options)) {}

void Attention::forward(const AttentionArguments &arguments, const Bindings &bindings,
                        Stream stream) const {
  kernels_->forward(arguments, bindings, stream);
}

Plan Attention::plan(const AttentionArguments &arguments, const Bindings &bindings,
                     Stream stream) const {
  return kernels_->plan(arguments, bindings, stream);
}

void Attention::forward(const Plan &plan, const AttentionArguments &arguments,
                        const Bindings &bindings, Stream stream) const {
  kernels_->forward(arguments, bindings, stream, &plan);
}

void Attention::backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                         const Bindings &bindings, Stream stream) const {
  kernels_->backward(arguments, gradients, bindings, stream);
}

size_t Attention::workspace_bytes(const AttentionArguments &arguments,
                                  const GradientArguments &gradients) const {
  return kernels_->workspace_bytes(arguments, gradients);
}

Kernel Attention::kernel(const AttentionArguments &arguments, const Bindings &bindings) const {
  return kernels_->kernel(arguments, bindings);
}

std::vector<Kernel> Attention::backward_kernels(const AttentionArguments &arguments,
                                                const GradientArguments &gradients,
                                                const Bindings &bindings) const {
  return kernels_->backward_kernels(arguments, gradients, bindings);
}

void Attention::export_to(const std::string &path, const std::vector<ExampleCall> &calls,
                          const std::vector<std::string> &targets) const {
  const auto make_calls = [&] {
    for (const auto &[arguments, gradients] : calls) {
      forward(arguments);
      if (gradients)
        backward(arguments, *gradients);
    }
  };
  export_calls(path, make_calls, targets);
}

Attention Attention::load(const std::string &path) {
  const auto file = std::make_shared<const kernels::LoadedFile>(path);
  Attention attention;
  attention.kernels_ = std::make_shared<Kernels>(file->variant(), AttentionOptions(), file);
  return attention;
}

const Variant &Attention::variant() const { return kernels_->variant(); }

} // namespace kiln
