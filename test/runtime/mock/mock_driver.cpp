#include "mock_driver.h"

#include "emulator/emulator.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <utility>

namespace runtime = kiln::runtime;
using namespace runtime::cuda;

namespace kiln::runtime::cuda {

struct OpaqueContext {
  int gpu;
  Id id;
};
struct OpaqueModule {
  Id context_id;
  std::string ptx;
  std::shared_ptr<runtime::Module> module;
};
struct OpaqueFunction {
  Id context_id;
  std::string_view ptx;
  std::unique_ptr<runtime::Function> function;
  std::vector<size_t> parameter_bytes;
  unsigned most_shared_bytes = 48 << 10;
};
struct OpaqueUserObject {
  void *data;
  void (*destroy)(void *);
};
struct OpaqueGraph {
  Id id;
  bool invalidated = false;
  std::vector<std::function<Result()>> nodes;
  std::vector<UserObject> objects;
};
struct OpaquePool {
  int gpu;
};
struct OpaqueEvent {
  float milliseconds;
  int busy_spell; ///< The one that it was recorded in, or 0.
};

} // namespace kiln::runtime::cuda

namespace {

constexpr Result error_invalid_device = 101;
constexpr Result error_no_binary_for_gpu = 209;
constexpr Result error_invalid_ptx = 218;
constexpr Result error_not_found = 500;
constexpr Result error_not_ready = 600;
constexpr Result error_launch_failed = 719;

constexpr int gpu_count = std::size(mock::gpus);
constexpr size_t gpu_bytes = size_t{80} << 30;
constexpr int multiprocessors = 2;

struct MockStream {
  Context context;
  Id id;
  Graph capture = nullptr;
  bool is_destroyed = false;
};

struct Allocation {
  size_t bytes;
  int gpu;
  Context context;
};

struct State {
  std::recursive_mutex mutex;
  std::unique_ptr<kiln::emulator::Emulator> emulator = kiln::emulator::make_emulator();
  bool initialized = false;
  bool working = true;
  bool full = false;
  int busy_spell = 0;
  size_t pooled_bytes = 0; ///< The most that has been freed to a pool at once.
  Id last_id = 100;
  float clock_milliseconds = 0; ///< Each launch takes one.
  std::deque<OpaqueContext> contexts = {{0, 1}, {1, 2}, {2, 3}, {3, 4},
                                        {4, 5}, {5, 6}, {6, 7}, {7, 8}};
  std::deque<MockStream> streams;
  std::deque<OpaquePool> pools;
  std::deque<OpaqueModule> modules;
  std::deque<OpaqueFunction> functions;
  std::map<std::byte *, Allocation, std::greater<>> allocations;
  std::map<void *, Allocation> registered; ///< Host memory.
  std::map<std::string_view, int> calls;
  mock::Launch last_launch;
};

State &state = *new State;
thread_local Context context_stack[8];
thread_local int context_depth = 0;
thread_local int capture_mode = 0;

const mock::Gpu &current_gpu() { return mock::gpus[mock::current()->gpu]; }
MockStream *as_stream(Stream stream) {
  if (static_cast<MockStream *>(stream)->is_destroyed)
    std::abort();
  return static_cast<MockStream *>(stream);
}
Graph capture_of(Stream stream) { return stream ? as_stream(stream)->capture : nullptr; }

enum Needs { nothing, initialization, a_context, no_capture };

Result check(Needs needs) {
  if (needs >= initialization && !state.initialized)
    return error_not_initialized;
  if (needs >= a_context && !mock::current())
    return error_invalid_context;
  Result result = success;
  if (needs >= no_capture && capture_mode != capture_mode_relaxed)
    for (MockStream &stream : state.streams)
      if (stream.capture) {
        stream.capture->invalidated = true;
        result = error_while_capturing;
      }
  return result;
}

/// Counts the call, holds the lock, and fails unless the call has what it needs.
#define ENTER(needs)                                                                               \
  std::lock_guard lock(state.mutex);                                                               \
  ++state.calls[__func__];                                                                         \
  if (Result failure = check(needs))                                                               \
  return failure

Result refuse_if_capturing(Stream stream) {
  Graph graph = capture_of(stream);
  if (graph)
    graph->invalidated = true;
  return graph ? error_while_capturing : success;
}

Result enqueue(Stream stream, const std::function<Result()> &work) {
  if (stream && as_stream(stream)->context != mock::current())
    return error_invalid_handle;
  if (!capture_of(stream))
    return work();
  capture_of(stream)->nodes.push_back(work);
  return success;
}

const Allocation *allocation_at(Address address, size_t bytes = 1) {
  auto *begin = reinterpret_cast<std::byte *>(address);
  auto found = state.allocations.lower_bound(begin);
  bool inside =
      found != state.allocations.end() && begin + bytes <= found->first + found->second.bytes;
  return inside ? &found->second : nullptr;
}

void *allocate(size_t bytes, int gpu, Context context) {
  auto *memory = static_cast<std::byte *>(state.emulator->allocate(bytes));
  std::memset(memory, 0xa5, bytes);
  state.allocations[memory] = {bytes, gpu, context};
  return memory;
}

void release(Address memory) {
  state.allocations.erase(reinterpret_cast<std::byte *>(memory));
  state.emulator->free(reinterpret_cast<void *>(memory));
}

std::vector<size_t> parameter_sizes(std::string_view ptx, const std::string &name) {
  std::string_view list = ptx.substr(ptx.find(".entry " + name + "("));
  list = list.substr(0, list.find(')'));
  std::vector<size_t> sizes;
  for (size_t at = list.find(".param"); at != list.npos; at = list.find(".param", at + 1)) {
    std::string_view declaration = list.substr(at, list.find(',', at) - at);
    size_t bracket = declaration.find('[');
    bool is_wide = declaration.substr(0, 12).find("64") != list.npos;
    sizes.push_back(bracket != list.npos ? std::strtoul(&declaration[bracket + 1], nullptr, 10)
                    : is_wide            ? 8
                                         : 4);
  }
  return sizes;
}

/// The mock's tensor map is the emulator's with its first two words swapped, which puts bit 85 in
/// the signature. It is set there, as a driver may leave it, and any launch may have it cleared.
void swap_first_words(void *map) {
  auto *bytes = static_cast<std::byte *>(map);
  std::swap_ranges(bytes, bytes + 8, bytes + 8);
}

Result run(Function function, mock::Launch launch, unsigned threads, unsigned shared) {
  if (!function->function)
    return error_invalid_handle; // Its module is unloaded.
  std::vector<void *> arguments;
  for (auto &argument : launch.arguments) {
    if (argument.size() == sizeof(runtime::TensorMap)) {
      argument[85 / 8] |= std::byte{1 << 85 % 8};
      swap_first_words(argument.data());
    }
    arguments.push_back(argument.data());
  }
  std::vector<runtime::MemoryRegion> regions;
  for (auto &[memory, allocation] : state.allocations)
    if (allocation.gpu == launch.context->gpu)
      regions.push_back({"GPU memory", memory, allocation.bytes, true});
  for (auto &[memory, allocation] : state.registered)
    regions.push_back({"pinned memory", memory, allocation.bytes, true});
  ++state.clock_milliseconds;
  try {
    function->function->launch({.blocks = {launch.blocks, 1, 1},
                                .threads = threads,
                                .cluster = launch.cluster,
                                .shared_bytes = shared,
                                .arguments = arguments,
                                .regions = regions});
    return success;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "mock driver: %s\n", error.what());
    return error_launch_failed;
  }
}

} // namespace

