#pragma once

// The GPUs that Kiln compiles for. This header needs no LLVM.

#include <cstdint>
#include <string_view>

namespace kiln::compiler {

/// sm86 is sm80's instructions within less shared memory. Both run on every later GPU.
enum class Target { sm80, sm86, sm90, sm100 };

struct TargetFacts {
  Target target;
  std::string_view name;
  int sm;
  std::string_view processor; ///< As PTX's `.target` names it.
  std::string_view ptx;       ///< The oldest version with all that is used, as LLVM names it.
  int64_t shared_bytes;       ///< The most that one block can have.
};

constexpr int64_t kibibyte = 1024;
constexpr TargetFacts targets[] = {
    {Target::sm80, "sm80", 80, "sm_80", "+ptx80", 163 * kibibyte},
    {Target::sm86, "sm86", 86, "sm_80", "+ptx80", 99 * kibibyte},
    {Target::sm90, "sm90", 90, "sm_90a", "+ptx80", 227 * kibibyte},
    {Target::sm100, "sm100", 100, "sm_100f", "+ptx88", 227 * kibibyte},
};

constexpr const TargetFacts &facts_of(Target target) { return targets[static_cast<int>(target)]; }

/// Whether every warp both copies, by cp.async, and multiplies, by mma.sync.
constexpr bool is_ampere(Target target) { return target <= Target::sm86; }

} // namespace kiln::compiler
