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

/// The addresses of a tensor's lowest and highest bytes.
std::pair<int64_t, int64_t> find_ends(const Tensor &tensor) {
  const int64_t size = size_of(tensor.dtype());
  auto lowest = reinterpret_cast<int64_t>(tensor.data()), highest = lowest + size - 1;
  for (int dim = 0; dim < tensor.rank(); ++dim)
    if (const int64_t last = tensor.shape()[dim] - 1; last > 0)
      (tensor.strides()[dim] < 0 ? lowest : highest) += tensor.strides()[dim] * size * last;
  return {lowest, highest};
}

/// Adds the offsets of a tensor's bytes from its lowest byte.
void add_bytes(Sums &sums, const Tensor &tensor) {
  const int64_t size = size_of(tensor.dtype());
  sums.add(1, size - 1);
  for (int dim = 0; dim < tensor.rank(); ++dim)
    if (const int64_t last = tensor.shape()[dim] - 1; last > 0)
      sums.add(std::abs(tensor.strides()[dim]) * size, last);
}

/// Whether each dimension steps past all that those of no larger steps reach, as in any slice or
/// permutation of a dense tensor.
bool is_nested(const Tensor &tensor) {
  std::array<Multiples, max_rank> terms;
  size_t count = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim)
    if (const int64_t last = tensor.shape()[dim] - 1; last > 0)
      terms[count++] = {std::abs(tensor.strides()[dim]), last};
  const std::span all(terms.data(), count);
  return std::ranges::all_of(all, [&](const Multiples &outer) {
    int64_t reach = 0;
    for (const Multiples &inner : all)
      reach += &inner != &outer && inner.step <= outer.step ? inner.step * inner.most : 0;
    return outer.step > reach;
  });
}

} // namespace

// Two indices meet if their difference, in some first dimension, is undone by the later ones.
bool overlaps_itself(const Tensor &tensor) {
  if (is_nested(tensor))
    return false;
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
  const auto [a_lowest, a_highest] = find_ends(a);
  const auto [b_lowest, b_highest] = find_ends(b);
  if (a_highest < b_lowest || b_highest < a_lowest)
    return false;
  Sums sums;
  add_bytes(sums, a);
  add_bytes(sums, b);
  int tries = most_tries;
  return may_sum_to(sums.terms(), b_highest - a_lowest, tries);
}

} // namespace kiln::runtime
