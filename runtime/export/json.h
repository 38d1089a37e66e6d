#pragma once

// The JSON of exported files, and of the disk cache's kernels.

#include "runtime/export/file.h"

namespace kiln::runtime {

std::string serialize(const compiler::Compiled &compiled);
std::optional<compiler::Compiled> deserialize(std::string_view text);

std::string serialize(const Exported &exported);
/// Throws ErrorKind::argument if `text`, the body of the file at `path`, is damaged.
Exported parse_export(std::string_view text, const std::string &path);

} // namespace kiln::runtime
