#pragma once

// The mock driver's GPUs, and what code each takes.

#include <string>
#include <string_view>

namespace mock {

struct Gpu {
  const char *name;
  int compute_capability;
  int shared_bytes;
};

enum Ordinal { h100, second_h100, a100, a10, b200, rtx5090, v100, b300 };
constexpr Gpu gpus[] = {{"H100", 90, 227 << 10},  {"H100", 90, 227 << 10},
                        {"A100", 80, 163 << 10},  {"A10", 86, 99 << 10},
                        {"B200", 100, 227 << 10}, {"RTX 5090", 120, 99 << 10},
                        {"V100", 70, 96 << 10},   {"B300", 103, 227 << 10}};

/// The mock PTX compiler makes a cubin of this, the architecture, a newline and the PTX.
constexpr std::string_view cubin_tag = "mock cubin for ";

inline std::string architecture_of(const Gpu &gpu) {
  return "sm_" + std::to_string(gpu.compute_capability);
}

/// Whether PTX can be compiled for an architecture such as "sm_86" or "sm_90a".
inline bool can_compile(std::string_view ptx, const std::string &architecture) {
  ptx.remove_prefix(ptx.find(".target sm_") + std::string_view(".target ").size());
  const std::string target(ptx.substr(0, ptx.find_first_of(",\n")));
  if (target.ends_with('a'))
    return target == architecture;
  const int least = std::stoi(target.substr(3)), own = std::stoi(architecture.substr(3));
  return least <= own && (!target.ends_with('f') || least / 10 == own / 10);
}

} // namespace mock
