#pragma once

// What an exported file holds: all that a launch needs, so that nothing is traced again.
//
// The host code that binds a kernel's parameters is the other half of the format. Their names and
// meanings ("softmax_scale", "dq_sums", dropout's seeds and so on) must stay as they are for files
// of version 1. test/host/data has such a file.

#include "compiler/compiler.h"
#include "compiler/dsl/trace.h"
#include "kernels/backward/pass.h"
#include "kernels/forward/kernels.h"

#include <map>

namespace kiln::runtime {

struct ExportedKernel {
  static ExportedKernel of(const Kernel &kernel);
  /// Errors about its parameters point at `path`.
  Kernel restore(const std::string &path, compiler::Target target) const;

  std::string name;
  std::vector<trace::Parameter> parameters;
  compiler::Compiled compiled;
};

struct ExportedForward {
  kernels::ShapeClass shape{};
  kernels::TileRows rows{};
  int splits = 0;
  std::vector<ExportedKernel> steps;    ///< As ForwardPass::all_kernels gives them.
  std::vector<ExportedKernel> checkers; ///< The one for stray reads, if the variant reads tables.
};

struct ExportedBackward {
  kernels::BackwardFacts facts;
  std::vector<ExportedKernel> steps; ///< In the order of launch.
};

/// The kernels for one target.
struct ExportedPasses {
  std::vector<ExportedForward> forwards;
  std::vector<ExportedBackward> backwards;
};

struct Exported {
  Variant variant;
  std::map<compiler::Target, ExportedPasses> targets;
};

void write_export(const std::string &path, const Exported &exported);
/// Throws ErrorKind::argument for a file that is damaged, newer or only for unknown targets.
Exported read_export(const std::string &path);

/// For errors, as in "forward in bf16, dim 64, v_dim 64, group 1, lse".
std::string describe(const kernels::ShapeClass &shape);
std::string describe(const kernels::BackwardFacts &facts);

} // namespace kiln::runtime
