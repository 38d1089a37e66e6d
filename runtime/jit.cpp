#include "runtime/jit.h"

#include "dsl/trace.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/export/json.h"
#include "runtime/jobs.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/message.h"
#include "support/recent_map.h"
#include "support/stack.h"

#include <kiln/cache.h>
#include <kiln/error.h>
#include <kiln/stats.h>

#include <filesystem>
#include <fstream>
#include <iomanip>

namespace kiln::runtime {
namespace {

std::atomic<uint64_t> compiles = 0;
std::atomic<uint64_t> disk_hits = 0;
std::atomic<uint64_t> memory_hits = 0;
std::atomic<uint64_t> emulated_launches = 0;
std::atomic<bool> compiling_is_forbidden = false;

compiler::Compiled compile(const trace::Kernel &kernel, const compiler::Options &options) {
  if (const char *forbidder = what_forbids_compiling())
    throw Error(ErrorKind::compile,
                concat("the kernel '", kernel.name, "' needs compiling, which ", forbidder,
                       " forbids; load an exported file, or fill the disk cache first"));
  const NoFork no_fork;
  compiler::Compiled compiled;
  on_large_stack([&] { compiled = compiler::compile(kernel, options); });
  return compiled;
}

/// Writes each stage as it comes, so that a compile that fails leaves the stages before it.
auto stage_writer(const std::filesystem::path &folder) {
  return [folder, count = 0](std::string_view stage, std::string_view extension,
                             std::string_view text) mutable {
    std::error_code shown_by_the_write;
    std::filesystem::create_directories(folder, shown_by_the_write);
    auto path =
        folder / concat(std::setfill('0'), std::setw(2), count++, '-', stage, '.', extension);
    static WarnOnce warn_of_failure;
    if (!(std::ofstream(path) << text << std::flush))
      warn_of_failure("cannot write ", path, "; set KILN_DUMP to a writable folder");
  };
}

std::shared_ptr<Program> read_or_compile(const trace::Kernel &kernel, compiler::Options options,
                                         const std::string &key) {
  std::string entry_name = key + ".kernel";
  if (std::filesystem::path dump = environment("KILN_DUMP"); !dump.empty()) {
    options.on_stage = stage_writer(dump / concat(kernel.name, '-', key.substr(0, 8)));
  } else if (auto entry = disk_cache::read(entry_name)) {
    if (auto compiled = deserialize(*entry))
      return std::make_shared<Program>(std::move(*compiled), options.target, &disk_hits);
  }
  compiler::Compiled compiled = runtime::compile(kernel, options);
  disk_cache::write(entry_name, serialize(compiled));
  return std::make_shared<Program>(std::move(compiled), options.target, &compiles);
}

RecentMap<std::string, Program> &programs() {
  static auto &by_key = *new RecentMap<std::string, Program>(most_idle_programs);
  return by_key;
}

std::shared_ptr<Program> find_program(const trace::Kernel &kernel, const Schedule &schedule,
                                      Target target) {
  const NoFork no_fork; // The first use of each part below sets up its statics.
  compiler::Options options{.target = target, .schedule = schedule};
  std::string key = digest({kernel.text, schedule.to_string(), facts_of(target).name, build_id()});
  return programs().get(key, [&] { return read_or_compile(kernel, options, key); });
}

std::string read_or_assemble(const std::string &ptx, Device &device, const std::string &kind) {
  std::string entry_name = digest({ptx, kind, build_id()}) + ".image";
  if (auto image = disk_cache::read(entry_name))
    return std::move(*image);
  std::string image;
  on_large_stack([&] { image = device.assemble(ptx); });
  disk_cache::write(entry_name, image);
  return image;
}

} // namespace

const std::string &Program::image_for(Device &device) {
  const NoFork no_fork; // The first question loads the driver's compiler.
  expect_to_run(device.properties(), target_, "this kernel was made for", ptx());
  const std::string kind = device.image_kind();
  if (kind.empty())
    return ptx();
  return images_.get(
      kind, [&] { return std::make_unique<std::string>(read_or_assemble(ptx(), device, kind)); });
}

const Functions &Program::on(Device &device) {
  if (is_emulator(device.properties()))
    ++emulated_launches;
  if (const Functions *last = last_used_; last && last->device == &device)
    return *last;
  if (!last_used_) // No wait can be interrupted under the lock below.
    interruptibly([self = shared_from_this(), &device] { self->image_for(device); });
  const Functions &loaded = loaded_.get(&device, [&] {
    std::shared_ptr<Module> module = device.load(image_for(device));
    auto find = [&](const compiler::Entry &entry) {
      return module->function(entry.name, entry.shared_bytes);
    };
    auto functions = std::make_unique<Functions>();
    functions->device = &device;
    for (const compiler::Entry &planner : manifest().planners)
      functions->planners.push_back(find(planner));
    functions->main = find(manifest().main);
    return functions;
  });
  last_used_ = &loaded;
  return loaded;
}

bool Program::count_if_new() {
  if (!uncounted_source_.load(std::memory_order_relaxed) || is_in_job())
    return false;
  std::atomic<uint64_t> *source = uncounted_source_.exchange(nullptr);
  if (source)
    ++*source;
  return source != nullptr;
}

void Program::keep() {
  std::call_once(is_kept_, [&] { self_ = shared_from_this(); });
}

Program &LazyPrograms::get(const trace::Kernel &kernel, const Schedule &schedule, Target target) {
  Program *program = find(target);
  if (!program)
    program = &hold(interruptibly([=] { return find_program(kernel, schedule, target); }));
  if (!program->count_if_new() && !is_in_job())
    ++memory_hits;
  return *program;
}

Program &LazyPrograms::hold(std::shared_ptr<Program> program) {
  Slot &own = slot(program->target());
  if (Program *none = nullptr; own.program.compare_exchange_strong(none, program.get()))
    own.owner = std::move(program);
  return *own.program;
}

std::shared_ptr<Program> adopt(const compiler::Compiled &compiled, Target target) {
  return programs().get(digest({serialize(compiled), facts_of(target).name}),
                        [&] { return std::make_shared<Program>(compiled, target); });
}

const char *what_forbids_compiling() {
  const std::string_view variable = environment("KILN_NO_COMPILE");
  if (!variable.empty() && variable != "0")
    return "KILN_NO_COMPILE";
  return compiling_is_forbidden ? "forbid_compiling" : nullptr;
}

std::vector<Stage> compile_stages(const trace::Kernel &kernel, const Schedule &schedule,
                                  Target target) {
  std::vector<Stage> stages;
  compiler::Options options{.target = target, .schedule = schedule};
  options.on_stage = [&](std::string_view name, std::string_view extension, std::string_view text) {
    stages.push_back({std::string(name), std::string(extension), std::string(text)});
  };
  runtime::compile(kernel, options);
  ++compiles;
  return stages;
}

} // namespace kiln::runtime

void kiln::forbid_compiling(bool forbidden) { runtime::compiling_is_forbidden = forbidden; }

kiln::Stats kiln::stats() {
  return {runtime::compiles, runtime::disk_hits, runtime::memory_hits, runtime::emulated_launches};
}
