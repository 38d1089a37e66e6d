#pragma once

// What a mask asks of a kernel's registers, as far as its traced function shows.

#include <kiln/variant.h>

namespace kiln::attention {

/// Whether it only compares positions, and so shows each query one range of keys.
bool is_one_range(const Mask &mask);

/// Whether it divides only a few times, and only by powers of two.
bool is_light(const Mask &mask);

/// Whether it makes so many comparisons for each pair that they crowd out the loop's own values.
bool has_many_tests(const Mask &mask);

} // namespace kiln::attention
