#pragma once

#include "support/target.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace kiln {
class Schedule;
namespace trace {
struct Kernel;
} // namespace trace
} // namespace kiln

namespace kiln::compiler {

/// A module with one `kiln.kernel` in the sequential form, whose arguments are the traced kernel's
/// parameters in order. Every op has the location of the C++ that traced it. What the schedule
/// leaves open is filled in to suit the kernel.
mlir::OwningOpRef<mlir::ModuleOp> importTrace(const trace::Kernel &kernel, const Schedule &schedule,
                                              Target target, mlir::MLIRContext &context);

} // namespace kiln::compiler
