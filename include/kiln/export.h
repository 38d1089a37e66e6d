#pragma once

// Exported files for any of Kiln's calls; docs/guides/deploy.md introduces them.

#include <kiln/api.h>

#include <functional>
#include <string>
#include <vector>

namespace kiln {

/// Writes one file with the kernels for the calls that `calls` makes on this thread: those of
/// Attention's `forward` and `backward`, and all those of <kiln/serving.h>. They are checked but
/// not run, so their tensors' data may be null and they need no bindings. They may use only one
/// variant. `targets` are as for `Attention::export_to`.
KILN_API void export_calls(const std::string &path, const std::function<void()> &calls,
                           const std::vector<std::string> &targets = {});

/// From now on, in every thread, the free functions of <kiln/serving.h> use this file's kernels
/// where it has them. A file that is loaded later comes first.
KILN_API void load_serving(const std::string &path);

} // namespace kiln
