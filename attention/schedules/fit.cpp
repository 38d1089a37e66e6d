// Only the compiler knows what a kernel needs, so each candidate is compiled. It refuses one before
// it generates any code, and so in a small part of a compile's time.

#include "attention/schedules/choose.h"

#include "runtime/cache/disk_cache.h"
#include "runtime/kernel_state.h"
#include "support/digest.h"
#include "support/message.h"

#include <numeric>
#include <ranges>

namespace kiln::attention {
namespace {

using compiler::Target;

struct Step {
  std::string_view option;
  int value;
  std::optional<Target> only_target = {};
};

/// The steps that cost the least speed go first. Each `tile_n` is a power of two, so it still
/// divides a block. On sm100, 192 rows would halve the rate of the MMAs.
/// docs/reference/schedules.md has this list too.
// clang-format off
constexpr Step steps[] = {
    {"occupancy", 1}, {"correction", 0}, {"register_operand", 0}, {"early_mmas", 0}, {"split_columns", 1},
    {"split_columns", 0}, {"stages", 2}, {"consumers", 2}, {"tile_m", 192, Target::sm90},
    {"tile_m", 128}, {"tile_n", 128}, {"tile_n", 64}, {"lag", 0}, {"stages", 1}, {"tile_n", 32},
    {"split", 1}, {"split", 2}, {"tile_m", 64}, {"tile_n", 16}};
// clang-format on

/// More consumers, or more kernels, leave each less to hold. For other options, lower is smaller.
bool shrinks(const Step &step, int present) {
  const bool divides = step.option == "consumers" || step.option == "split";
  return divides ? step.value > present : step.value < present;
}

/// `named` over `defaults`. Where the consumers would not divide the rows, whichever of the two is
/// not named follows the other. `table` is the defaults before any step.
Schedule complete(Target target, const Schedule &named, const Schedule &defaults,
                  const Schedule &table) {
  Schedule schedule = named.with_defaults(defaults);
  const int rows = *schedule.get("tile_m"), consumers = *schedule.get("consumers");
  const bool is_pair = target == Target::sm100 && schedule.get("pair") == 1;
  const int split_columns = is_ampere(target) ? schedule.get("split_columns").value_or(0) : 0;
  const int consumer_rows = is_pair ? 128 : 64 >> split_columns;
  // Some of sm90's defaults have consumers that divide the columns.
  const bool is_as_chosen =
      target == Target::sm90 && rows == table.get("tile_m") && consumers == table.get("consumers");
  if (is_as_chosen || rows % (consumers * consumer_rows) == 0)
    return schedule;
  if (!named.get("tile_m") && (named.get("consumers") || is_pair)) {
    const int least = std::lcm(consumers * consumer_rows, 64);
    return schedule.set("tile_m", std::max(rows / least, 1) * least);
  }
  for (const int count : {4, 3, 2, 1})
    if (!named.get("consumers") && rows % (count * consumer_rows) == 0)
      return schedule.set("consumers", count);
  return schedule;
}

/// Why the kernel does not fit, or nothing if it does.
std::optional<std::string> find_refusal(const TraceWith &trace, const Schedule &schedule) {
  try {
    Kernel::State::of(trace(schedule)).program();
    return std::nullopt;
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::schedule)
      throw;
    return error.what();
  }
}

/// Takes the steps until the kernel fits, and then takes back each earlier one that it can.
Schedule shrink(Target target, const Schedule &named, const Schedule &table, const TraceWith &trace,
                const std::string &first_refusal) {
  Schedule defaults = table;
  std::vector<std::pair<Step, int>> taken; // Each step, with the value that it replaced.
  std::optional<std::string> refusal = first_refusal;
  for (const Step &step : steps) {
    const std::optional<int> present = defaults.get(step.option);
    if (!refusal || named.get(step.option) || !present || !shrinks(step, *present) ||
        step.only_target.value_or(target) != target)
      continue;
    taken.emplace_back(step, *present);
    refusal =
        find_refusal(trace, complete(target, named, defaults.set(step.option, step.value), table));
  }
  if (refusal == first_refusal)
    throw Error(ErrorKind::schedule, first_refusal);
  if (refusal)
    throw Error(ErrorKind::schedule, concat(first_refusal, "\nWith all but ", named.to_string(),
                                            " as small as can be: ", *refusal));

  taken.pop_back();
  for (const auto &[step, replaced] : std::views::reverse(taken)) {
    const Schedule restored = Schedule(defaults).set(step.option, replaced);
    if (defaults.get(step.option) == step.value &&
        !find_refusal(trace, complete(target, named, restored, table)))
      defaults = restored;
  }
  return complete(target, named, defaults, table);
}

} // namespace

Schedule fit_schedule(Target target, const Schedule &named, const Schedule &defaults,
                      const TraceWith &trace) {
  Schedule schedule = complete(target, named, defaults, defaults);
  // The kernel cache holds no refusals, so the outcome is stored too, for a process that may not
  // compile.
  const std::string entry =
      digest({Kernel::State::of(trace(schedule)).traced.text, named.to_string(),
              defaults.to_string(), facts_of(target).name, build_id()}) +
      ".schedule";
  if (const std::optional<std::string> shrunk = runtime::disk_cache::read(entry))
    return Schedule::parse(*shrunk);
  if (const std::optional<std::string> refusal = find_refusal(trace, schedule)) {
    schedule = shrink(target, named, defaults, trace, *refusal);
    runtime::disk_cache::write(entry, schedule.to_string());
  }
  return schedule;
}

} // namespace kiln::attention
