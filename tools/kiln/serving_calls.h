#pragma once

#include "options.h"

#include <kiln/serving.h>

namespace kiln::cli {

/// Makes the serving calls that `options` name, as a server that makes `call` would. The tensors
/// have no data, so this is only for an export.
void make_serving_calls(const ExampleCall &call, const Cascade &cascade,
                        const ExportOptions &options);

} // namespace kiln::cli
