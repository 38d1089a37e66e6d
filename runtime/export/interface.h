#pragma once

#include "dsl/trace.h"
#include "support/manifest.h"

namespace kiln::runtime {

/// What a host must know to call a user's routine. It is the same for every target.
struct Interface {
  struct Parameter {
    trace::Parameter declared;
    std::string file; ///< With `line`, where it was declared.
    uint32_t line = 0;
    bool is_written = false;
    bool is_output = false;
    bool is_zeroed = false;
    /// Empty if none was declared. In these, a "parameter" is an index into `parameters`.
    std::vector<compiler::HostExpression> shape;
  };

  /// A Fault that a kernel may record. Its own description is code, which no file can hold.
  struct Check {
    std::string fault; ///< The name.
    std::string place;
    size_t details = 0;
  };

  std::string name;
  std::string fingerprint; ///< A digest of what the routine computes.
  std::vector<Parameter> parameters;
  std::vector<std::string> kernels; ///< Their names, in the order of their launches.
  std::vector<Check> checks;
};

} // namespace kiln::runtime
