// The commands, for a routine from the user's own C++ file or from an exported one.

#include "commands.h"
#include "values.h"

#include "support/message.h"
#include "support/words.h"

#include <kiln/faults.h>

#include <algorithm>
#include <iostream>

namespace kiln::cli {
namespace {

using Role = RoutineParameter::Role;

Routine load_direction(const Problem &problem, const SourceOptions &options) {
  const Routine routine = Routine::load(problem.file, options);
  if (problem.backward && !routine.backward())
    fail_argument("the routine '", routine.name(), "' has no backward");
  return problem.backward ? *routine.backward() : routine;
}

/// In the form that `--bind` takes. Integers may be indices, so they are zeros.
std::string spell_tensor(const RoutineParameter &parameter, const Dims &shape) {
  std::string text;
  for (const int64_t extent : shape)
    text += concat(text.empty() ? "" : "x", extent);
  return text + (is_float(parameter.dtype) ? ":random" : ":0");
}

std::string guess_value(const RoutineParameter &parameter, int64_t length) {
  Dims shape = parameter.extents;
  for (int dim = 0; dim < shape.size(); ++dim)
    if (shape[dim] == dynamic)
      shape[dim] = dim < shape.size() - 2 ? 2 : length;
  return shape.size() == 0 ? "1" : spell_tensor(parameter, shape);
}

/// Binds what the user has given, and invents the rest to suit it.
Values make_routine_values(const Routine &routine, const Problem &problem) {
  std::vector<VariantParameter> bindable;
  for (const RoutineParameter &parameter : routine.parameters())
    if (parameter.role != Role::output)
      bindable.push_back({parameter.name, parameter.dtype, parameter.extents.size()});
  const auto find = [&](const VariantParameter &wanted) -> const RoutineParameter & {
    return *std::ranges::find(routine.parameters(), wanted.name, &RoutineParameter::name);
  };

  Values guesses(problem.seed), values(problem.seed);
  const auto guess = [&](const auto &wanted) { return guess_value(find(wanted), problem.q_len); };
  bind_parameters(bindable, guess, problem, guesses);
  const Placed guessed = guesses.shapes_only();
  const auto suit = [&](const VariantParameter &wanted) {
    return find(wanted).shape.empty()
               ? guess(wanted)
               : spell_tensor(find(wanted), routine.shape_of(wanted.name, guessed.bindings));
  };
  bind_parameters(bindable, suit, problem, values);

  for (const RoutineParameter &output : routine.parameters())
    if (output.role == Role::output)
      values.tensor(
          output.name, output.dtype, routine.shape_of(output.name, guessed.bindings),
          is_float(output.dtype) ? Fill(poison) : [](int64_t) { return 0.0F; });
  return values;
}

/// The elements of each tensor that a routine writes, by name.
using Results = std::map<std::string, std::vector<float>>;

Results run_once(const Routine &routine, const Placed &placed) {
  routine.launch(placed.bindings);
  kiln::check();
  Results results;
  for (const RoutineParameter &parameter : routine.parameters())
    for (const Buffer &buffer : placed.buffers)
      if (parameter.role != Role::input &&
          buffer.tensor().data() == placed.tensor(parameter.name).data())
        results[parameter.name] = buffer.floats();
  return results;
}

/// Another schedule may add in another order, and so round differently.
void expect_same_results(const Results &first, const Results &other) {
  constexpr float tolerance = 1.0F / 64;
  for (const auto &[name, expected] : first) {
    float largest = 0;
    for (const float value : expected)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    const auto is_close = [&](float a, float b) {
      return a == b || std::abs(a - b) <= tolerance * largest || (std::isnan(a) && std::isnan(b));
    };
    if (!other.contains(name) || !std::ranges::equal(expected, other.at(name), is_close))
      fail_argument("'", name, "' differs from that of the first trial");
  }
}

/// One thing that tuning varies: a constant, or an option of one kernel's schedule.
struct Knob {
  std::string prefix; ///< "NAME=" or "KERNEL:OPTION=".
  std::vector<std::string_view> values;
  std::string_view chosen; ///< Empty leaves an option as the source has it.
};

std::vector<Knob> list_constant_knobs(const SourceOptions &source) {
  std::vector<Knob> knobs;
  for (const std::string_view constant : source.constants) {
    const size_t start = constant.find('=') + 1;
    const std::vector<std::string_view> values = split(constant.substr(start), ", ");
    knobs.push_back(
        {std::string(constant.substr(0, start)), values, values.empty() ? "" : values[0]});
  }
  return knobs;
}

/// Those that matter most come first.
void add_schedule_knobs(std::vector<Knob> &knobs, const Routine &routine, std::string_view target) {
  const bool has_producer = target == "sm90" || target == "sm100";
  const auto add = [&](bool applies, std::string_view option, std::string_view values) {
    if (applies)
      for (const std::string &kernel : routine.kernel_names())
        knobs.push_back({concat(kernel, ':', option, '='), split(values)});
  };
  add(true, "consumers", "1 2 3 4");
  add(true, "stages", has_producer ? "1 2 3 4" : "1 2");
  add(has_producer, "lag", "0 1 2");
  add(target == "sm90", "ping_pong", "0 1");
  add(target == "sm90", "occupancy", "1 2 3");
  add(true, "early_mmas", "0 1 2");
  add(true, "register_operand", "0 1");
  add(has_producer, "staged_store", "0 2 4");
  add(has_producer, "outer_stages", "1 2 4");
  add(true, "dynamic_order", "0 1");
}

SourceOptions set_knobs(SourceOptions source, const std::vector<Knob> &knobs) {
  for (size_t i = 0; i < knobs.size(); ++i) {
    const std::string setting = concat(knobs[i].prefix, knobs[i].chosen);
    if (i < source.constants.size())
      source.constants[i] = setting;
    else if (!knobs[i].chosen.empty())
      source.schedule += (source.schedule.empty() ? "" : ";") + setting;
  }
  return source;
}

std::string spell_settings(const SourceOptions &source) {
  std::string text;
  for (const std::string &constant : source.constants)
    text += " --constant " + constant;
  if (!source.schedule.empty())
    text += " --schedule '" + source.schedule + "'";
  return text.empty() ? "as the source has it" : text.substr(1);
}

} // namespace

int compile_routine(const Problem &problem, const CompileOptions &options) {
  const Routine routine = load_direction(problem, problem.source);
  if (options.report)
    write(options.output, routine.report());
  else
    write_stage(routine.stages(options.kernel.value_or(0)), options);
  return 0;
}

int export_routine(const Problem &problem, const ExportOptions &options) {
  Routine::load(problem.file, problem.source).export_to(options.output, options.targets);
  return 0;
}

int run_routine(const Problem &problem, const RunOptions &options) {
  const Routine routine = load_direction(problem, problem.source);
  const Values values = make_routine_values(routine, problem);
  const Device device = find_device(options.device);
  line("routine") << routine.name() << '\n';
  print_invented(values);
  line("device") << device.name() << '\n';

  const Placed placed = values.on_host().to(device);
  reset_emulator_counters();
  bool passed = true;
  for (const auto &[name, elements] : run_once(routine, placed)) {
    const auto nans = std::ranges::count_if(elements, [](float x) { return std::isnan(x); });
    std::ostream &out = line("output") << name << ' ' << placed.tensor(name).shape().to_string();
    if (nans > 0)
      out << " has " << nans << " elements that are NaN, or were never written";
    else if (!elements.empty())
      out << " from " << std::ranges::min(elements) << " to " << std::ranges::max(elements);
    out << '\n';
    passed &= nans == 0;
  }
  if (device.is_emulator())
    print_counters(0);
  else
    line("speed") << seconds_per_launch(device, [&] { routine.launch(placed.bindings); }) * 1e3
                  << " ms\n";
  line("result") << (passed ? "ran, with no fault and no NaN\n" : "FAILED\n");
  return passed ? 0 : 1;
}

int tune_routine(const Problem &problem, const TuningOptions &options) {
  constexpr double least_gain = 0.01; // Timing noise must not move the search.
  const Device device = find_device(options.device);
  line("device") << device.name() << ", target " << device.target() << '\n';
  std::vector<Knob> knobs = list_constant_knobs(problem.source);
  const Routine first = load_direction(problem, set_knobs(problem.source, knobs));
  add_schedule_knobs(knobs, first, device.target());
  const Values values = make_routine_values(first, problem);
  print_invented(values);
  const Placed inputs = values.on_host();

  std::optional<Results> expected;
  std::set<std::string> tried;
  // A trial that is repeated, or beyond the limit, or that fails, takes forever.
  const auto measure = [&]() -> double {
    const SourceOptions source = set_knobs(problem.source, knobs);
    if (std::ssize(tried) >= options.trials || !tried.insert(spell_settings(source)).second)
      return INFINITY;
    line(concat("trial ", tried.size())) << spell_settings(source) << '\n';
    try {
      const Routine routine = load_direction(problem, source);
      const Placed placed = inputs.to(device);
      const Results results = run_once(routine, placed);
      if (!expected)
        expected = results;
      expect_same_results(*expected, results);
      const double seconds = seconds_per_launch(device, [&] { routine.launch(placed.bindings); });
      line("") << seconds * 1e3 << " ms\n";
      return seconds;
    } catch (const Error &error) {
      if (!expected || error.kind() == ErrorKind::device)
        throw;
      line("") << error.what() << '\n';
      return INFINITY;
    }
  };

  const double first_seconds = measure();
  double best_seconds = first_seconds;
  for (bool has_gained = true; std::exchange(has_gained, false);)
    for (Knob &knob : knobs)
      for (const std::string_view value : knob.values) {
        const std::string_view before = std::exchange(knob.chosen, value);
        if (const double seconds = measure(); seconds < best_seconds * (1 - least_gain)) {
          best_seconds = seconds;
          has_gained = true;
        } else {
          knob.chosen = before;
        }
      }
  line("best") << spell_settings(set_knobs(problem.source, knobs)) << '\n';
  line("result") << first_seconds / best_seconds << "x the first"
                 << (device.is_emulator() ? ", but the emulator's times mean nothing\n" : "\n");
  return 0;
}

} // namespace kiln::cli
