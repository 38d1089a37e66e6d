#pragma once

// Checks a kernel's output against the same variant evaluated in f64 on the host's cores. Every
// tensor and table must be in host memory. Wrong offsets, lengths and pages, which a call reports,
// are read as its kernels read them: clamped, and as zeros. Decreasing offsets are refused.

#include <kiln/attention.h>
#include <kiln/gemm.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln::reference {

struct KILN_API Accuracy {
  /// The largest distance of an output from the f64 result; infinite for a NaN.
  double error = 0;
  /// Twice (for a gradient, three times) the error of the plain algorithm, which rounds to the
  /// dtype after each step, plus one unit of the dtype's rounding of the largest output. A gradient
  /// that is 0 throughout gets at least 1e-4 max|dout| max|v| max(|q|, |k|). The dtype is that of
  /// `out`. If `q` is e4m3, the plain algorithm rounds each weight to e4m3, as a fraction of its
  /// row's largest. In f32 it rounds its products' sums too, and with `allow_tf32` their operands.
  double limit = 0;
  /// The largest error of an LSE, or of one of `max_scores`, as a fraction of its own limit, which
  /// is 1e-3 + 1e-6 of its magnitude.
  double lse_fraction = 0;
  int64_t rows = 0;  ///< How many rows were checked.
  std::string worst; ///< The worst output: where it is, what it is and what it should be.

  bool passed() const { return error <= limit && lse_fraction <= 1; }
  /// One line for a log.
  std::string to_string() const;
};

struct Sample {
  /// Checks at most this many rows, spread over batch, heads and queries. 0 checks all.
  int64_t rows = 0;
};

/// Compares `arguments.out`, and `lse` and `max_scores` if given, with the reference.
KILN_API Accuracy check(const Variant &variant, const AttentionArguments &arguments,
                        const Bindings &bindings = {}, Sample sample = {});
KILN_API Accuracy check(const Epilogue &epilogue, const GemmArguments &arguments,
                        const Bindings &bindings = {}, Sample sample = {});

struct KILN_API GradientAccuracy {
  /// By name: "dq", "dk", "dv", "dsinks", and "d(bias)" for a table named "bias".
  std::map<std::string, Accuracy> gradients;

  bool passed() const;
  /// A line for each gradient.
  std::string to_string() const;
};

/// Compares each output in `gradients` with the reference, which reads neither `arguments.out` nor
/// `arguments.lse`.
///
/// A key's gradient needs all the queries that share its head, so a sample is rounded up to whole
/// key heads. If one has over 2^28 pairs, only `dq` is checked, at the sampled rows. The gradients
/// of sinks and tables need every row, so with one of those the sample is ignored.
KILN_API GradientAccuracy check_gradients(const Variant &variant,
                                          const AttentionArguments &arguments,
                                          const GradientArguments &gradients,
                                          const Bindings &bindings = {}, Sample sample = {});

/// Makes on the host, pair by pair, the check of table indices that a call makes. It throws
/// ErrorKind::argument, at the line of the read, if an index outside its table decides whether a
/// pair is visible, or a visible pair's score (taking the scaled score as 0). An extent of 1
/// broadcasts. Only the arguments' shapes, Sequences and `indices` are read.
KILN_API void check_indices(const Variant &variant, const AttentionArguments &arguments,
                            const Bindings &bindings = {}, Sample sample = {});

/// A call reports wrong Sequences only later, as a fault. This checks them at once, on the host. It
/// throws ErrorKind::argument for the first offset that decreases or is out of range, length that
/// is negative or too large, or page within a length that is outside the pool. Only the Sequences'
/// tensors need be in host memory.
KILN_API void check_sequences(const AttentionArguments &arguments);

struct AttentionResult {
  std::vector<double> out;        ///< Dense, in the shape of `out`.
  std::vector<double> lse;        ///< Dense, in the shape of `lse`.
  std::vector<double> max_scores; ///< Likewise.
};

/// The f64 result itself. It neither reads nor writes the outputs in `arguments`.
KILN_API AttentionResult attention(const Variant &variant, const AttentionArguments &arguments,
                                   const Bindings &bindings = {});

/// The f64 gradients themselves: dense, and named as in GradientAccuracy. It neither reads nor
/// writes the outputs in `gradients`.
KILN_API std::map<std::string, std::vector<double>>
attention_gradients(const Variant &variant, const AttentionArguments &arguments,
                    const GradientArguments &gradients, const Bindings &bindings = {});

} // namespace kiln::reference