// With these declarations, a definition of the wrong type does not compile.
#define DECLARE(name, suffix, version, parameters)                                                 \
  extern "C" KILN_API Result name##suffix parameters;
KILN_CUDA_FUNCTIONS(DECLARE)

extern "C" {

Result cuInit(unsigned) {
  ENTER(nothing);
  state.initialized = true;
  return success;
}

Result cuDriverGetVersion(int *version) {
  *version = 13000;
  return success;
}

Result cuGetErrorName(Result error, const char **name) {
  *name = error == error_out_of_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
  return *name ? success : error_invalid_value;
}

Result cuGetErrorString(Result error, const char **text) {
  *text = error == error_out_of_memory ? "out of memory" : nullptr;
  return *text ? success : error_invalid_value;
}

Result cuDeviceGetCount(int *count) {
  ENTER(initialization);
  *count = gpu_count;
  return success;
}

Result cuDeviceGet(int *device, int ordinal) {
  ENTER(initialization);
  *device = ordinal;
  return ordinal >= 0 && ordinal < gpu_count ? success : error_invalid_device;
}

Result cuDeviceGetName(char *name, int bytes, int device) {
  std::snprintf(name, bytes, "Mock %s", mock::gpus[device].name);
  return success;
}

Result cuDeviceGetAttribute(int *value, int attribute, int device) {
  ENTER(initialization);
  const mock::Gpu &gpu = mock::gpus[device];
  *value = attribute == device_major             ? gpu.compute_capability / 10
           : attribute == device_minor           ? gpu.compute_capability % 10
           : attribute == device_multiprocessors ? multiprocessors
           : attribute == device_shared_bytes    ? gpu.shared_bytes
                                                 : 0;
  return success;
}

Result cuDevicePrimaryCtxRetain(Context *context, int device) {
  ENTER(initialization);
  *context = mock::primary_context(device);
  return success;
}

Result cuCtxGetCurrent(Context *context) {
  ENTER(initialization);
  *context = mock::current();
  return success;
}

Result cuCtxGetDevice(int *device) {
  ENTER(a_context);
  *device = mock::current()->gpu;
  return success;
}

Result cuCtxGetId(Context context, Id *id) {
  ENTER(initialization);
  *id = context->id;
  return success;
}

Result cuCtxSynchronize() {
  ENTER(a_context);
  Result result = success;
  for (MockStream &stream : state.streams)
    if (stream.context == mock::current() && stream.capture &&
        refuse_if_capturing(&stream) != success)
      result = error_while_capturing;
  if (result == success)
    state.busy_spell = 0;
  return result;
}

Result cuCtxPushCurrent_v2(Context context) {
  context_stack[++context_depth] = context;
  return success;
}

Result cuCtxPopCurrent_v2(Context *context) {
  *context = context_stack[context_depth--];
  return success;
}

Result cuPointerGetAttributes(unsigned count, int *attributes, void **values, Address at) {
  ENTER(initialization);
  const Allocation *allocation = allocation_at(at);
  for (unsigned i = 0; i < count; ++i)
    if (attributes[i] == pointer_context)
      *static_cast<Context *>(values[i]) = allocation ? allocation->context : nullptr;
    else if (attributes[i] == pointer_ordinal)
      *static_cast<int *>(values[i]) = allocation ? allocation->gpu : -2;
    else if (attributes[i] == pointer_range_start)
      *static_cast<void **>(values[i]) =
          allocation ? state.allocations.lower_bound(reinterpret_cast<std::byte *>(at))->first
                     : nullptr;
    else if (attributes[i] == pointer_range_bytes)
      *static_cast<size_t *>(values[i]) = allocation ? allocation->bytes : 0;
    else
      *static_cast<unsigned *>(values[i]) =
          allocation                                                ? memory_device
          : state.registered.contains(reinterpret_cast<void *>(at)) ? memory_host
                                                                    : 0;
  return success;
}

Result cuMemGetInfo_v2(size_t *free, size_t *total) {
  ENTER(a_context);
  *free = state.full ? 0 : gpu_bytes;
  *total = gpu_bytes;
  return success;
}

Result cuMemAlloc_v2(Address *memory, size_t bytes) {
  ENTER(no_capture);
  if (bytes == 0 || bytes > gpu_bytes || state.full)
    return bytes == 0 ? error_invalid_value : error_out_of_memory;
  *memory = reinterpret_cast<Address>(allocate(bytes, mock::current()->gpu, mock::current()));
  return success;
}

Result cuMemFree_v2(Address memory) {
  ENTER(no_capture);
  release(memory);
  return success;
}

Result cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags) {
  ENTER(no_capture);
  state.registered[memory] = {bytes, mock::current()->gpu, mock::current()};
  return flags == register_mapped ? success : error_invalid_value;
}

