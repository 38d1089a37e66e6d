#pragma once

#include "capi/handles.h"

#include <memory_resource>

namespace kiln::c_api {

/// `name` is for errors.
Tensor to_tensor(const kiln_tensor *tensor, std::string_view name);
/// For a call's first tensor, which decides where it runs.
Tensor to_leading_tensor(const kiln_tensor *tensor, std::string_view name);

inline std::optional<Tensor> to_optional(const kiln_tensor *tensor, std::string_view name) {
  return tensor ? std::optional(to_tensor(tensor, name)) : std::nullopt;
}

Binding to_binding(const kiln_binding &binding);
/// From a list such as "sm80,sm90", or null.
std::vector<std::string> split_targets(const char *targets);

/// These two take null for the default.
Variant to_variant(const kiln_variant *variant);
AttentionOptions to_options(const kiln_options *options);

/// A kiln_call in C++'s terms. It allocates nothing unless the call has very many bindings.
class Call {
public:
  explicit Call(const kiln_call *call);

  std::shared_ptr<const Attention> attention() const {
    return Attentions::get(given.attention, "attention");
  }
  Bindings bindings() const { return std::span<const Binding>(bindings_); }
  GradientArguments gradients() const;

  const kiln_call given;
  const AttentionArguments arguments;

private:
  alignas(Binding) std::array<std::byte, 32 * sizeof(Binding)> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Binding> bindings_{&memory_};
};

} // namespace kiln::c_api
