#include "harness.h"

#include <kiln/picture.h>

#include <algorithm>

namespace kiln::test {
namespace {

/// Every dtype of an output holds it exactly, and no test's output comes near it.
constexpr float poison_value = -12288;
constexpr int64_t guard_elements = 256;

Dims strides_for(Dims shape, Layout layout) {
  const int last = shape.size() - 1;
  const bool swaps = layout == Layout::tokens_major && shape.size() > 2;
  if (swaps)
    std::swap(shape[1], shape[2]);
  if (layout == Layout::padded)
    for (int dim = 1; dim <= last; ++dim)
      shape[dim] += dim == last ? 16 - shape[dim] % 8 : 1;
  Dims strides = Tensor(nullptr, DType::f32, shape).strides();
  if (swaps)
    std::swap(strides[1], strides[2]);
  return strides;
}

/// Calls `visit(indices, offset)` in row-major order.
template <class Visit>
void for_each_element(const Tensor &tensor, const Visit &visit) {
  Dims indices = tensor.shape();
  for (int dim = 0; dim < tensor.rank(); ++dim)
    indices[dim] = 0;
  int64_t offset = 0;
  for (int64_t left = tensor.elements(); left > 0; --left) {
    visit(indices, offset);
    for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
      offset += tensor.strides()[dim];
      if (++indices[dim] < tensor.shape()[dim])
        break;
      offset -= std::exchange(indices[dim], 0) * tensor.strides()[dim];
    }
  }
}

} // namespace

const Device &device() {
  static const Device best = [] {
    try {
      Device::best().target();
      return Device::best();
    } catch (const Error &) { // The GPU cannot run KILN_TARGET.
      return Device::emulator();
    }
  }();
  return best;
}

Tensor Memory::allocate(DType dtype, const Dims &shape, Layout layout) {
  const Dims strides = strides_for(shape, layout);
  int64_t span = 0;
  for (int dim = 0; dim < shape.size(); ++dim)
    span = std::max(span, shape[dim] * strides[dim]);
  const Buffer &buffer = buffers_.emplace_back(device(), dtype, Dims{span + 2 * guard_elements});
  return {buffer.tensor().sliced(0, guard_elements, span).data(), dtype, shape, strides};
}

Buffer &Memory::buffer_of(const Tensor &tensor) {
  for (Buffer &buffer : buffers_) {
    const Tensor &all = buffer.tensor();
    if (!std::less()(tensor.data(), all.data()) &&
        std::less()(tensor.data(), all.sliced(0, all.elements(), 0).data()))
      return buffer;
  }
  throw std::logic_error("the tensor is not in this Memory");
}

int64_t Memory::first_element(const Tensor &tensor) {
  const auto *begin = static_cast<const char *>(buffer_of(tensor).tensor().data());
  return (static_cast<const char *>(tensor.data()) - begin) / size_of(tensor.dtype());
}

void Memory::write(const Tensor &tensor, float background, const Filler &value) {
  Buffer &buffer = buffer_of(tensor);
  const int64_t first = first_element(tensor);
  const auto write_as = [&]<class T>(T fill) {
    std::vector<T> all(buffer.tensor().elements(), fill);
    for_each_element(tensor, [&](const Dims &indices, int64_t offset) {
      all[first + offset] = static_cast<T>(value(indices));
    });
    buffer.write(all);
  };
  is_float(tensor.dtype()) ? write_as(background) : write_as(int64_t{1});
}

Tensor Memory::input(DType dtype, const Dims &shape, const Filler &value, Layout layout) {
  const Tensor tensor = allocate(dtype, shape, layout);
  refill(tensor, value);
  return tensor;
}

Tensor Memory::output(DType dtype, const Dims &shape, Layout layout) {
  const Tensor tensor = allocate(dtype, shape, layout);
  poison(tensor);
  return tensor;
}

void Memory::refill(const Tensor &tensor, const Filler &value) { write(tensor, NAN, value); }

void Memory::poison(const Tensor &output) {
  Buffer &buffer = buffer_of(output);
  buffer.write(std::vector<float>(buffer.tensor().elements(), poison_value));
}

Filler Memory::normal(double deviation) {
  return [this, draw = std::normal_distribution(0.0, deviation)](const Dims &) mutable {
    return draw(random_);
  };
}

Filler Memory::uniform(int64_t least, int64_t most) {
  return [=, this](const Dims &) { return std::uniform_int_distribution(least, most)(random_); };
}

Filler Memory::coin(double chance_of_one) {
  return [=, this](const Dims &) { return std::bernoulli_distribution(chance_of_one)(random_); };
}

Tensor Memory::on_host(const Tensor &tensor) {
  const Tensor &copy = host_copies_.emplace_back(buffer_of(tensor).to(Device::emulator())).tensor();
  return {copy.sliced(0, first_element(tensor), 0).data(), tensor.dtype(), tensor.shape(),
          tensor.strides()};
}

std::vector<Binding> Memory::on_host(std::vector<Binding> bindings) {
  for (Binding &binding : bindings)
    if (const auto *tensor = std::get_if<Tensor>(&binding.value))
      binding.value = on_host(*tensor);
  return bindings;
}

