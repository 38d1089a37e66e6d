#pragma once

#include <kiln/memory.h>

namespace kiln::runtime {

/// What `set_allocator` was last given.
std::shared_ptr<Allocator> host_allocator();

} // namespace kiln::runtime
