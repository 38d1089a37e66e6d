#include "runtime/launcher.h"

#include "support/message.h"

#include <kiln/kernel.h>

#include <algorithm>
#include <atomic>

namespace kiln::runtime {
namespace {

using Kind = compiler::Argument::Kind;

// Scratch memory holds the counters, zeros that stand in for empty tensors, and room for what is
// stored to those.
constexpr size_t counter_spacing = 16;
constexpr size_t counters_bytes = 256;
constexpr size_t zeros_bytes = Scratch::zeroed_bytes - counters_bytes;
constexpr size_t discard_bytes = Scratch::bytes - Scratch::zeroed_bytes;

/// The value of any argument but a tensor map.
union Word {
  int32_t i32;
  int64_t i64;
  float f32;
  double f64;
  void *address;
};

Word scalar_word(const Operand &operand) {
  if (const double *value = std::get_if<double>(&operand.scalar))
    return operand.parameter->dtype == DType::f64 ? Word{.f64 = *value}
                                                  : Word{.f32 = static_cast<float>(*value)};
  int64_t value = std::get<int64_t>(operand.scalar);
  return operand.parameter->dtype == DType::i64 ? Word{.i64 = value}
                                                : Word{.i32 = static_cast<int32_t>(value)};
}

void make_cuttable(TensorMapSpec &spec) {
  using compiler::cut_extent, compiler::cut_strides;
  spec.rank = 4;
  spec.extents = {spec.extents[0], cut_extent, cut_extent, cut_extent};
  spec.byte_strides = {spec.byte_strides[0], spec.byte_strides[1], cut_strides[0], cut_strides[1]};
  spec.box = {spec.box[0], spec.box[1], 1, 1};
}

void divide_rows(TensorMapSpec &spec, const Operand &operand,
                 std::span<const compiler::BoxAxis> axes) {
  if (operand.end - operand.begin > compiler::box_reach)
    fail_argument("tensor '", operand.parameter->name, "' spans ", operand.end - operand.begin,
                  " bytes, and one that is taken in boxes spans at most ", compiler::box_reach,
                  "; pass a part of it at a time");
  const uint64_t rows = spec.extents[1], row_bytes = spec.byte_strides[1];
  spec.rank = 1;
  const auto add_dimension = [&](uint64_t extent, uint64_t byte_stride, uint32_t box) {
    spec.extents[spec.rank] = std::max<uint64_t>(extent, 1);
    spec.byte_strides[spec.rank] = byte_stride;
    spec.box[spec.rank++] = box;
  };
  for (const auto &[step, extent, size] : axes)
    add_dimension(extent != 0 ? extent : rows / step, std::min<uint64_t>(step, rows) * row_bytes,
                  size);
  add_dimension(compiler::cut_extent, compiler::cut_strides[0], 1);
}

bool is_counter(const compiler::Argument &argument) { return argument.kind == Kind::counter; }

std::atomic<int> reserved_multiprocessors = 0;

} // namespace

int usable_multiprocessors(const DeviceProperties &device) {
  return std::max(device.multiprocessors - reserved_multiprocessors, 1);
}

int resident_blocks(const compiler::Entry &entry, const DeviceProperties &device) {
  // The driver keeps this much for each block, and a multiprocessor has just enough for the
  // largest.
  constexpr int reserved_bytes = 1024;
  const int fitting =
      (device.shared_bytes_per_block + reserved_bytes) / (entry.shared_bytes + reserved_bytes);
  const int blocks =
      usable_multiprocessors(device) * std::min(entry.blocks_per_multiprocessor, fitting);
  return std::max(blocks / entry.cluster, 1) * entry.cluster;
}

size_t plan_bytes(const compiler::Manifest &manifest, const Operands &operands) {
  return manifest.planners.empty() ? 0
                                   : std::max<int64_t>(operands.evaluate(manifest.plan_bytes), 1);
}

Launcher::Launcher(Program &program, const Operands &operands, Device &device, StreamHandle stream,
                   std::pmr::monotonic_buffer_resource &memory, std::span<std::byte> kept_plan)
    : manifest_(program.manifest()), functions_(program.on(device)), operands_(operands),
      device_(device), stream_(stream), plan_(kept_plan), regions_(&memory) {
  if (const size_t bytes = kept_plan.empty() ? plan_bytes(manifest_, operands) : 0) {
    own_plan_ = device.borrow(bytes, stream);
    plan_ = {own_plan_.get(), bytes};
  }
  if (!manifest_.planners.empty() || std::ranges::any_of(manifest_.main.arguments, is_counter) ||
      std::ranges::any_of(operands, &Operand::is_empty_tensor))
    scratch_ = device.scratch(stream);
  if (device.properties().checks_regions)
    list_regions();
}

void Launcher::list_regions() {
  FaultRecord &faults = device_.fault_record();
  // Offsets that overlap make blocks race, and the error should name the offsets.
  const bool has_fault = std::atomic_ref(faults.words[0]).load() != compiler::no_fault;
  for (const compiler::TensorUse &use : manifest_.tensors)
    if (const Operand &operand = operands_[use.parameter]; operand.has_elements())
      regions_.push_back({operand.parameter->name, operand.begin,
                          static_cast<size_t>(operand.end - operand.begin), use.written,
                          has_fault});
  regions_.push_back({"(faults)", faults.words.data(), sizeof faults.words, true});
  if (!scratch_.memory)
    return;
  regions_.push_back({"(counters)", scratch_.memory, counters_bytes, true});
  regions_.push_back({"(empty tensors)", scratch_.memory + counters_bytes, zeros_bytes, false});
  regions_.push_back({.name = "(discarded)",
                      .begin = scratch_.memory + Scratch::zeroed_bytes,
                      .bytes = discard_bytes,
                      .writable = true,
                      .is_discarded = true});
  if (!plan_.empty())
    regions_.push_back({"(plan)", plan_.data(), plan_.size(), true});
}

void Launcher::run_planners() {
  for (size_t i = 0; i < manifest_.planners.size(); ++i)
    run(manifest_.planners[i], *functions_.planners[i]);
}

void Launcher::run_main() { run(manifest_.main, *functions_.main); }

void *Launcher::address_of(const Operand &operand) const {
  return operand.has_elements() ? operand.tensor->data() : scratch_.memory + counters_bytes;
}

/// A tensor map has at least one element, so a store through an empty tensor's map must land
/// somewhere harmless.
void *Launcher::mapped_address(int parameter) const {
  const auto writes_it = [&](const compiler::TensorUse &use) {
    return use.parameter == parameter && use.written;
  };
  if (operands_[parameter].has_elements() || std::ranges::none_of(manifest_.tensors, writes_it))
    return address_of(operands_[parameter]);
  std::byte *discard = scratch_.memory + Scratch::zeroed_bytes;
  device_.zero(discard, discard_bytes, stream_); // The kernel may load from it too.
  return discard;
}

TensorMap Launcher::tensor_map(const compiler::Argument &argument) const {
  const Operand &operand = operands_[argument.parameter];
  if (!operand.is_loadable)
    return {};
  const Tensor &tensor = *operand.tensor;
  TensorMapSpec spec{.address = mapped_address(argument.parameter),
                     .dtype = tensor.dtype(),
                     .rank = tensor.rank(),
                     .swizzle_bytes = argument.swizzle_bytes};
  const int size = size_of(spec.dtype);
  for (int inner = 0; inner < spec.rank; ++inner) {
    int dim = spec.rank - 1 - inner;
    spec.extents[inner] = operand.has_elements() ? tensor.shape()[dim] : 1;
    spec.byte_strides[inner] = operand.strides[dim] * size;
    spec.box[inner] = inner == 0 ? argument.box_columns : inner == 1 ? argument.box_rows : 1;
  }
  if (argument.kind == Kind::cut_tensor_map)
    make_cuttable(spec);
  else if (!argument.box_axes.empty())
    divide_rows(spec, operand, argument.box_axes);
  return device_.encode(spec);
}

void Launcher::run(const compiler::Entry &entry, Function &function) {
  // All of this is set below, and the call's memory is freed at once.
  std::pmr::polymorphic_allocator<> arena = regions_.get_allocator();
  const size_t count = entry.arguments.size();
  Word *const words = arena.allocate_object<Word>(count);
  const std::span pointers(arena.allocate_object<void *>(count), count);
  size_t counters = 0;

  for (size_t index = 0; index < count; ++index) {
    const compiler::Argument &argument = entry.arguments[index];
    auto operand = [&]() -> const Operand & { return operands_[argument.parameter]; };
    Word &word = words[index];
    pointers[index] = &word;
    switch (argument.kind) {
    case Kind::scalar:
      word = scalar_word(operand());
      break;
    case Kind::address:
      word.address = address_of(operand());
      break;
    case Kind::extent:
      word.i32 = static_cast<int32_t>(operand().tensor->shape()[argument.dim]);
      break;
    case Kind::stride:
      word.i64 = operand().strides[argument.dim];
      break;
    case Kind::tensor_map:
    case Kind::cut_tensor_map:
      pointers[index] = new (arena.allocate_object<TensorMap>()) TensorMap(tensor_map(argument));
      break;
    case Kind::loadable:
      word.i32 = operand().is_loadable;
      break;
    case Kind::counter:
      if (counter_spacing * counters >= counters_bytes)
        throw Error(ErrorKind::compile, "the entry '" + entry.name + "' has too many counters");
      word.address = scratch_.memory + counter_spacing * counters++;
      break;
    case Kind::plan:
      word.address = plan_.data();
      break;
    case Kind::faults:
      word.address = device_.fault_record().device_address;
      break;
    }
  }

  const uint32_t blocks = resident_blocks(entry, device_.properties());
  function.launch({.blocks = {blocks, 1, 1},
                   .threads = static_cast<uint32_t>(entry.threads),
                   .cluster = static_cast<uint32_t>(entry.cluster),
                   .shared_bytes = static_cast<uint32_t>(entry.shared_bytes),
                   .arguments = pointers,
                   .regions = regions_,
                   .stream = stream_,
                   // Blocks that start early would wait on the multiprocessors that were left free.
                   .starts_early = entry.starts_early && reserved_multiprocessors == 0});
}

} // namespace kiln::runtime

int kiln::reserve_multiprocessors(int count) {
  if (count < 0)
    fail_argument("cannot reserve ", count, " multiprocessors; pass 0 to use them all");
  return runtime::reserved_multiprocessors.exchange(count);
}
