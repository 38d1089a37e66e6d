#pragma once

#include "runtime/export/file.h"

namespace kiln::kernels {

/// Turns `text`, the body of the version 1 file at `path`, into recipes. Throws ErrorKind::argument
/// if it is damaged.
runtime::Exported parse_version_1(std::string_view text, const std::string &path);

} // namespace kiln::kernels