std::vector<float> Memory::values(const Tensor &tensor) {
  const std::vector<float> all = buffer_of(tensor).floats();
  const int64_t first = first_element(tensor);
  std::vector<float> result;
  for_each_element(tensor,
                   [&](const Dims &, int64_t offset) { result.push_back(all[first + offset]); });
  return result;
}

testing::AssertionResult Memory::has_intact_guards(const Tensor &output) {
  const auto written = [](const std::vector<float> &all) {
    return std::ssize(all) - std::ranges::count(all, poison_value);
  };
  const int64_t stray = written(buffer_of(output).floats()) - written(values(output));
  return testing::AssertionResult(stray == 0) << stray << " elements outside the output "
                                              << output.shape().to_string() << " were written";
}

testing::AssertionResult Memory::is_written_exactly(const Tensor &output) {
  if (const int64_t missed = std::ranges::count(values(output), poison_value); missed != 0)
    return testing::AssertionFailure() << missed << " elements of the output "
                                       << output.shape().to_string() << " were not written";
  return has_intact_guards(output);
}

Call::Call(const Problem &p) : problem(p) {
  arguments = {
      .q = memory.input(p.dtype, {p.batch, p.heads, p.q_len, p.dim}, memory.normal(), p.layout),
      .k = memory.input(p.dtype, {p.batch, p.kv_heads, p.k_len, p.dim}, memory.normal(), p.layout),
      .v =
          memory.input(p.dtype, {p.batch, p.kv_heads, p.k_len, p.v_dim}, memory.normal(), p.layout),
      .out = memory.output(p.dtype, {p.batch, p.heads, p.q_len, p.v_dim}, p.layout),
      .lse = memory.output(DType::f32, {p.batch, p.heads, p.q_len}, p.layout)};
}

std::vector<Tensor> Call::outputs() const {
  std::vector<Tensor> tensors{arguments.out};
  for (const std::optional<Tensor> &column : {arguments.lse, arguments.max_scores})
    if (column)
      tensors.push_back(*column);
  return tensors;
}

void Call::poison_outputs() {
  for (const Tensor &output : outputs())
    memory.poison(output);
}

void Call::add_max_scores() {
  const Dims &q = arguments.q.shape();
  arguments.max_scores = memory.output(DType::f32, {q[0], q[1], q[2]}, problem.layout);
}

void Call::add_sinks() {
  arguments.sinks =
      memory.input(DType::f32, {problem.heads},
                   [normal = memory.normal()](const Dims &i) { return 3 + normal(i); });
}

AttentionArguments Call::on_host() {
  AttentionArguments host = arguments;
  for (Tensor *tensor : {&host.q, &host.k, &host.v, &host.out})
    *tensor = memory.on_host(*tensor);
  auto &[q_offsets, k_offsets, k_lengths, page_table] = host.sequences;
  for (std::optional<Tensor> *tensor :
       {&host.lse, &host.max_scores, &host.sinks, &q_offsets, &k_offsets, &k_lengths, &page_table,
        &host.scales.q, &host.scales.k, &host.scales.v, &host.indices})
    if (*tensor)
      *tensor = memory.on_host(**tensor);
  return host;
}

reference::Sample Call::sample() const {
  constexpr int64_t pairs_to_check = 1 << 20;
  return {.rows = std::max<int64_t>(pairs_to_check / std::max<int64_t>(problem.k_len, 1), 32)};
}

std::string Call::description() const {
  return "q " + arguments.q.shape().to_string() + ", v " + arguments.v.shape().to_string() + ": ";
}

testing::AssertionResult Call::is_right(const Attention &attention,
                                        const std::vector<Binding> &bindings) {
  poison_outputs();
  attention.forward(arguments, bindings);
  return holds_result_of(attention.variant(), bindings);
}

testing::AssertionResult Call::holds_result_of(const Variant &variant,
                                               const std::vector<Binding> &bindings) {
  device().synchronize();
  for (const Tensor &output : outputs())
    if (const auto written = memory.is_written_exactly(output); !written)
      return testing::AssertionFailure() << description() << written.message();
  const reference::Accuracy accuracy =
      reference::check(variant, on_host(), memory.on_host(bindings), sample());
  return testing::AssertionResult(accuracy.passed()) << description() << accuracy.to_string();
}

double tiles_visited(const Kernel &kernel, const Problem &problem) {
  const int64_t pairs =
      int64_t{*kernel.schedule().get("tile_m")} * *kernel.schedule().get("tile_n");
  return static_cast<double>(emulator_counters().mma_flops) /
         static_cast<double>(2 * pairs * (problem.dim + problem.v_dim));
}

int64_t tiles_needed(const Kernel &kernel, const Mask &mask, const Problem &problem,
                     const std::vector<Binding> &host_bindings) {
  PictureFrame frame{problem.q_len, problem.k_len, *kernel.schedule().get("tile_m"),
                     *kernel.schedule().get("tile_n")};
  int64_t tiles = 0;
  for (frame.b = 0; frame.b < problem.batch; ++frame.b) {
    for (frame.h = 0; frame.h < problem.heads; ++frame.h) {
      const Picture picture(mask, frame, host_bindings);
      tiles += picture.count(TileKind::partial) + picture.count(TileKind::full);
    }
  }
  return tiles;
}

} // namespace kiln::test
