#include <kiln/gemm.h>

#include "attention/checks.h"
#include "attention/schedules/choose.h"
#include "kernels/gemm.h"
#include "runtime/kernel_state.h"
#include "support/fork.h"

#include <array>
#include <atomic>
#include <mutex>

namespace kiln {

using namespace kernels;

namespace {

runtime::Place place_of(const GemmArguments &arguments) {
  arguments.validate();
  return runtime::Place({&arguments.out, &arguments.a, &arguments.b});
}

} // namespace

class Gemm::Kernels {
public:
  Kernels(Epilogue epilogue, Schedule schedule)
      : epilogue_(std::move(epilogue)), schedule_(std::move(schedule)) {}

  const Kernel &find(const runtime::Place &place, const Tensor &out) {
    const compiler::Target target = target_of(place.device());
    Traced &traced = targets_[static_cast<int>(target)];
    if (!traced.is_ready) {
      const std::scoped_lock lock(mutex_);
      if (!traced.is_ready)
        traced.kernels = trace(target);
      traced.is_ready = true;
    }
    const bool has_ragged_rows = out.shape()[1] % 8 != 0;
    return traced.kernels[2 * has_ragged_rows + (out.dtype() == DType::bf16)];
  }

private:
  struct Traced {
    std::atomic<bool> is_ready = false;
    std::vector<Kernel> kernels;
  };

  std::vector<Kernel> trace(compiler::Target target) const {
    const auto trace_with = [&](const Schedule &schedule, DType dtype = DType::bf16) {
      return runtime::trace_for(
          target, "gemm", [&] { gemm(epilogue_, dtype, schedule); }, schedule);
    };
    const Schedule usual = choose_gemm_schedule(target, schedule_, trace_with);
    // TMA clips a store to whole 16-byte chunks, so it would write past a row that ends inside one.
    const Schedule for_ragged_rows = Schedule(usual).set("staged_store", 0);
    std::vector<Kernel> kernels;
    for (const Schedule &each : {usual, for_ragged_rows})
      for (DType dtype : {DType::f16, DType::bf16})
        kernels.push_back(trace_with(each, dtype));
    return kernels;
  }

  const Epilogue epilogue_;
  const Schedule schedule_;
  Mutex mutex_;
  std::array<Traced, std::size(compiler::targets)> targets_;
};

Gemm::Gemm(const Epilogue &epilogue, const Schedule &schedule)
    : epilogue_(epilogue), kernels_(std::make_shared<Kernels>(epilogue, schedule)) {}

void Gemm::run(const GemmArguments &arguments, const Bindings &bindings, Stream stream) const {
  const runtime::Place place = place_of(arguments);
  const Kernel &chosen = kernels_->find(place, arguments.out);
  const Dims &shape = arguments.out.shape();
  const int64_t items = ceil_divide(shape[0], *chosen.schedule().get("tile_m")) *
                        ceil_divide(shape[1], *chosen.schedule().get("tile_n"));
  if (items > most_work_items)
    refuse(too_many_work_items(items));
  const std::array<Binding, 3> own{
      {{"a", arguments.a}, {"b", arguments.b}, {"out", arguments.out}}};
  if (arguments.out.elements() != 0)
    runtime::launch(chosen, place, Bindings(own, bindings), stream);
}

const Kernel &Gemm::kernel(const GemmArguments &arguments) const {
  return kernels_->find(place_of(arguments), arguments.out);
}

} // namespace kiln
