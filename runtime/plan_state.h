#pragma once

#include "runtime/kernel_state.h"

namespace kiln {

struct Plan::State {
  /// What one of the kernel's parameters was when the plan was made.
  struct Assumption {
    trace::Number scalar;
    Dims shape;
  };

  struct Part {
    std::shared_ptr<runtime::KeptMemory> memory; ///< It is null if there are no bytes.
    size_t bytes = 0;

    std::span<std::byte> span() const { return {memory ? memory->data() : nullptr, bytes}; }

    /// Has `queue` queue launches that use the bytes, in their order with those on other streams.
    template <class Queue>
    void use(runtime::KeptMemory::Access access, Stream stream, const Queue &queue) const {
      if (!memory)
        return queue();
      memory->before_use(stream, access);
      queue();
      memory->after_use(stream, access);
    }
  };

  std::shared_ptr<const runtime::Program> program;
  const runtime::Device *device = nullptr;
  std::vector<Assumption> assumptions;
  /// What the kernel's own planners write. Without it, each launch runs them for itself.
  std::optional<Part> tiles;
  Part cuts; ///< What a recipe's planning steps write.
};

namespace runtime {

/// A plan for launches like this one, with room for the tiles if `keeps_tiles`. It is not filled.
Plan::State prepare_plan(const Kernel &kernel, const Place &place, const ParameterValues &values,
                         Stream stream, bool keeps_tiles);
/// Throws ErrorKind::argument unless the plan was made for launches like this one.
void check_plan(const Kernel &kernel, const Place &place, const ParameterValues &values,
                const Plan::State &plan);
/// Fills the tiles of a plan that suits this launch, if it keeps any.
void plan_tiles(const Kernel &kernel, const Place &place, const ParameterValues &values,
                Stream stream, const Plan::State &plan);

} // namespace runtime
} // namespace kiln
