#include "runtime/export/file.h"

#include "runtime/export/json.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/location.h"
#include "support/message.h"
#include "support/words.h"

namespace kiln::runtime {
namespace {

constexpr std::string_view export_tag = "kiln export ";
constexpr int export_version = 2;

} // namespace

ExportedKernel ExportedKernel::of(const Kernel &kernel) {
  Kernel::State &state = Kernel::State::of(kernel);
  const Program &program = state.program();
  return {state.traced.name, state.traced.parameters, {program.ptx(), program.manifest()}};
}

Kernel ExportedKernel::restore(const std::string &path, Target target) const {
  if (!is_consistent(*this))
    refuse_damaged(path, "a kernel's numbers");
  trace::Kernel signature{.name = name, .parameters = parameters};
  for (trace::Parameter &parameter : signature.parameters)
    parameter.location = location_at(path, 1);
  return Kernel::State::wrap(std::make_shared<Kernel::State>(std::move(signature), Schedule(),
                                                             target, adopt(compiled, target)));
}

void write_export(const std::string &path, const Exported &exported) {
  const std::string body = serialize(exported);
  write_file(path, concat(export_tag, export_version, ' ', digest({body}), '\n', body));
}

ExportBody read_export(const std::string &path) {
  const std::string whole = read_file(path);
  std::string_view text = whole;
  const std::string_view header = take_line(text);
  if (!header.starts_with(export_tag))
    fail_argument("'", path, "' is not an exported file, or is damaged: it does not begin with `",
                  export_tag, "VERSION`; `kiln export` writes one");
  const std::vector<std::string_view> words = split(header.substr(export_tag.size()), " ");
  const int version = words.empty() ? 0 : parse_number<int>(words[0]).value_or(0);
  if (version > export_version)
    fail_argument("'", path, "' has version ", version, ", and this Kiln reads up to version ",
                  export_version, "; update Kiln, or export it with this one");
  if (version < 1 || words.size() != 2 || words[1] != digest({text}))
    fail_argument("'", path, "' is damaged: its checksum does not match; copy it again as binary, ",
                  "or export it again");
  return {version, std::string(text)};
}

void refuse_damaged(std::string_view path, std::string_view where) {
  fail_argument("'", path, "' is damaged (at ", where, "); export it again");
}

} // namespace kiln::runtime
