// The side of a C++ file's routine that runs in the program built from that file.

#include "dsl/fail.h"
#include "dsl/schedule.h"
#include "runtime/export/spellings.h"
#include "runtime/routines/request.h"
#include "runtime/routines/state.h"
#include "support/files.h"
#include "support/words.h"

#include <kiln/cache.h>

#include <ranges>

namespace kiln {

struct ConstantsAccess {
  template <class T, class Parse>
  static T read(const Constants &constants, std::string_view name, std::optional<T> fallback,
                const Parse &parse, const char *kind, Where where) {
    constants.asked_.emplace(name);
    const auto given = constants.values_.find(name);
    const bool is_given = given != constants.values_.end();
    if (const std::optional<T> value = is_given ? parse(given->second) : fallback)
      return *value;
    fail_argument(trace::to_string(where), ": the constant '", name, "' must be ", kind, ", but ",
                  is_given ? concat("it is '", given->second, "'") : "none was given");
  }

  static void expect_all_read(const Constants &constants) {
    for (const auto &[name, value] : constants.values_)
      if (!constants.asked_.contains(name))
        fail_argument("the routine reads no constant '", name, "'; it reads ",
                      runtime::listed(constants.asked_));
  }
};

Constants::Constants(const std::vector<std::string> &settings) {
  for (const std::string &setting : settings) {
    const std::vector<std::string_view> words = split(setting, "= ");
    if (words.size() != 2 || std::ranges::count(setting, '=') != 1)
      fail_argument("cannot read '", setting, "' as a constant; write NAME=VALUE");
    values_[std::string(words[0])] = words[1];
  }
}

int Constants::integer(std::string_view name, std::optional<int> fallback, Where where) const {
  return ConstantsAccess::read(*this, name, fallback, parse_number<int>, "a 32-bit integer", where);
}

double Constants::real(std::string_view name, std::optional<double> fallback, Where where) const {
  return ConstantsAccess::read(*this, name, fallback, parse_number<double>, "a number", where);
}

DType Constants::dtype(std::string_view name, std::optional<DType> fallback, Where where) const {
  const auto parse = [](std::string_view word) { return runtime::parse_spelling<DType>(word); };
  return ConstantsAccess::read(*this, name, fallback, parse, "a dtype, such as bf16", where);
}

namespace runtime {
namespace {

std::map<std::string, std::function<Routine(const Constants &)>> &published_routines() {
  static std::map<std::string, std::function<Routine(const Constants &)>> by_name;
  return by_name;
}

Routine trace_published(const Request &request) {
  const auto &published = published_routines();
  const std::string &name = request.options.name;
  if (published.empty())
    throw Error(ErrorKind::trace,
                concat("'", request.source, "' offers no routine; after a function that returns a ",
                       "Kernel or a Routine, add KILN_ROUTINE(function);"));
  const auto found =
      name.empty() && published.size() == 1 ? published.begin() : published.find(name);
  if (found == published.end())
    fail_argument("'", request.source, "' has ",
                  name.empty() ? "several routines" : concat("no routine '", name, "'"),
                  "; name one of ", listed(std::views::keys(published)));
  const Constants constants(request.options.constants);
  Routine routine = found->second(constants);
  ConstantsAccess::expect_all_read(constants);
  return routine;
}

/// The changes to schedules, by the kernel's name. The empty name stands for all.
std::map<std::string, Schedule> parse_changes(std::string_view text, const Routine &routine) {
  std::set<std::string> kernels;
  for (const Routine::State *direction : directions_of(routine))
    kernels.insert(direction->interface.kernels.begin(), direction->interface.kernels.end());
  std::map<std::string, Schedule> changes;
  for (std::string_view part : split(text, ";")) {
    std::string kernel;
    if (const size_t colon = part.find(':'); colon != std::string_view::npos) {
      kernel = part.substr(0, colon);
      std::erase(kernel, ' ');
      part.remove_prefix(colon + 1);
      if (!kernels.contains(kernel))
        fail_argument("the schedule names '", kernel, "', but the kernels are ", listed(kernels));
    }
    const Schedule change = Schedule::parse(part);
    const std::string settings = change.to_string();
    for (const std::string_view setting : split(settings, ","))
      if (trace::compiler_options(Schedule::parse(setting)).empty())
        throw Error(ErrorKind::schedule,
                    concat("only a kernel's own source reads the option ", setting,
                           "; make it one of the routine's constants"));
    changes[kernel] = change.with_defaults(changes[kernel]);
  }
  return changes;
}

void write_answer(const Request &request) {
  forbid_compiling(request.forbids_compiling);
  const Routine routine = trace_published(request);
  std::map<std::string, Schedule> changes = parse_changes(request.options.schedule, routine);
  const std::vector<const Routine::State *> directions = directions_of(routine);
  if (request.kind == Request::Kind::interfaces) {
    Exported file;
    for (const Routine::State *direction : directions)
      file.routines.push_back(direction->interface);
    return write_export(request.answer, file);
  }

  const Routine::State &direction = *directions.at(request.direction);
  Recipe recipe = direction.recipe_for(request.target);
  for (Recipe::Step &step : recipe.steps)
    if (step.kernel) {
      const Schedule &own = changes[Kernel::State::of(*step.kernel).traced.name];
      const Schedule change = own.with_defaults(changes[""]);
      if (!change.to_string().empty())
        step.kernel =
            retargeted(*step.kernel, request.target, change.with_defaults(step.kernel->schedule()));
    }
  if (request.kind == Request::Kind::recipe)
    return write_export(request.answer,
                        {.targets = {{request.target, {compiled_for_export(recipe)}}},
                         .routines = {direction.interface}});

  std::string text;
  for (const Stage &stage : stages_and_report(recipe.kernels().at(request.kernel)))
    text += concat(stage.name, ' ', stage.extension, ' ', stage.text.size(), '\n', stage.text);
  write_file(request.answer, text);
}

} // namespace
} // namespace runtime

void detail::publish(const char *name, std::function<Routine(const Constants &)> make) {
  runtime::published_routines()[name] = std::move(make);
}

int detail::answer_host(int count, char **arguments) {
  const auto request = runtime::Request::from_words({arguments + 1, arguments + count});
  const auto fail = [](ErrorKind kind, const std::string &message) {
    std::fputs(message.c_str(), stderr);
    return runtime::first_error_code + static_cast<int>(kind);
  };
  try {
    runtime::write_answer(request);
    return 0;
  } catch (const Error &error) {
    return fail(error.kind(), error.what());
  } catch (const std::exception &error) {
    return fail(ErrorKind::trace, concat("'", request.source, "' threw: ", error.what()));
  }
}

} // namespace kiln
