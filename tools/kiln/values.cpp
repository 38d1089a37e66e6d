#include "values.h"

#include <algorithm>
#include <cstring>
#include <numbers>

namespace kiln::cli {
namespace {

/// SplitMix64's output function.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

} // namespace

const Tensor &Placed::tensor(std::string_view name) const {
  return std::get<Tensor>(
      std::ranges::find(bindings.rbegin(), bindings.rend(), name, &Binding::name)->value);
}

Placed Placed::to(const Device &device) const {
  Placed copy{.bindings = bindings};
  for (Binding &binding : copy.bindings)
    if (std::holds_alternative<Tensor>(binding.value))
      binding.value = copy.buffers.emplace_back(buffers[copy.buffers.size()].to(device)).tensor();
  return copy;
}

void Values::add_scalar(const std::string &name, const decltype(Binding::value) &value) {
  scalars_.push_back({scalar_names_.emplace_back(name), value});
}

void Values::add_table(const std::string &name, DType dtype, const Dims &shape, Fill fill) {
  tensors_.push_back({name, dtype, shape, std::move(fill), /*is_table=*/true});
}

void Values::tensor(const std::string &name, DType dtype, const Dims &shape, Fill fill) {
  tensors_.push_back({name, dtype, shape, std::move(fill)});
}

std::vector<std::pair<std::string, Dims>> Values::float_tables() const {
  std::vector<std::pair<std::string, Dims>> tables;
  for (const Recipe &recipe : tensors_)
    if (recipe.is_table && (recipe.dtype == DType::f16 || recipe.dtype == DType::bf16 ||
                            recipe.dtype == DType::f32 || recipe.dtype == DType::f64))
      tables.emplace_back(recipe.name, recipe.shape);
  return tables;
}

Fill Values::uniform() {
  seed_ = mix(seed_ + 1);
  return [seed = seed_](int64_t index) {
    return static_cast<float>(mix(seed + index * 0x9e3779b97f4a7c15) >> 40) * 0x1p-24f;
  };
}

Fill Values::normal() {
  return [radius = uniform(), angle = uniform()](int64_t index) {
    return std::sqrt(-2 * std::log(1 - radius(index))) *
           std::cos(2 * std::numbers::pi_v<float> * angle(index));
  };
}

Placed Values::on_host() const {
  constexpr int64_t period = 1000003; // A prime, so that whole rows do not repeat.
  Placed placed{.bindings = scalars_};
  for (const Recipe &recipe : tensors_) {
    Tensor tensor = placed.buffers.emplace_back(Device::emulator(), recipe.dtype, recipe.shape);
    std::vector<float> values(recipe.is_table ? tensor.elements()
                                              : std::min(tensor.elements(), period));
    for (int64_t index = 0; index < std::ssize(values); ++index)
      values[index] = recipe.fill(index);
    Buffer pattern(Device::emulator(), recipe.dtype, {std::ssize(values)});
    pattern.write(values);

    int64_t size = size_of(recipe.dtype);
    for (int64_t first = 0; first < tensor.elements(); first += std::ssize(values))
      std::memcpy(static_cast<std::byte *>(tensor.data()) + first * size, pattern.tensor().data(),
                  std::min(std::ssize(values), tensor.elements() - first) * size);
    placed.bindings.push_back({recipe.name, tensor});
  }
  return placed;
}

Placed Values::shapes_only() const {
  Placed placed{.bindings = scalars_};
  for (const Recipe &recipe : tensors_)
    placed.bindings.push_back({recipe.name, Tensor(nullptr, recipe.dtype, recipe.shape)});
  return placed;
}

} // namespace kiln::cli
