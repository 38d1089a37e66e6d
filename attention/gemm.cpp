#include <kiln/gemm.h>

#include "attention/checks.h"
#include "attention/schedules/choose.h"
#include "kernels/gemm.h"
#include "runtime/kernel_state.h"
#include "support/once_map.h"

#include <array>

namespace kiln {

using namespace attention;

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
    const bool has_ragged_rows = out.shape()[1] % 8 != 0;
    return kernels_.get({target, out.dtype(), has_ragged_rows}, [&] {
      const auto trace = [&](const Schedule &schedule, DType dtype = DType::bf16) {
        return runtime::trace_for(
            target, "gemm", [&] { gemm(epilogue_, dtype, schedule); }, schedule);
      };
      Schedule schedule = choose_gemm_schedule(target, schedule_, trace);
      // TMA clips a store to whole 16-byte chunks, so it would write past a row that ends in one.
      if (has_ragged_rows)
        schedule.set("staged_store", 0);
      return std::make_unique<Kernel>(trace(schedule, out.dtype()));
    });
  }

private:
  const Epilogue epilogue_;
  const Schedule schedule_;
  OnceMap<std::tuple<compiler::Target, DType, bool>, Kernel> kernels_;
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
    fail_argument(too_many_work_items(items));
  const std::array<Binding, 3> own{
      {{"a", arguments.a}, {"b", arguments.b}, {"out", arguments.out}}};
  if (arguments.out.elements() != 0)
    runtime::launch(chosen, place, Bindings(own, bindings), stream);
}

const Kernel &Gemm::kernel(const GemmArguments &arguments) const {
  return kernels_->find(place_of(arguments), arguments.out);
}

} // namespace kiln