Result cuMemHostGetDevicePointer_v2(Address *address, void *memory, unsigned) {
  ENTER(a_context);
  *address = reinterpret_cast<Address>(memory);
  return state.registered.contains(memory) ? success : error_invalid_value;
}

Result cuMemPoolCreate(Pool *pool, const PoolProperties *properties) {
  ENTER(no_capture);
  *pool = &state.pools.emplace_back(properties->ordinal);
  return success;
}

Result cuMemPoolSetAttribute(Pool, int attribute, void *) {
  ENTER(no_capture);
  return attribute == pool_release_threshold ? success : error_invalid_value;
}

Result cuMemPoolTrimTo(Pool, size_t kept_bytes) {
  ENTER(no_capture);
  state.pooled_bytes = std::min(state.pooled_bytes, kept_bytes);
  return success;
}

// The real driver would capture these two, as nodes that restrict their graph.
Result cuMemAllocFromPoolAsync(Address *memory, size_t bytes, Pool pool, Stream stream) {
  ENTER(no_capture);
  if (bytes > gpu_bytes || state.full)
    return error_out_of_memory;
  if (Result failure = refuse_if_capturing(stream))
    return failure;
  return enqueue(stream, [&] {
    *memory = reinterpret_cast<Address>(allocate(bytes, pool->gpu, nullptr));
    return success;
  });
}

