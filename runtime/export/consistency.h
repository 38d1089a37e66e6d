#pragma once

// Whether every number that a file gave is one that a call can safely act on. A checksum shows only
// that a file is as it was written, and not that Kiln wrote it. Its PTX is code, and is not judged.

#include "runtime/export/file.h"

namespace kiln::runtime {

bool is_consistent(const ExportedKernel &kernel);
bool is_consistent(const Recipe &recipe);

} // namespace kiln::runtime
