// libFuzzer's way into the parsers; KILN_FUZZ_PARSER names one. Each may refuse its input with a
// kiln::Error, and must do nothing worse. `tools/dev fuzz` builds and runs this.

#include "attention/tuning/file.h"
#include "emulator/loader/program.h"
#include "runtime/export/json.h"
#include "support/digest.h"
#include "support/files.h"

#include <kiln/attention.h>
#include <kiln/device.h>
#include <kiln/error.h>
#include <kiln/saved_variant.h>

#include <filesystem>
#include <map>
#include <unistd.h>

namespace kiln {
namespace {

void parse_ptx(std::string_view text) { const emulator::Program program(text); }

void parse_cache_entry(std::string_view bytes) { runtime::deserialize(bytes); }

void parse_saved_variant(std::string_view text) { to_text(parse_variant(text)); }

void parse_tuning(std::string_view text) {
  for (const auto &[key, schedule] : tuning::parse(text, "fuzzed").schedules)
    Schedule::parse(schedule);
}

/// The checksum is made to match, so that the rest is read. The launch uses the manifest.
void parse_export(std::string_view text) {
  static const std::string path =
      std::filesystem::temp_directory_path() / ("kiln-fuzz-" + std::to_string(getpid()));
  const std::string_view body = text.substr(std::min(text.find('\n'), text.size() - 1) + 1);
  const std::string header =
      text.starts_with("kiln export 1 ") ? "kiln export 1 " : "kiln export 2 ";
  write_file(path, header + digest({body}) + '\n' + std::string(body));
  const Attention attention = Attention::load(path);
  std::filesystem::remove(path);
  const Buffer in(Device::emulator(), DType::bf16, {1, 1, 1, 16}),
      out(Device::emulator(), DType::bf16, {1, 1, 1, 16});
  attention.forward({.q = in, .k = in, .v = in, .out = out});
}

auto choose_parser() {
  const std::map<std::string_view, void (*)(std::string_view)> parsers{
      {"ptx", parse_ptx},
      {"cache", parse_cache_entry},
      {"variant", parse_saved_variant},
      {"tuning", parse_tuning},
      {"export", parse_export}};
  const char *name = std::getenv("KILN_FUZZ_PARSER");
  return parsers.at(name ? name : "");
}

} // namespace
} // namespace kiln

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const auto parse = kiln::choose_parser();
  try {
    parse({reinterpret_cast<const char *>(data), size});
  } catch (const kiln::Error &) { // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