Result cuMemFreeAsync(Address memory, Stream stream) {
  ENTER(no_capture);
  state.pooled_bytes = std::max(state.pooled_bytes, allocation_at(memory)->bytes);
  release(memory);
  return refuse_if_capturing(stream);
}

Result cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) {
  ENTER(no_capture);
  if (!allocation_at(to, bytes))
    return error_invalid_value;
  std::memcpy(reinterpret_cast<void *>(to), from, bytes);
  return success;
}

Result cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) {
  ENTER(no_capture);
  if (!allocation_at(from, bytes))
    return error_invalid_value;
  std::memcpy(to, reinterpret_cast<void *>(from), bytes);
  return success;
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Stream stream) {
  ENTER(a_context);
  return enqueue(stream, [=] {
    if (!allocation_at(to, bytes))
      return error_invalid_value;
    std::memset(reinterpret_cast<void *>(to), value, bytes);
    return success;
  });
}

Result cuModuleLoadDataEx(Module *module, const void *image, unsigned count, int *options,
                          void **values) {
  ENTER(no_capture);
  if (state.full)
    return error_out_of_memory;
  std::string_view ptx = static_cast<const char *>(image);
  const std::string own = mock::architecture_of(current_gpu());
  if (ptx.starts_with(mock::cubin_tag)) {
    if (!ptx.substr(mock::cubin_tag.size()).starts_with(own))
      return error_no_binary_for_gpu;
    ptx.remove_prefix(ptx.find('\n') + 1);
  } else {
    ++state.calls["the JIT"];
    if (!mock::can_compile(ptx, own + 'a'))
      return error_no_binary_for_gpu;
  }
  if (ptx.find("bad_ptx") != ptx.npos) {
    auto value = [&](int option) {
      return values[std::find(options, options + count, option) - options];
    };
    std::snprintf(static_cast<char *>(value(jit_error_log)),
                  reinterpret_cast<size_t>(value(jit_error_log_bytes)), "line 1: the JIT's log");
    return error_invalid_ptx;
  }
  *module = &state.modules.emplace_back(mock::current()->id, std::string(ptx),
                                        state.emulator->load(state.emulator->assemble(ptx)));
  return success;
}

Result cuModuleUnload(Module module) {
  ENTER(no_capture);
  if (module->context_id != mock::current()->id || !module->module)
    return error_invalid_handle;
  module->module = nullptr;
  for (OpaqueFunction &function : state.functions)
    if (function.ptx.data() == module->ptx.data())
      function.function = nullptr;
  return success;
}

Result cuModuleGetFunction(Function *function, Module module, const char *name) {
  ENTER(no_capture);
  if (module->ptx.find(std::string(".entry ") + name + "(") == std::string::npos)
    return error_not_found;
  *function = &state.functions.emplace_back(
      module->context_id, module->ptx, module->module->function(name, current_gpu().shared_bytes),
      parameter_sizes(module->ptx, name));
  return success;
}

