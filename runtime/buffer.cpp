// The public Device and Buffer.

#include "runtime/device/cuda_device.h"
#include "runtime/device/cuda_gpus.h"
#include "runtime/device/host_device.h"
#include "runtime/targets.h"
#include "support/message.h"

#include <kiln/device.h>
#include <kiln/half.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

runtime::Device &resolve(int ordinal) {
  return ordinal < 0 ? runtime::host_device() : runtime::cuda_device({.ordinal = ordinal});
}

/// Unlike `resolve`, this makes no CUDA context.
const runtime::DeviceProperties &properties_of(int ordinal) {
  return ordinal < 0 ? runtime::host_device().properties() : runtime::gpu_properties(ordinal);
}

/// Calls `visit` with a value of the type that stores `dtype`.
template <class Visit>
void with_storage_type(DType dtype, const Visit &visit) {
  switch (dtype) {
  case DType::boolean:
    return visit(uint8_t());
  case DType::i8:
    return visit(int8_t());
  case DType::i32:
    return visit(int32_t());
  case DType::i64:
    return visit(int64_t());
  case DType::f16:
    return visit(Float16());
  case DType::bf16:
    return visit(BFloat16());
  case DType::f32:
    return visit(float());
  case DType::f64:
    return visit(double());
  case DType::e4m3:
    return visit(Float8());
  }
}

template <class Stored, class Value>
Stored to_stored(Value value) {
  if constexpr (std::is_same_v<Stored, uint8_t>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<Stored>) {
    long double exact = value;
    if (exact != std::trunc(exact) || exact < std::numeric_limits<Stored>::min() ||
        exact > std::numeric_limits<Stored>::max())
      fail_argument("a buffer of ", name_of(dtype_of<Stored>()), " cannot hold ", value);
    return static_cast<Stored>(value);
  } else {
    return Stored(static_cast<double>(value));
  }
}

template <class Value, class Stored>
Value from_stored(Stored stored) {
  if constexpr (std::is_same_v<Stored, uint8_t>)
    return stored != 0;
  else if constexpr (std::is_arithmetic_v<Stored>)
    return static_cast<Value>(stored);
  else
    return static_cast<Value>(static_cast<float>(stored));
}

template <class Value>
void write_values(runtime::Device &device, const Tensor &tensor, std::span<const Value> values) {
  if (std::ssize(values) != tensor.elements())
    fail_argument("a buffer of shape ", tensor.shape().to_string(), " takes ", tensor.elements(),
                  " values, not ", values.size());
  if (values.empty())
    return;
  with_storage_type(tensor.dtype(), [&]<class Stored>(Stored) {
    std::vector<Stored> stored(values.size());
    std::ranges::transform(values, stored.begin(), to_stored<Stored, Value>);
    device.copy_to_device(tensor.data(), stored.data(), stored.size() * sizeof(Stored));
  });
}

template <class Value>
std::vector<Value> read_values(runtime::Device &device, const Tensor &tensor) {
  std::vector<Value> values(tensor.elements());
  if (values.empty())
    return values;
  with_storage_type(tensor.dtype(), [&]<class Stored>(Stored) {
    std::vector<Stored> stored(values.size());
    device.copy_to_host(stored.data(), tensor.data(), stored.size() * sizeof(Stored));
    std::ranges::transform(stored, values.begin(), from_stored<Value, Stored>);
  });
  return values;
}

size_t bytes_of(DType dtype, const Dims &shape) {
  int64_t bytes = size_of(dtype);
  for (int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      fail_argument("no buffer can have the shape ", shape.to_string());
  return bytes;
}

} // namespace

Device Device::best() { return Device(runtime::first_supported_gpu().value_or(-1)); }

Device Device::cuda(int ordinal) {
  runtime::gpu_properties(ordinal);
  return Device(ordinal);
}

std::string Device::name() const { return properties_of(ordinal_).name; }

std::string Device::target() const {
  return std::string(facts_of(target_of(properties_of(ordinal_))).name);
}

std::vector<std::string> Device::targets() const {
  std::vector<std::string> names;
  for (const compiler::TargetFacts &facts : compiler::targets)
    if (can_run(properties_of(ordinal_), facts.target))
      names.emplace_back(facts.name);
  return names;
}

void Device::synchronize(Stream stream) const { resolve(ordinal_).synchronize(stream); }

double Device::time(const std::function<void()> &launches, Stream stream) const {
  return resolve(ordinal_).time(launches, stream);
}

struct Buffer::Memory {
  runtime::Device &device;
  size_t bytes;
  std::shared_ptr<void> data = device.allocate_shared(std::max<size_t>(bytes, 1));
};

Buffer::Buffer(const Device &device, DType dtype, const Dims &shape)
    : memory_(std::make_shared<Memory>(Memory{resolve(device.ordinal_), bytes_of(dtype, shape)})),
      tensor_(memory_->data.get(), dtype, shape) {
  memory_->device.zero(tensor_.data(), memory_->bytes, nullptr);
  memory_->device.synchronize(nullptr);
}

Buffer &Buffer::write(std::span<const float> values) {
  write_values(memory_->device, tensor_, values);
  return *this;
}

Buffer &Buffer::write(std::span<const int32_t> values) {
  write_values(memory_->device, tensor_, values);
  return *this;
}

Buffer &Buffer::write(std::span<const int64_t> values) {
  write_values(memory_->device, tensor_, values);
  return *this;
}

std::vector<float> Buffer::floats() const { return read_values<float>(memory_->device, tensor_); }

std::vector<int64_t> Buffer::ints() const {
  DType dtype = tensor_.dtype();
  if (is_float(dtype))
    fail_argument("a buffer of ", name_of(dtype), " holds no integers; call floats()");
  return read_values<int64_t>(memory_->device, tensor_);
}

Buffer Buffer::to(const Device &device) const {
  Buffer copy(device, tensor_.dtype(), tensor_.shape());
  if (memory_->bytes == 0)
    return copy;
  if (device.is_emulator()) {
    memory_->device.copy_to_host(copy.tensor_.data(), tensor_.data(), memory_->bytes);
  } else {
    Buffer host = &memory_->device == &runtime::host_device() ? *this : to(Device::emulator());
    copy.memory_->device.copy_to_device(copy.tensor_.data(), host.tensor_.data(), memory_->bytes);
  }
  return copy;
}

EmulatorCounters emulator_counters() {
  emulator::Counters counters = runtime::host_device().counters();
  EmulatorCounters result{.total = {counters.global.bytes_read, counters.global.bytes_written},
                          .mma_flops = counters.mma_flops,
                          .instructions = counters.instructions,
                          .launches = counters.launches};
  for (const auto &[name, traffic] : counters.regions)
    result.tensors[name] = {traffic.bytes_read, traffic.bytes_written};
  return result;
}

void reset_emulator_counters() { runtime::host_device().reset_counters(); }

} // namespace kiln
