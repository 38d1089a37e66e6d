#include "attention/tuning/file.h"

#include "support/digest.h"
#include "support/files.h"
#include "support/message.h"
#include "support/words.h"

#include <kiln/saved_variant.h>

#include <filesystem>
#include <fstream>

namespace kiln::tuning {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view tag = "kiln tuning ";
constexpr int version = 1;

/// The tuning file's path. It is empty if there is nowhere for the file.
std::string find_path() {
  if (const fs::path chosen = environment("KILN_TUNING_FILE"); !chosen.empty())
    return chosen;
  if (const fs::path settings = environment("XDG_CONFIG_HOME"); settings.is_absolute())
    return settings / "kiln" / "tuning";
  const fs::path home = environment("HOME");
  return home.empty() ? "" : home / ".config" / "kiln" / "tuning";
}

std::string text_of(const std::string &path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable) ? read_file(path) : "";
}

/// Keeps the file's text as it is, comments included.
void append(const std::string &path, const std::string &line) {
  const std::string text = text_of(path);
  const std::string addition =
      concat(text.empty() || text.ends_with('\n') ? "" : "\n",
             parse(text, path).has_version ? "" : concat(tag, version, '\n'), line);
  std::error_code shown_below;
  fs::create_directories(fs::path(path).parent_path(), shown_below);
  // One write, so that the lines of several processes do not mix.
  if (!(std::ofstream(path, std::ios::app) << addition << std::flush))
    fail_argument("cannot write the tuning file '", path, "'; set KILN_TUNING_FILE to another");
}

/// The line's words, without a byte order mark or a comment. Spaces around a comma or an equals
/// sign do not separate words.
std::vector<std::string> words_of(std::string_view line) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (line.starts_with(byte_order_mark))
    line.remove_prefix(byte_order_mark.size());
  const auto joins = [](char letter) { return letter == ',' || letter == '='; };
  std::vector<std::string> words;
  for (const std::string_view word : split(line.substr(0, line.find('#'))))
    if (!words.empty() && (joins(words.back().back()) || joins(word.front())))
      words.back() += word;
    else
      words.emplace_back(word);
  return words;
}

bool is_entry(const std::vector<std::string> &words) {
  return words.size() == 4 && words[0].starts_with("sm") && words[1].size() == digest_length &&
         words[1].find_first_not_of("0123456789abcdef") == std::string::npos &&
         (words[2].starts_with("forward,") || words[2].starts_with("backward,"));
}

std::map<std::string, std::string> read_or_warn(const std::string &path) {
  static WarnOnce warn;
  try {
    Contents contents = parse(text_of(path), path);
    if (const std::vector<int> &bad = contents.bad_lines; !bad.empty())
      warn(path, ':', bad.front(), ": ignoring this line",
           bad.size() > 1 ? concat(" and ", bad.size() - 1, " more") : "",
           "; each needs a target, a hash, a class and a schedule, or a '#' before a comment");
    return std::move(contents.schedules);
  } catch (const Error &error) {
    warn("using the default schedules: ", error.what());
    return {};
  }
}

std::string spell(const Key &key) {
  return concat(facts_of(key.target).name, ' ', digest({to_text(key.variant)}), ' ',
                key.shape_class);
}

std::string name_shape(const char *direction, const auto &shape) {
  return concat(direction, ',', name_of(shape.dtype), ",dim=", shape.dim, ",v_dim=", shape.v_dim,
                ",group=", shape.group, shape.terms == 1 ? ",tf32" : "",
                shape.drops ? ",dropout" : "", shape.packing.packs_queries ? ",packed" : "",
                shape.packing.page_divisor != 0 ? concat(",pages=", shape.packing.page_divisor)
                                                : "",
                shape.has_indices ? ",indices" : "");
}

} // namespace

std::string name_class(const kernels::ShapeClass &shape) {
  using enum kernels::Float8Inputs;
  return concat(name_shape("forward", shape), shape.has_few_queries ? ",few" : "",
                shape.float8 == cache ? ",e4m3_cache"
                : shape.float8 == all ? ",e4m3"
                                      : "",
                shape.has_values_in_keys ? ",values_in_keys" : "");
}

std::string name_class(const kernels::BackwardShape &shape, bool has_tables, bool deterministic) {
  return concat(name_shape("backward", shape), deterministic ? ",deterministic" : "",
                has_tables ? ",tables" : "");
}

Contents parse(std::string_view text, const std::string &path) {
  Contents contents;
  for (int number = 1; !text.empty(); ++number) {
    const std::vector<std::string> words = words_of(take_line(text));
    // Two processes may both have begun the file, so this may come twice.
    if (words.size() == 3 && concat(words[0], ' ', words[1], ' ') == tag) {
      if (parse_number<int>(words[2]) != version)
        fail_argument("'", path, "' has version ", words[2], ", and this Kiln reads version ",
                      version, "; update Kiln, or set KILN_TUNING_FILE to another file");
      contents.has_version = true;
    } else if (is_entry(words)) {
      contents.schedules[concat(words[0], ' ', words[1], ' ', words[2])] = words[3];
    } else if (!words.empty()) {
      contents.bad_lines.push_back(number);
    }
  }
  if (!contents.has_version && contents.schedules.empty() && !contents.bad_lines.empty())
    fail_argument(path, ':', contents.bad_lines.front(),
                  ": this is not a line of a tuning file, which is UTF-8 text; delete it, or set "
                  "KILN_TUNING_FILE to another file");
  return contents;
}

bool try_stored(const Key &key, const std::function<void(const Schedule &)> &use) {
  const std::string path = find_path();
  const std::map<std::string, std::string> schedules = read_or_warn(path);
  const auto found = schedules.empty() ? schedules.end() : schedules.find(spell(key));
  if (found == schedules.end())
    return false;
  try {
    use(Schedule::parse(found->second));
    return true;
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::schedule)
      throw;
    static WarnOnce warn;
    warn("using the default schedule for ", key.shape_class, " in place of the one in '", path,
         "'; tune it again: ", error.what());
    return false;
  }
}

void expect_writable() { append(find_path(), ""); }

void store(const Key &key, const Schedule &schedule) {
  append(find_path(), concat(spell(key), ' ', schedule.to_string(), '\n'));
}

} // namespace kiln::tuning
