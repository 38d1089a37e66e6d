#pragma once

// What each target's GPUs can do. Passes and code generation ask for an ability, and never for a
// generation.

namespace kiln::ir {

enum class Multiplier { MmaSync, Wgmma, Tcgen05 };

struct Abilities {
  Multiplier multiplier = Multiplier::MmaSync;
  /// TMA, and the mbarriers and proxy fences that go with it.
  bool hasTma = false;
  /// Whether one instruction converts between e4m3 and wider floats.
  bool convertsFloat8 = false;
  /// stmatrix
  bool storesMatrices = false;
  /// elect.sync
  bool electsLanes = false;
  /// A kernel may start before the one that precedes it in its stream has ended.
  bool startsEarly = false;
  /// Whether one instruction takes the maximum of three integers.
  bool hasThreeWayMaximum = false;
};

constexpr Abilities getAbilities(int sm) {
  if (sm < 90)
    return {};
  return {.multiplier = sm < 100 ? Multiplier::Wgmma : Multiplier::Tcgen05,
          .hasTma = true,
          .convertsFloat8 = true,
          .storesMatrices = true,
          .electsLanes = true,
          .startsEarly = true,
          .hasThreeWayMaximum = true};
}

} // namespace kiln::ir
