#pragma once

// The part of the CUDA Driver API that Kiln calls, declared here so that building needs no toolkit.
// test/runtime/cuda_api_test.cpp holds it against NVIDIA's headers.

#include <cstddef>
#include <cstdint>

namespace kiln::runtime::cuda {

using Result = int;
using Address = uint64_t;
using Id = unsigned long long;
using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using UserObject = struct OpaqueUserObject *;
using Pool = struct OpaquePool *;
using Stream = void *;

struct LaunchAttribute {
  int id = 0;
  alignas(8) unsigned value[16] = {};
};

struct LaunchConfig {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attribute_count;
};

// X(our name, NVIDIA's name, value)
#define KILN_CUDA_CONSTANTS(X)                                                                     \
  X(success, CUDA_SUCCESS, 0)                                                                      \
  X(error_invalid_value, CUDA_ERROR_INVALID_VALUE, 1)                                              \
  X(error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                              \
  X(error_not_initialized, CUDA_ERROR_NOT_INITIALIZED, 3)                                          \
  X(error_invalid_context, CUDA_ERROR_INVALID_CONTEXT, 201)                                        \
  X(error_invalid_handle, CUDA_ERROR_INVALID_HANDLE, 400)                                          \
  X(error_while_capturing, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                             \
  X(error_unknown, CUDA_ERROR_UNKNOWN, 999)                                                        \
  X(device_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                          \
  X(device_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                \
  X(device_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                \
  X(device_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                \
  X(pointer_context, CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                              \
  X(pointer_memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                      \
  X(pointer_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                       \
  X(pointer_range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                \
  X(pointer_range_bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                      \
  X(register_mapped, CU_MEMHOSTREGISTER_DEVICEMAP, 2)                                              \
  X(memory_host, CU_MEMORYTYPE_HOST, 1)                                                            \
  X(memory_device, CU_MEMORYTYPE_DEVICE, 2)                                                        \
  X(memory_unified, CU_MEMORYTYPE_UNIFIED, 4)                                                      \
  X(allocation_pinned, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                           \
  X(location_device, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                               \
  X(pool_release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                                  \
  X(jit_error_log, CU_JIT_ERROR_LOG_BUFFER, 5)                                                     \
  X(jit_error_log_bytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                    \
  X(function_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                     \
  X(launch_cluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                      \
  X(launch_early, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                        \
  X(stream_non_blocking, CU_STREAM_NON_BLOCKING, 1)                                                \
  X(event_untimed, CU_EVENT_DISABLE_TIMING, 2)                                                     \
  X(capture_none, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                \
  X(capture_active, CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                            \
  X(capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                       \
  X(user_object_no_sync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                     \
  X(user_object_move, CU_GRAPH_USER_OBJECT_MOVE, 1)                                                \
  X(map_u8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                      \
  X(map_i32, CU_TENSOR_MAP_DATA_TYPE_INT32, 3)                                                     \
  X(map_i64, CU_TENSOR_MAP_DATA_TYPE_INT64, 5)                                                     \
  X(map_f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                                   \
  X(map_f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                                   \
  X(map_bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                                 \
  X(map_no_interleave, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                           \
  X(map_no_swizzle, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                                 \
  X(map_swizzle_32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                  \
  X(map_swizzle_64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                  \
  X(map_swizzle_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                \
  X(map_promote_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                        \
  X(map_fill_zeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define KILN_DECLARE(name, theirs, value) constexpr int name = value;
KILN_CUDA_CONSTANTS(KILN_DECLARE)
#undef KILN_DECLARE

struct PoolProperties {
  int allocation_type = allocation_pinned;
  int handle_types = 0;
  int location_type = location_device;
  int ordinal = 0;
  uint64_t unused[9] = {};
};

// X(name, the symbol's suffix, the CUDA version that introduced this form, parameters)
#define KILN_CUDA_FUNCTIONS(X)                                                                     \
  X(cuInit, , 2000, (unsigned flags))                                                              \
  X(cuDriverGetVersion, , 2020, (int *version))                                                    \
  X(cuGetErrorName, , 6000, (Result error, const char **name))                                     \
  X(cuGetErrorString, , 6000, (Result error, const char **text))                                   \
  X(cuDeviceGetCount, , 2000, (int *count))                                                        \
  X(cuDeviceGet, , 2000, (int *device, int ordinal))                                               \
  X(cuDeviceGetName, , 2000, (char *name, int bytes, int device))                                  \
  X(cuDeviceGetAttribute, , 2000, (int *value, int attribute, int device))                         \
  X(cuDevicePrimaryCtxRetain, , 7000, (Context * context, int device))                             \
  X(cuCtxGetCurrent, , 4000, (Context * context))                                                  \
  X(cuCtxGetDevice, , 2000, (int *device))                                                         \
  X(cuCtxGetId, , 12000, (Context context, Id * id))                                               \
  X(cuCtxSynchronize, , 2000, ())                                                                  \
  X(cuCtxPushCurrent, _v2, 4000, (Context context))                                                \
  X(cuCtxPopCurrent, _v2, 4000, (Context * context))                                               \
  X(cuPointerGetAttributes, , 7000, (unsigned count, int *attributes, void **values, Address at))  \
  X(cuMemGetInfo, _v2, 3020, (size_t *free, size_t *total))                                        \
  X(cuMemAlloc, _v2, 3020, (Address * memory, size_t bytes))                                       \
  X(cuMemFree, _v2, 3020, (Address memory))                                                        \
  X(cuMemHostRegister, _v2, 6050, (void *memory, size_t bytes, unsigned flags))                    \
  X(cuMemHostGetDevicePointer, _v2, 3020, (Address * address, void *memory, unsigned flags))       \
  X(cuMemPoolCreate, , 11020, (Pool * pool, const PoolProperties *properties))                     \
  X(cuMemPoolSetAttribute, , 11020, (Pool pool, int attribute, void *value))                       \
  X(cuMemPoolTrimTo, , 11020, (Pool pool, size_t kept_bytes))                                      \
  X(cuMemAllocFromPoolAsync, , 11020, (Address * memory, size_t bytes, Pool pool, Stream stream))  \
  X(cuMemFreeAsync, , 11020, (Address memory, Stream stream))                                      \
  X(cuMemcpyHtoD, _v2, 3020, (Address to, const void *from, size_t bytes))                         \
  X(cuMemcpyDtoH, _v2, 3020, (void *to, Address from, size_t bytes))                               \
  X(cuMemsetD8Async, , 3020, (Address to, unsigned char value, size_t bytes, Stream stream))       \
  X(cuModuleLoadDataEx, , 2010,                                                                    \
    (Module * module, const void *image, unsigned count, int *options, void **values))             \
  X(cuModuleUnload, , 2000, (Module module))                                                       \
  X(cuModuleGetFunction, , 2000, (Function * function, Module module, const char *name))           \
  X(cuFuncSetAttribute, , 9000, (Function function, int attribute, int value))                     \
  X(cuLaunchKernelEx, , 11060,                                                                     \
    (const LaunchConfig *config, Function function, void **arguments, void **extra))               \
  X(cuTensorMapEncodeTiled, , 12000,                                                               \
    (void *map, int dtype, uint32_t rank, void *address, const uint64_t *extents,                  \
     const uint64_t *byte_strides, const uint32_t *box, const uint32_t *steps, int interleave,     \
     int swizzle, int promotion, int fill))                                                        \
  X(cuStreamCreate, , 2000, (Stream * stream, unsigned flags))                                     \
  X(cuStreamDestroy, _v2, 4000, (Stream stream))                                                   \
  X(cuStreamWaitEvent, , 3020, (Stream stream, Event event, unsigned flags))                       \
  X(cuStreamSynchronize, , 2000, (Stream stream))                                                  \
  X(cuStreamGetId, , 12000, (Stream stream, Id * id))                                              \
  X(cuStreamGetCaptureInfo, _v2, 11030,                                                            \
    (Stream stream, int *status, uint64_t *id, Graph *graph, const void **nodes, size_t *count))   \
  X(cuThreadExchangeStreamCaptureMode, , 10010, (int *mode))                                       \
  X(cuUserObjectCreate, , 11030,                                                                   \
    (UserObject * object, void *data, void (*destroy)(void *), unsigned count, unsigned flags))    \
  X(cuGraphRetainUserObject, , 11030,                                                              \
    (Graph graph, UserObject object, unsigned count, unsigned flags))                              \
  X(cuEventCreate, , 2000, (Event * event, unsigned flags))                                        \
  X(cuEventDestroy, _v2, 4000, (Event event))                                                      \
  X(cuEventRecord, , 2000, (Event event, Stream stream))                                           \
  X(cuEventQuery, , 2000, (Event event))                                                           \
  X(cuEventSynchronize, , 2000, (Event event))                                                     \
  X(cuEventElapsedTime, , 2000, (float *milliseconds, Event start, Event end))

} // namespace kiln::runtime::cuda
