// Stands in for the compiler in the small runtime library.

#include "dsl/compile.h"
#include "dsl/trace.h"

#include <kiln/error.h>

kiln::compiler::Compiled kiln::compiler::compile(const trace::Kernel &kernel, const Options &) {
  throw Error(ErrorKind::compile,
              "the kernel '" + kernel.name +
                  "' needs compiling, and libkiln_runtime.so has no compiler; load an exported "
                  "file, or link libkiln.so");
}