Result cuFuncSetAttribute(Function function, int attribute, int value) {
  ENTER(a_context);
  if (attribute != function_shared_bytes || value > current_gpu().shared_bytes)
    return error_invalid_value;
  function->most_shared_bytes = value;
  return success;
}

Result cuLaunchKernelEx(const LaunchConfig *config, Function function, void **arguments, void **) {
  ENTER(a_context);
  if (function->context_id != mock::current()->id)
    return error_invalid_handle;
  if (config->shared_bytes > function->most_shared_bytes)
    return error_invalid_value;
  unsigned cluster = 1;
  bool starts_early = false;
  for (const LaunchAttribute &attribute : std::span(config->attributes, config->attribute_count)) {
    if (attribute.id == launch_cluster)
      cluster = attribute.value[0];
    else if (attribute.id == launch_early)
      starts_early = attribute.value[0] != 0;
    else
      return error_invalid_value;
  }
  if (config->blocks[0] % cluster != 0 || (cluster > 1 && current_gpu().compute_capability < 90))
    return error_invalid_value;
  if (state.full)
    return error_unknown; // As an H100's driver does when a launch needs memory.
  if (!state.working)
    return success;
  mock::Launch launch{mock::current(), config->stream, config->blocks[0],
                      cluster,         starts_early,   function->ptx};
  for (size_t bytes : function->parameter_bytes) {
    auto *value = static_cast<std::byte *>(*arguments++);
    launch.arguments.emplace_back(value, value + bytes);
  }
  state.last_launch = launch;
  return enqueue(config->stream, [=, threads = config->threads[0], shared = config->shared_bytes] {
    return run(function, launch, threads, shared);
  });
}

Result cuTensorMapEncodeTiled(void *map, int dtype, uint32_t rank, void *address,
                              const uint64_t *extents, const uint64_t *byte_strides,
                              const uint32_t *box, const uint32_t *steps, int, int swizzle, int,
                              int) {
  ENTER(a_context);
  using kiln::DType;
  runtime::TensorMapSpec spec{.address = address,
                              .dtype = dtype == map_u8     ? DType::boolean
                                       : dtype == map_i32  ? DType::i32
                                       : dtype == map_i64  ? DType::i64
                                       : dtype == map_f16  ? DType::f16
                                       : dtype == map_bf16 ? DType::bf16
                                                           : DType::f32,
                              .rank = static_cast<int>(rank),
                              .swizzle_bytes = swizzle == map_no_swizzle ? 0 : 16 << swizzle};
  bool valid = reinterpret_cast<Address>(map) % 64 == 0 &&
               reinterpret_cast<Address>(address) % 16 == 0 &&
               allocation_at(reinterpret_cast<Address>(address));
  for (uint32_t dim = 0; dim < rank; ++dim) {
    spec.extents[dim] = extents[dim];
    spec.byte_strides[dim] = dim == 0 ? 0 : byte_strides[dim - 1];
    spec.box[dim] = box[dim];
    valid &= extents[dim] > 0 && spec.byte_strides[dim] % 16 == 0 && box[dim] - 1 < 256 &&
             steps[dim] == 1;
  }
  if (valid && state.working) {
    *static_cast<runtime::TensorMap *>(map) = state.emulator->encode(spec);
    swap_first_words(map);
  }
  return valid ? success : error_invalid_value;
}

Result cuStreamCreate(Stream *stream, unsigned flags) {
  ENTER(no_capture);
  *stream = mock::create_stream(mock::current());
  // The default stream, which any other would wait for, cannot be used during a capture.
  return flags == stream_non_blocking ? success : error_invalid_value;
}

Result cuStreamDestroy_v2(Stream stream) {
  ENTER(a_context);
  mock::destroy_stream(stream);
  return success;
}

// A graph may not depend on an event that was recorded outside it.
Result cuStreamWaitEvent(Stream stream, Event, unsigned) {
  ENTER(a_context);
  return refuse_if_capturing(stream);
}

Result cuStreamSynchronize(Stream stream) {
  ENTER(no_capture);
  return refuse_if_capturing(stream);
}

