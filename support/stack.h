#pragma once

#include <functional>

namespace kiln {

/// Runs `work` on a thread with a stack of 64 MiB, waits for it, and throws what it threw. The
/// compiler's recursion is as deep as a user's expression, and the caller's stack may be tiny.
void on_large_stack(const std::function<void()> &work);

} // namespace kiln
