#pragma once

#include "attention/dropout.h"

#include <array>
#include <memory_resource>

namespace kiln::kernels {

/// The bindings of attention's own parameters, on the stack. They hide the user's, so they name
/// only what this call's kernels read; a variant that declares one of those names fails to trace.
class OwnBindings {
public:
  /// Those that the forward and the backward have in common.
  OwnBindings(const AttentionArguments &arguments, const Tensor &q) {
    values_.reserve(usual_count);
    add("q", q);
    add("k", arguments.k);
    add("v", arguments.v);
    add("out", arguments.out);
    add("softmax_scale", double{arguments.scale_or_default()});
    if (arguments.sinks)
      add("softmax_sinks", *arguments.sinks);
    if (arguments.dropout.probability > 0)
      for (const Binding &binding : dropout_bindings(arguments.dropout))
        values_.push_back(binding);
  }

  void add(const Binding &binding) { values_.push_back(binding); }
  void add(std::string_view name, const decltype(Binding::value) &value) {
    values_.push_back({name, value});
  }
  std::span<const Binding> values() const { return values_; }

private:
  static constexpr size_t usual_count = 48;
  alignas(Binding) std::array<std::byte, usual_count * sizeof(Binding)> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Binding> values_{&memory_};
};

} // namespace kiln::kernels
