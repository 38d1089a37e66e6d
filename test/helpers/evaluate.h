#pragma once

#include "attention/reference/evaluator.h"
#include "test/helpers/throws.h"

#include <kiln/masks.h>
#include <kiln/scores.h>

#include <gmock/gmock.h>

namespace kiln::test {

/// The value of the traced expression that `make` returns.
template <class Make>
double evaluate(const Make &make, const Bindings &bindings = {}) {
  const Function<Float()> function([&] { return Float(make()); });
  double value = 0;
  reference::Evaluator(*function.region(), -1, bindings).evaluate({}, {&value, 1});
  return value;
}

} // namespace kiln::test
