#include "dsl/compile.h"

#include "compiler/Pipeline.h"
#include "compiler/codegen/Codegen.h"
#include "compiler/import/Defaults.h"
#include "compiler/import/Import.h"
#include "compiler/support/Diagnostics.h"

#include <kiln/error.h>

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <variant>

using namespace mlir;

namespace kiln::compiler {
namespace {

/// Prints the program for `Options::on_stage`. LLVM is built without exceptions, so the callback,
/// which may throw, runs only once LLVM's frames are off the stack.
class StageLog {
public:
  explicit StageLog(const Options &options) : options(options) {}

  bool isWanted() const { return static_cast<bool>(options.on_stage); }

  void add(StringRef stage, StringRef extension, StringRef text) {
    if (isWanted())
      stages.push_back({stage.str(), extension.str(), text.str()});
  }

  void add(StringRef stage, ModuleOp module) {
    if (!isWanted())
      return;
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream);
    add(stage, "mlir", text);
  }

  /// Copies of an op make the same remark.
  void addRemark(const std::string &line) {
    if (!StringRef(remarks).contains(line + '\n'))
      remarks += line + '\n';
  }

  void addRemarks() { add("remarks", "txt", remarks); }

  void deliver() const {
    for (const auto &[stage, extension, text] : stages)
      options.on_stage(stage, extension, text);
  }

private:
  const Options &options;
  std::vector<std::array<std::string, 3>> stages;
  std::string remarks;
};

struct LogEachPass : PassInstrumentation {
  LogEachPass(StageLog &log, ModuleOp module) : log(log), module(module) {}

  void runAfterPass(Pass *pass, Operation *) override {
    if (StringRef name = pass->getArgument(); name.consume_front("kiln-"))
      log.add(name, module);
  }

  StageLog &log;
  ModuleOp module;
};

LogicalResult runPasses(ModuleOp module, StageLog &log,
                        function_ref<void(PassManager &)> addPasses) {
  PassManager passes(module.getContext());
  addPasses(passes);
  if (log.isWanted())
    passes.addInstrumentation(std::make_unique<LogEachPass>(log, module));
  return passes.run(module);
}

FailureOr<Compiled> compileModule(ModuleOp module, StageLog &log) {
  if (failed(verify(module)))
    return failure();
  log.add("sequential", module);
  if (failed(runPasses(module, log, addSchedulingPasses)))
    return failure();
  log.add("scheduled", module);
  log.addRemarks();

  Compiled compiled;
  if (failed(runPasses(module, log, [&](PassManager &passes) {
        passes.addPass(createLowerToThreads(&compiled.manifest));
      })))
    return failure();
  if (failed(runPasses(module, log, [](PassManager &passes) {
        // These are upstream's rewrites of verified code, and LLVM verifies what comes of them.
        passes.enableVerifier(false);
        addConversionPasses(passes);
      })))
    return failure();
  log.add("nvvm", module);

  auto logOptimized = [&](StringRef text) { log.add("llvm", "ll", text); };
  FailureOr<std::string> ptx =
      emitPtx(module, log.isWanted() ? function_ref<void(StringRef)>(logOptimized) : nullptr);
  if (failed(ptx))
    return failure();
  log.add("ptx", "ptx", *ptx);
  compiled.ptx = std::move(*ptx);
  return compiled;
}

std::string describe(Diagnostic &diagnostic) {
  std::string place;
  if (auto loc = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
    place = loc.getFilename().str() + ":" + std::to_string(loc.getLine()) + ": ";
  return place + diagnostic.str();
}

std::variant<Compiled, Error> compileWith(const trace::Kernel &kernel, const Schedule &schedule,
                                          Target target, MLIRContext &context, StageLog &log) {
  std::optional<Error> firstError;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
      log.addRemark(describe(diagnostic));
    else if (!firstError && diagnostic.getSeverity() == DiagnosticSeverity::Error)
      firstError.emplace(isScheduleError(diagnostic) ? ErrorKind::schedule : ErrorKind::compile,
                         describe(diagnostic));
  });

  OwningOpRef<ModuleOp> module = importTrace(kernel, schedule, target, context);
  FailureOr<Compiled> compiled = compileModule(*module, log);
  if (failed(compiled))
    return firstError.value_or(Error(ErrorKind::compile, "a pass failed without saying why"));
  return std::move(*compiled);
}

} // namespace

Compiled compile(const trace::Kernel &kernel, const Options &options) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);

  // If nothing fits, the first schedule's error is the one that the kernel's author can best act
  // on.
  std::optional<std::pair<Error, StageLog>> refusal;
  for (const Schedule &schedule : listFallbacks(options.schedule)) {
    StageLog log(options);
    std::variant<Compiled, Error> outcome =
        compileWith(kernel, schedule, options.target, context, log);
    if (auto *compiled = std::get_if<Compiled>(&outcome)) {
      log.deliver();
      return std::move(*compiled);
    }
    if (!refusal)
      refusal.emplace(std::get<Error>(outcome), std::move(log));
    if (refusal->first.kind() != ErrorKind::schedule)
      break;
  }
  refusal->second.deliver();
  throw Error(refusal->first);
}

} // namespace kiln::compiler
