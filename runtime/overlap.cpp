#include "runtime/overlap.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace kiln::runtime {
namespace {

/// Any multiple of `step` from 0 to `most` times it.
struct Multiples {
  int64_t step = 0;
  int64_t most = 0;
};

/// The sums of one from each of several Multiples.
class Sums {
public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0)
      return;
    const auto end = terms_.begin() + count_;
    const auto place =
        std::find_if(terms_.begin(), end, [&](Multiples m) { return m.step <= step; });
    if (place != end && place->step == step) {
      place->most += most;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = {step, most};
    ++count_;
  }

  /// The largest step first.
  std::span<const Multiples> terms() const { return {terms_.data(), count_}; }

private:
  std::array<Multiples, 2 * max_rank + 1> terms_;
  size_t count_ = 0;
};

int64_t largest_sum(std::span<const Multiples> terms) {
  int64_t sum = 0;
  for (const auto [step, most] : terms)
    sum += step * most;
  return sum;
}

constexpr int most_tries = 1 << 20;

/// Also true once `tries` runs out.
bool may_sum_to(std::span<const Multiples> terms, int64_t target, int &tries) {
  if (terms.empty() || target <= 0)
    return target == 0;
  int64_t divisor = 0;
  for (const Multiples &term : terms)
    divisor = std::gcd(divisor, term.step);
  if (target % divisor != 0)
    return false;
  const auto [step, most] = terms.front();
  const std::span<const Multiples> rest = terms.subspan(1);
  const int64_t reach = largest_sum(rest);
  for (int64_t count = std::min(most, target / step); count >= 0 && target - count * step <= reach;
       --count) {
    --tries;
    if (tries < 0 || may_sum_to(rest, target - count * step, tries))
      return true;
  }
  return false;
}

/// Adds the offsets of a tensor's bytes from its lowest byte, and returns that byte's address.
int64_t add_bytes(Sums &sums, const Tensor &tensor) {
  const int64_t size = size_of(tensor.dtype());
  auto lowest = reinterpret_cast<int64_t>(tensor.data());
  sums.add(1, size - 1);
  for (int dim = 0; dim < tensor.rank(); ++dim)
    if (const int64_t last = tensor.shape()[dim] - 1; last > 0) {
      sums.add(std::abs(tensor.strides()[dim]) * size, last);
      lowest += std::min<int64_t>(tensor.strides()[dim], 0) * size * last;
    }
  return lowest;
}

} // namespace

// Two indices meet if their difference, in some first dimension, is undone by the later ones.
bool overlaps_itself(const Tensor &tensor) {
  int tries = most_tries;
  Sums later; // Their differences, shifted up by `shift` so that none is negative.
  int64_t shift = 0;
  for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
    const int64_t last = tensor.shape()[dim] - 1;
    if (last == 0)
      continue;
    const int64_t step = std::abs(tensor.strides()[dim]);
    if (step <= shift) {
      Sums all = later;
      all.add(step, last - 1);
      if (may_sum_to(all.terms(), shift - step, tries))
        return true;
    }
    later.add(step, 2 * last);
    shift += step * last;
  }
  return false;
}

// An offset up from the lowest byte of one must meet an offset down from the highest of the other.
bool overlap(const Tensor &a, const Tensor &b) {
  Sums sums;
  const int64_t b_lowest = add_bytes(sums, b);
  const int64_t b_highest = b_lowest + largest_sum(sums.terms());
  const int64_t a_lowest = add_bytes(sums, a);
  int tries = most_tries;
  return may_sum_to(sums.terms(), b_highest - a_lowest, tries);
}

} // namespace kiln::runtime
