// Control flow, and what only steers the hardware. Warp itself moves lanes, by their Role.

#include "emulator/instructions/instruction_set.h"
#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

Action branch(Decoder &d) {
  d.ignore({"uni"});
  d.set_role(Instruction::Role::branch);
  d.set_target(0);
  return nullptr;
}

Action leave(Decoder &d) {
  d.ignore({"uni"});
  d.set_role(Instruction::Role::exit);
  return nullptr;
}

Action trap(Decoder &d) {
  d.set_role(Instruction::Role::trap);
  return [](Warp &, Lanes active) { throw Fault("trap", "reached by lanes ", Hex{active}); };
}

Action sleep(Decoder &d) {
  d.source(0, d.type());
  return nullptr;
}

Action profiler_event(Decoder &d) {
  d.ignore({"mask"});
  d.immediate(0);
  return nullptr;
}

// Launches never overlap here.
Action grid_dependency(Decoder &d) {
  d.require(d.accept("wait") || d.accept("launch_dependents"));
  return nullptr;
}

Action set_register_count(Decoder &d) {
  d.expect({"sync", "aligned", "u32"});
  const bool grows = d.one_of<bool>({{"inc", true}, {"dec", false}});
  const auto count = static_cast<uint32_t>(d.immediate(0));
  d.require(count >= 24 && count <= 256 && count % 8 == 0);
  return [=](Warp &warp, Lanes active) {
    if (!warp.gather(active))
      return;
    uint32_t &spare = warp.block.spare_registers;
    if (!grows && count > warp.register_allowance)
      throw Fault("register count", "setmaxnreg.dec cannot go from ", warp.register_allowance,
                  " up to ", count);
    if (count > warp.register_allowance + spare) {
      warp.wait_for([&warp, count] {
        return concat(count - warp.register_allowance, " more registers a thread; the block has ",
                      warp.block.spare_registers, " to spare");
      });
      return;
    }
    spare = spare + warp.register_allowance - count;
    warp.register_allowance = count;
    warp.cluster.note_progress();
  };
}

} // namespace

InstructionSet control_instructions() {
  return {{"bra", branch},
          {"ret", leave},
          {"exit", leave},
          {"trap", trap},
          {"nanosleep", sleep},
          {"pmevent", profiler_event},
          {"griddepcontrol", grid_dependency},
          {"setmaxnreg", set_register_count}};
}

} // namespace kiln::emulator
