#include "runtime/device/cuda_device.h"

#include "runtime/device/cuda_driver.h"
#include "runtime/device/cuda_gpus.h"
#include "runtime/device/cuda_memory.h"
#include "runtime/device/cuda_modules.h"
#include "runtime/device/ptx_jit.h"
#include "runtime/device/tensor_map_memo.h"
#include "support/message.h"
#include "support/once_map.h"

#include <kiln/error.h>

#include <algorithm>

namespace kiln::runtime {
namespace {

int map_dtype(DType dtype) {
  switch (dtype) {
  case DType::boolean:
  case DType::i8:
  case DType::e4m3:
    return cuda::map_u8;
  case DType::i32:
    return cuda::map_i32;
  case DType::i64:
  case DType::f64: // A copy needs only the size.
    return cuda::map_i64;
  case DType::f16:
    return cuda::map_f16;
  case DType::bf16:
    return cuda::map_bf16;
  case DType::f32:
    return cuda::map_f32;
  }
  return -1;
}

int map_swizzle(int bytes) {
  return bytes == 128  ? cuda::map_swizzle_128
         : bytes == 64 ? cuda::map_swizzle_64
         : bytes == 32 ? cuda::map_swizzle_32
                       : cuda::map_no_swizzle;
}

/// On Blackwell, bit 85 of a map says that 128 KiB or more are mapped from its address, and lets
/// TMA read ahead. Drivers set it wrongly for small strided tensors (see NVIDIA's release notes for
/// 595.71.05), and cannot know of a map that claims more rows than there are.
void forbid_reading_ahead_if_unsafe(TensorMap &map, const TensorMapSpec &spec) {
  constexpr double least_bytes = 128 << 10, more_than_any_gpu_has = 0x1p48;
  auto span = static_cast<double>(spec.extents[0] * size_of(spec.dtype));
  for (int dim = 1; dim < spec.rank; ++dim)
    span +=
        static_cast<double>(spec.extents[dim] - 1) * static_cast<double>(spec.byte_strides[dim]);
  if (span < least_bytes || span > more_than_any_gpu_has)
    map.bytes[85 / 8] &= ~std::byte{1 << 85 % 8};
}

bool is_blackwell(const DeviceProperties &gpu) {
  return gpu.compute_capability >= 100 && gpu.compute_capability < 130;
}

class CudaDevice final : public Device {
public:
  CudaDevice(cuda::Context context, int ordinal)
      : context_(context, ordinal), properties_(gpu_properties(ordinal)) {}

  const CudaContext &context() const { return context_; }
  void release_memory() { memory_.release(); }

  const DeviceProperties &properties() const override { return properties_; }

  // Without the compiler library the PTX is the image, and the driver compiles it as it loads.
  std::string assemble(std::string_view ptx) override {
    if (ptx_jit::version().empty())
      return std::string(ptx);
    // A cubin is for this very GPU, even where the PTX is for any since an earlier one.
    const std::string specific = architecture() + 'a';
    const bool is_specific = ptx.find(".target " + specific) != std::string_view::npos;
    return ptx_jit::compile(ptx, is_specific ? specific : architecture());
  }

  std::string image_kind() const override {
    if (ptx_jit::version().empty())
      return {};
    return concat(architecture(), " compiler ", ptx_jit::version(), " driver ",
                  cuda::driver_version());
  }

  std::shared_ptr<Module> load(std::string_view image) override { return modules_.load(image); }

  TensorMap encode(const TensorMapSpec &spec) override {
    static constexpr uint32_t every_element[] = {1, 1, 1, 1, 1};
    return maps_.get(spec, [&] {
      cuda::ContextScope scope(context_);
      TensorMap map;
      KILN_CUDA(cuTensorMapEncodeTiled, map.bytes.data(), map_dtype(spec.dtype), spec.rank,
                spec.address, spec.extents.data(), &spec.byte_strides[1], spec.box.data(),
                every_element, cuda::map_no_interleave, map_swizzle(spec.swizzle_bytes),
                cuda::map_promote_128, cuda::map_fill_zeros);
      if (is_blackwell(properties_))
        forbid_reading_ahead_if_unsafe(map, spec);
      return map;
    });
  }

  FaultRecord &fault_record() override { return context_.fault_record(); }

  void *allocate(size_t bytes) override {
    cuda::ContextScope scope(context_);
    cuda::OutsideCapture outside;
    cuda::Address memory = 0;
    if (cuda::Result result =
            cuda::call_with_room(cuda::driver().cuMemAlloc, &memory, std::max<size_t>(bytes, 1)))
      throw Error(cuda::kind_of(result),
                  concat("cannot allocate ", bytes, " bytes on ", properties_.name, ": ",
                         cuda::describe_failure("cuMemAlloc", result)));
    return reinterpret_cast<void *>(memory);
  }

  void free(void *memory) noexcept override {
    cuda::ContextScope scope(context_);
    cuda::OutsideCapture outside;
    cuda::loaded_driver()->cuMemFree(cuda::address_of(memory));
  }

  void copy_to_device(void *to, const void *from, size_t bytes) override {
    cuda::ContextScope scope(context_);
    KILN_CUDA(cuMemcpyHtoD, cuda::address_of(to), from, bytes);
    // A copy from pageable memory may return as soon as it is staged.
    synchronize(nullptr);
  }

