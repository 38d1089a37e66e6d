#include "runtime/export/contents.h"

#include "runtime/kernel_state.h"
#include "runtime/support/location.h"
#include "runtime/support/message.h"

namespace kiln::runtime {
namespace {

std::string describe_dims(const char *pass, const auto &shape) {
  return concat(pass, " in ", name_of(shape.dtype), ", dim ", shape.dim, ", v_dim ", shape.v_dim,
                ", group ", shape.group, shape.drops ? ", dropout" : "",
                shape.packing.packs_queries ? ", q_offsets" : "",
                shape.packing.packs_keys ? ", k_offsets" : "",
                shape.packing.has_key_lengths ? ", k_lengths" : "",
                shape.packing.page_divisor != 0
                    ? concat(", pages of a multiple of ", shape.packing.page_divisor)
                    : "");
}

} // namespace

ExportedKernel ExportedKernel::of(const Kernel &kernel) {
  Kernel::State &state = Kernel::State::of(kernel);
  const Program &program = state.program();
  return {state.traced.name, state.traced.parameters, {program.ptx(), program.manifest()}};
}

Kernel ExportedKernel::restore(const std::string &path, Target target) const {
  trace::Kernel signature{.name = name, .parameters = parameters};
  for (trace::Parameter &parameter : signature.parameters)
    parameter.location = location_at(path, 1);
  return Kernel::State::wrap(std::make_shared<Kernel::State>(std::move(signature), Schedule(),
                                                             target, adopt(compiled, target)));
}

std::string describe(const kernels::ShapeClass &shape) {
  return concat(describe_dims("forward", shape), shape.writes_lse ? ", lse" : ", no lse",
                shape.has_sinks ? ", sinks" : "", shape.folds_scale ? ", a positive scale" : "",
                shape.float8 == kernels::Float8Inputs::cache ? ", e4m3 keys and values" : "",
                shape.float8 == kernels::Float8Inputs::all ? ", e4m3 inputs" : "");
}

std::string describe(const kernels::BackwardFacts &facts) {
  std::string text =
      concat(describe_dims("backward", facts.shape), facts.shape.has_dlse ? ", dlse" : "",
             facts.shape.has_dsinks ? ", dsinks" : "");
  for (const auto &table : facts.tables)
    text += ", the gradient of '" + table.name + "'";
  return text;
}

} // namespace kiln::runtime
