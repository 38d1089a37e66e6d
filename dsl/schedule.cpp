#include "dsl/schedule.h"

#include "support/message.h"
#include "support/words.h"

#include <algorithm>

namespace kiln {
namespace {

enum class ReadBy {
  kernel,   ///< It shapes the trace.
  compiler, ///< It is the field of `#kiln.schedule` with the same name.
};

struct Option {
  std::string_view name;
  ReadBy read_by;
  int least;
  int most;
  int step = 1;
};

// clang-format off
constexpr Option known_options[] = {
    {"tile_m",             ReadBy::kernel,   64, 512, 64},
    {"tile_n",             ReadBy::kernel,   16, 256, 16},
    {"tile_k",             ReadBy::kernel,   16, 256, 16},
    {"section_kib",        ReadBy::kernel,    0, 1 << 20},
    {"split",              ReadBy::kernel,    0, 2},
    {"order",              ReadBy::kernel,    0, 1000},
    {"consumers",          ReadBy::compiler,  1, 4},
    {"split_columns",      ReadBy::compiler,  0, 2},
    {"feeder",             ReadBy::compiler,  0, 1},
    {"stages",             ReadBy::compiler,  1, 8},
    {"outer_stages",       ReadBy::compiler,  1, 4},
    {"lag",                ReadBy::compiler,  0, 2},
    {"early_mmas",         ReadBy::compiler,  0, 3},
    {"early_reads",        ReadBy::compiler,  0, 2},
    {"late_exchange",      ReadBy::compiler,  0, 1},
    {"early_lookups",      ReadBy::compiler,  0, 1},
    {"early_masks",        ReadBy::compiler,  0, 2},
    {"ping_pong",          ReadBy::compiler,  0, 1},
    {"dynamic_order",      ReadBy::compiler,  0, 1},
    {"register_operand",   ReadBy::compiler,  0, 1},
    {"staged_store",       ReadBy::compiler,  0, 8},
    {"producer_registers", ReadBy::compiler,  0, 248, 8},
    {"lazy_rescale",       ReadBy::compiler,  0, 8},
    {"polynomial_exp",     ReadBy::compiler,  0, 8},
    {"exact_shift",        ReadBy::compiler,  0, 1},
    {"correction",         ReadBy::compiler,  0, 1},
    {"fold_divisions",     ReadBy::compiler,  0, 1},
    {"plan_bits",          ReadBy::compiler,  0, 1},
    {"descending",         ReadBy::compiler,  0, 1},
    {"pair",               ReadBy::compiler,  0, 1},
    {"occupancy",          ReadBy::compiler,  1, 4},
};
// clang-format on

template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  throw Error(ErrorKind::schedule, concat(parts...));
}

const Option &option_named(std::string_view name) {
  const Option *option = std::ranges::find(known_options, name, &Option::name);
  if (option != std::end(known_options))
    return *option;
  std::string names;
  for (const Option &known : known_options)
    names += concat(names.empty() ? "" : ", ", known.name);
  refuse("a schedule has no option '", name, "'; the options are ", names);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

} // namespace

Schedule::Schedule(std::initializer_list<std::pair<std::string_view, int>> options) {
  for (const auto &[name, value] : options)
    set(name, value);
}

Schedule Schedule::parse(std::string_view text) {
  Schedule schedule;
  while (!trimmed(text).empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(item.size() + 1, text.size()));

    const std::string_view name = item.substr(0, item.find('='));
    const std::string_view digits = trimmed(item.substr(std::min(name.size() + 1, item.size())));
    const std::optional<int> value = parse_number<int>(digits);
    if (!value)
      refuse("cannot read '", item, "' as a schedule option; write name=integer, as in stages=3");
    schedule.set(trimmed(name), *value);
  }
  return schedule;
}

Schedule &Schedule::set(std::string_view name, int value) {
  const Option &option = option_named(name);
  if (value < option.least || value > option.most || value % option.step != 0)
    refuse("the schedule option ", name, " must be ",
           option.step == 1 ? "" : concat("a multiple of ", option.step, ' '), "from ",
           option.least, " to ", option.most, ", not ", value);
  options_[std::string(name)] = value;
  return *this;
}

std::optional<int> Schedule::get(std::string_view name) const {
  const auto found = options_.find(option_named(name).name);
  return found == options_.end() ? std::nullopt : std::optional(found->second);
}

Schedule Schedule::with_defaults(const Schedule &defaults) const {
  Schedule merged = *this;
  merged.options_.insert(defaults.options_.begin(), defaults.options_.end());
  return merged;
}

std::string Schedule::to_string() const {
  std::string text;
  for (const auto &[name, value] : options_)
    text += (text.empty() ? "" : ",") + name + '=' + std::to_string(value);
  return text;
}

std::string trace::compiler_options(const Schedule &schedule) {
  std::string text;
  for (const Option &option : known_options)
    if (const std::optional<int> value = schedule.get(option.name);
        value && option.read_by == ReadBy::compiler)
      text += concat(", ", option.name, " = ", *value);
  return text;
}

} // namespace kiln
