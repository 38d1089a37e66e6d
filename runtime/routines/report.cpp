#include "runtime/routines/state.h"
#include "support/message.h"
#include "support/words.h"

namespace kiln::runtime {
namespace {

/// What each thread starts with, and what warps then trade that for.
std::string describe_registers(const compiler::Entry &entry, std::string_view ptx) {
  constexpr int register_file = 65536, most_for_a_thread = 255;
  const int at_launch = std::min(register_file / entry.threads / 8 * 8, most_for_a_thread);
  std::set<int> traded;
  while (!ptx.empty())
    if (const std::vector<std::string_view> words = split(take_line(ptx), " \t;");
        words.size() == 2 && words[0].starts_with("setmaxnreg"))
      traded.insert(*parse_number<int>(words[1]));
  if (traded.empty())
    return concat("up to ", at_launch, " for each thread");
  return concat("up to ", *traded.rbegin(), " for each consumer thread, and ", *traded.begin(),
                " for each of the others");
}

} // namespace

std::vector<Stage> stages_and_report(const Kernel &kernel) {
  std::vector<Stage> stages = kernel.stages();
  Kernel::State &state = Kernel::State::of(kernel);
  const Program &program = state.program();
  const compiler::Entry &entry = program.manifest().main;
  const compiler::TargetFacts &target = facts_of(program.target());
  const std::string schedule = kernel.schedule().to_string();
  std::string text =
      concat(state.traced.name, " for ", target.name, "\n  schedule   ",
             schedule.empty() ? "the default" : schedule, "\n  threads    ", entry.threads,
             "\n  registers  ", describe_registers(entry, program.ptx()), "\n  shared     ",
             entry.shared_bytes, " of ", target.shared_bytes, " bytes\n");
  for (const Stage &stage : stages)
    if (stage.name == "remarks")
      for (const std::string_view remark : split(stage.text, "\n"))
        text += concat("  ", remark, '\n');
  stages.push_back({"report", "txt", text});
  return stages;
}

} // namespace kiln::runtime
