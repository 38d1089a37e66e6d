// Runs a few lines of PTX as a kernel.
#pragma once

#include "emulator/emulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace kiln::emulator::test {

/// The body of a kernel, which finds these ready:
///
///     %p0-7, %h0-7, %r0-31, %d0-7   predicates and 16-, 32- and 64-bit registers, undefined
///     thread, lane, warp            the thread's indices
///     leader                        a predicate for lane 0 of each warp
///     smem                          the address of 16 KiB of shared memory, aligned to 1 KiB
///     bar                           the address of 64 more bytes, for mbarriers
///     in, out                       global addresses of 4,096 words: 0, 1, 2... and zeros
///     mine                          the address of out[thread]
///     in_map, out_map               tensor maps of both as `map` says
///
/// A line `wait ADDRESS, PARITY` stands for a spin loop on an mbarrier.
struct Snippet {
  std::string body;
  uint32_t threads = 32;
  uint32_t blocks = 1;
  uint32_t cluster = 1;
  runtime::TensorMapSpec map = {
      .dtype = DType::i32, .rank = 2, .extents = {64, 64}, .byte_strides = {0, 256}, .box = {4, 8}};
  uintptr_t map_bytes_before = 0; ///< How far before its memory each map begins.
  std::vector<uint32_t> input;    ///< Replaces the first words of `in`.
  size_t words = 4096;            ///< Of `in`, and of `out`.

  /// The same with the one occurrence of `from` replaced.
  Snippet with(const std::string &from, const std::string &to) const;
  Snippet without(const std::string &text) const { return with(text, ""); }
};

struct Outcome {
  std::vector<uint32_t> out;
  Counters counters;
};

Outcome run(const Snippet &snippet, const Options &options = {});

/// The message of the kiln::Error that the run throws, or nothing if it throws none.
std::string error_of(const Snippet &snippet, const Options &options = {});

/// Each completion policy, with several seeds.
std::vector<Options> many_schedules();

// These hold under every one of many_schedules().
void expect_output(const Snippet &snippet, const std::vector<uint32_t> &first_words);
void expect_fault(const Snippet &snippet, const testing::Matcher<std::string> &message);

} // namespace kiln::emulator::test
