#pragma once

// A libcuda.so.1 that runs kernels on the emulator, and is strict about contexts, streams and
// graph capture. This header has what a host program
// would otherwise ask the real driver for, and ways to watch the mock.

#include "mock_gpus.h"
#include "runtime/device/cuda_api.h"

#include <kiln/api.h>

#include <cstddef>
#include <string_view>
#include <vector>

namespace mock {

namespace cuda = kiln::runtime::cuda;

KILN_API cuda::Context primary_context(int gpu);
KILN_API cuda::Context create_context(int gpu);
/// Gives the handle a new identity, as resetting a device does.
KILN_API void reset_context(cuda::Context context);
KILN_API void set_current(cuda::Context context);
KILN_API cuda::Context current();

KILN_API cuda::Stream create_stream(cuda::Context context);
/// Using it afterwards aborts.
KILN_API void destroy_stream(cuda::Stream stream);
/// Memory that has no context, as a pool's has none.
KILN_API void *allocate_from_pool(int gpu, size_t bytes);

KILN_API void begin_capture(cuda::Stream stream);
/// Null if an illegal call invalidated the capture.
KILN_API cuda::Graph end_capture(cuda::Stream stream);
KILN_API size_t count_nodes(cuda::Graph graph);
KILN_API void replay(cuda::Graph graph);
KILN_API void destroy(cuda::Graph graph);

struct Launch {
  cuda::Context context = nullptr;
  cuda::Stream stream = nullptr;
  unsigned blocks = 0;
  unsigned cluster = 1;
  bool starts_early = false;
  std::string_view ptx;
  std::vector<std::vector<std::byte>> arguments;
};
KILN_API Launch last_launch();
/// How often a function of the driver has been called.
KILN_API int calls(std::string_view function);
/// While not working, launching and encoding do nothing, and so allocate nothing.
KILN_API void set_working(bool working);
/// While busy, events that are recorded do not pass, unless the host waits for them.
KILN_API void set_busy(bool busy);
/// While full, the driver has no memory to allocate, to load code into or to launch with.
KILN_API void set_full(bool full);
/// On all GPUs, with what pools keep.
KILN_API size_t held_bytes();

} // namespace mock