Result cuStreamGetId(Stream stream, Id *id) {
  ENTER(a_context);
  *id = stream ? as_stream(stream)->id : mock::current()->id;
  return refuse_if_capturing(stream);
}

Result cuStreamGetCaptureInfo_v2(Stream stream, int *status, uint64_t *id, Graph *graph,
                                 const void **, size_t *) {
  ENTER(a_context);
  *graph = capture_of(stream);
  *status = !*graph ? capture_none : capture_active + (*graph)->invalidated;
  *id = *graph ? (*graph)->id : 0;
  return success;
}

Result cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, capture_mode);
  return success;
}

Result cuUserObjectCreate(UserObject *object, void *data, void (*destroy)(void *), unsigned count,
                          unsigned flags) {
  const std::scoped_lock lock(state.mutex);
  ++state.calls[__func__];
  if (count != 1 || flags != user_object_no_sync)
    return error_invalid_value;
  *object = new OpaqueUserObject{data, destroy};
  return success;
}

Result cuGraphRetainUserObject(Graph graph, UserObject object, unsigned count, unsigned flags) {
  graph->objects.push_back(object);
  return count == 1 && flags == user_object_move ? success : error_invalid_value;
}

Result cuEventCreate(Event *event, unsigned) {
  ENTER(a_context);
  *event = new OpaqueEvent{};
  return success;
}

Result cuEventDestroy_v2(Event event) {
  delete event;
  return success;
}

Result cuEventRecord(Event event, Stream stream) {
  ENTER(a_context);
  *event = {state.clock_milliseconds, state.busy_spell};
  return refuse_if_capturing(stream);
}

Result cuEventQuery(Event event) {
  ENTER(no_capture);
  return event->busy_spell != 0 && event->busy_spell == state.busy_spell ? error_not_ready
                                                                         : success;
}

Result cuEventSynchronize(Event event) {
  ENTER(no_capture);
  event->busy_spell = 0;
  return success;
}

Result cuEventElapsedTime(float *milliseconds, Event start, Event end) {
  *milliseconds = end->milliseconds - start->milliseconds;
  return success;
}

} // extern "C"

// A test calls these only while no other thread is using the driver.
namespace mock {

Context primary_context(int gpu) { return &state.contexts[gpu]; }
Context create_context(int gpu) { return &state.contexts.emplace_back(gpu, ++state.last_id); }
void reset_context(Context context) {
  context->id = ++state.last_id;
  std::erase_if(state.registered, [&](auto &entry) { return entry.second.context == context; });
}
void set_current(Context context) { context_stack[context_depth] = context; }
Context current() { return context_stack[context_depth]; }

Stream create_stream(Context context) {
  return &state.streams.emplace_back(context, ++state.last_id);
}
void destroy_stream(Stream stream) { as_stream(stream)->is_destroyed = true; }
void *allocate_from_pool(int gpu, size_t bytes) { return allocate(bytes, gpu, nullptr); }

void begin_capture(Stream stream) { as_stream(stream)->capture = new OpaqueGraph{++state.last_id}; }

Graph end_capture(Stream stream) {
  Graph graph = std::exchange(as_stream(stream)->capture, nullptr);
  return graph->invalidated ? nullptr : graph;
}

size_t count_nodes(Graph graph) { return graph->nodes.size(); }

void replay(Graph graph) {
  for (const auto &node : graph->nodes)
    if (node() != success)
      throw std::runtime_error("a node of the graph failed");
}

void destroy(Graph graph) {
  for (UserObject object : graph->objects) {
    object->destroy(object->data);
    delete object;
  }
  delete graph;
}

Launch last_launch() { return state.last_launch; }

int calls(std::string_view function) {
  return state.calls.contains(function) ? state.calls[function] : 0;
}

void set_working(bool working) { state.working = working; }
void set_busy(bool busy) { state.busy_spell = busy ? static_cast<int>(++state.last_id) : 0; }
void set_full(bool full) { state.full = full; }

size_t held_bytes() {
  size_t bytes = state.pooled_bytes;
  for (const auto &[memory, allocation] : state.allocations)
    bytes += allocation.bytes;
  return bytes;
}

} // namespace mock
