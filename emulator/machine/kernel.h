// A kernel, decoded and ready to run.
#pragma once

#include "emulator/machine/lanes.h"
#include "emulator/machine/registers.h"
#include "emulator/ptx/syntax.h"

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln::emulator {

class Warp;

/// Executes one instruction for the lanes that reached it and pass its guard, of which there is at
/// least one. An action that cannot finish yet calls Warp::wait_for, and is run again later.
using Action = std::function<void(Warp &, Lanes)>;

struct Instruction {
  enum class Role : uint8_t {
    plain,
    rename, ///< A move between registers, which ptxas coalesces away.
    wgmma,  ///< Checks its own registers.
    branch,
    exit,
    trap,
  };

  Action action;
  Role role = Role::plain;
  std::optional<Operand> guard;
  std::vector<Slot> reads, writes; ///< Declared registers only.
  uint32_t target = 0;             ///< Of a branch.
  uint32_t rejoin = 0;             ///< Where lanes that part at a branch meet again.
  ptx::Origin origin;
};

/// A slot that is filled when a warp starts: a constant, an address or a special register.
struct Preset {
  Operand operand;
  std::function<uint64_t(const Warp &, int lane)> value;
};

struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct Kernel {
  std::string_view name;
  std::map<int, std::string_view> files;
  std::vector<Instruction> code; ///< Ends with an exit.
  std::vector<Preset> presets;
  uint32_t slots = 0;
  bool uses_wgmma = false;

  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t dynamic_shared_begin = 0;

  // What the entry's directives ask for; 0 where they do not.
  std::array<uint32_t, 3> required_threads{};
  uint32_t max_threads = 0;
  uint32_t required_cluster = 0;
  uint32_t max_registers = 0;
  uint32_t min_resident_blocks = 0;
};

} // namespace kiln::emulator
