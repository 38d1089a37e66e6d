#pragma once

#include "harness.h"

#include "dsl/trace.h"
#include "runtime/kernel_state.h"

namespace kiln::test {

/// What the cache hashes of the variant's forward kernel. Finding it compiles nothing.
inline std::string cache_key_of(const Variant &variant) {
  const Tensor any(nullptr, DType::bf16, {1, 1, 1, 64});
  const Kernel kernel = Attention(variant).kernel({.q = any, .k = any, .v = any, .out = any});
  return Kernel::State::of(kernel).traced.text + kernel.schedule().to_string();
}

} // namespace kiln::test
