#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <string>

namespace kiln::test {

/// The standard's distributions differ between libraries, and these do not.
class Dice {
public:
  explicit Dice(int seed) : random_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

private:
  std::mt19937 random_;
};

/// KILN_TEST_SEEDS asks for a longer search, and KILN_TEST_FIRST_SEED for another.
inline auto seeds(int usually) {
  const auto read = [](const char *name, int otherwise) {
    const char *text = std::getenv(name);
    return text ? std::stoi(text) : otherwise;
  };
  const int first = read("KILN_TEST_FIRST_SEED", 0);
  return testing::Range(first, first + read("KILN_TEST_SEEDS", usually));
}

} // namespace kiln::test