  void copy_to_host(void *to, const void *from, size_t bytes) override {
    cuda::ContextScope scope(context_);
    KILN_CUDA(cuMemcpyDtoH, to, cuda::address_of(from), bytes);
  }

  void synchronize(StreamHandle stream) override {
    cuda::ContextScope scope(context_);
    KILN_CUDA(cuStreamSynchronize, stream);
  }

  void zero(void *memory, size_t bytes, StreamHandle stream) override {
    cuda::ContextScope scope(context_);
    KILN_CUDA(cuMemsetD8Async, cuda::address_of(memory), 0, bytes, stream);
  }

  bool is_capturing(StreamHandle stream) override {
    cuda::ContextScope scope(context_);
    return lanes_.find_unless_captured(stream) == nullptr;
  }

  Scratch scratch(StreamHandle stream) override { return memory_.scratch(stream); }
  Loan borrow(size_t bytes, StreamHandle stream) override { return memory_.borrow(bytes, stream); }
  std::shared_ptr<KeptMemory> keep(size_t bytes, StreamHandle stream) override {
    return memory_.keep(bytes, stream);
  }

  double time(const std::function<void()> &launches, StreamHandle stream) override {
    cuda::ContextScope scope(context_);
    const cuda::OwnedEvent start = cuda::make_event();
    const cuda::OwnedEvent end = cuda::make_event();
    KILN_CUDA(cuEventRecord, start.get(), stream);
    launches();
    KILN_CUDA(cuEventRecord, end.get(), stream);
    KILN_CUDA(cuEventSynchronize, end.get());
    float milliseconds = 0;
    KILN_CUDA(cuEventElapsedTime, &milliseconds, start.get(), end.get());
    return milliseconds * 1e-3;
  }

private:
  std::string architecture() const { return concat("sm_", properties_.compute_capability); }

  CudaContext context_;
  const DeviceProperties &properties_;
  CudaLanes lanes_;
  CudaMemory memory_{context_, lanes_};
  TensorMapMemo maps_;
  CudaModules modules_{context_, lanes_};
};

/// The devices by their context's id, because a new context may get the handle of a destroyed one.
OnceMap<cuda::Id, CudaDevice> &devices() {
  static auto &by_id = *new OnceMap<cuda::Id, CudaDevice>;
  return by_id;
}

cuda::Context primary_context(int gpu) {
  static auto &retained = *new OnceMap<int, cuda::Context>;
  return retained.get(gpu, [&] {
    cuda::OutsideCapture outside;
    auto context = std::make_unique<cuda::Context>();
    KILN_CUDA(cuDevicePrimaryCtxRetain, context.get(), gpu);
    return context;
  });
}

cuda::Context context_for(const GpuMemory &memory, cuda::Context current) {
  int gpu = gpu_handle(memory.ordinal);
  int current_gpu = -1;
  if (current && cuda::driver().cuCtxGetDevice(&current_gpu) == cuda::success && current_gpu == gpu)
    return current;
  return memory.context ? memory.context : primary_context(gpu);
}

} // namespace

std::optional<GpuMemory> find_gpu_memory(const void *pointer) {
  const cuda::Driver *driver = cuda::loaded_driver();
  if (!driver || !driver->cuPointerGetAttributes)
    return std::nullopt;
  unsigned type = 0;
  GpuMemory memory;
  int attributes[] = {cuda::pointer_memory_type, cuda::pointer_ordinal, cuda::pointer_context,
                      cuda::pointer_range_start, cuda::pointer_range_bytes};
  void *values[] = {&type, &memory.ordinal, &memory.context, &memory.range_start,
                    &memory.range_bytes};
  // This fails where CUDA has not been initialized, and then there is no GPU memory.
  if (driver->cuPointerGetAttributes(std::size(attributes), attributes, values,
                                     cuda::address_of(pointer)) != cuda::success ||
      (type != cuda::memory_device && type != cuda::memory_unified))
    return std::nullopt;
  return memory;
}

Device &cuda_device(const GpuMemory &memory) {
  // A context never changes its GPU, so its id is all that must be asked for again.
  thread_local struct {
    cuda::Id id;
    int ordinal;
    Device *device;
  } last{};
  cuda::Context current = nullptr;
  KILN_CUDA(cuCtxGetCurrent, &current);
  const cuda::Context likely = current ? current : memory.context;
  cuda::Id id = 0;
  if (likely && last.device && last.ordinal == memory.ordinal &&
      cuda::driver().cuCtxGetId(likely, &id) == cuda::success && id == last.id)
    return *last.device;

  gpu_properties(memory.ordinal); // Refuses an old GPU before it gets a context.
  cuda::Context context = context_for(memory, current);
  KILN_CUDA(cuCtxGetId, context, &id);
  last = {id, memory.ordinal, &devices().get(id, [&] {
            return std::make_unique<CudaDevice>(context, memory.ordinal);
          })};
  return *last.device;
}

void synchronize_gpus() {
  for (CudaDevice *device : devices().values())
    if (device->context().exists())
      device->context().synchronize();
}

} // namespace kiln::runtime

void kiln::release_memory() {
  for (runtime::CudaDevice *device : runtime::devices().values())
    if (device->context().exists())
      device->release_memory();
}
