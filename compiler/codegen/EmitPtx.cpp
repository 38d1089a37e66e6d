#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/Predicates.h"
#include "compiler/codegen/SmallRemainders.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace kiln::compiler {

/// Kiln's passes have already decided what is computed where. LLVM only has to tidy up: its loop
/// and reassociation passes would hoist per-element constants into registers that the tiles need.
constexpr StringLiteral kCleanup = "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-"
                                   "verify-fixpoint>,early-cse,adce,simplifycfg)";

namespace {

/// The back end reassociates too, and then looks for common subexpressions. That takes a fifth of
/// its time, and leaves ptxas's machine code nearly the same.
struct SkipReassociation : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef pass, StringRef) const override {
    return !llvm::is_contained({"slsr", "nary-reassociate", "early-cse"}, pass);
  }
};

} // namespace

static std::unique_ptr<llvm::TargetMachine> createTargetMachine(NVVM::NVVMTargetAttr gpu) {
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // 32-bit shared pointers exist only as an option, which is private to this copy of LLVM.
    llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "", "true");
    std::string error;
    return llvm::TargetRegistry::lookupTarget(llvm::Triple(kTriple), error);
  }();
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(llvm::Triple(kTriple), gpu.getChip(), gpu.getFeatures(),
                                  llvm::TargetOptions(), std::nullopt));
}

static void cleanUp(llvm::Module &module, llvm::TargetMachine &machine) {
  // Inline PTX is warp-wide, and must not be copied into divergent branches.
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
        call->setConvergent();

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kCleanup));
  passes.run(module, modules);
}

FailureOr<std::string> emitPtx(ModuleOp module, function_ref<void(StringRef)> onOptimized) {
  auto gpu = module->getAttrOfType<NVVM::NVVMTargetAttr>(kTargetAttribute);
  if (!gpu)
    return module.emitError("has no target: lower it first");
  std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(gpu);
  module->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(module.getContext(), machine->createDataLayout().getStringRepresentation()));
  SkipReassociation gate;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(module, context, "kiln");
  if (!translated)
    return failure();
  translated->setTargetTriple(machine->getTargetTriple());
  cleanUp(*translated, *machine);
  llvm::for_each(*translated, expandSmallRemainders);
  llvm::for_each(*translated, pinPredicates);
  if (onOptimized) {
    std::string text;
    llvm::raw_string_ostream(text) << *translated;
    onOptimized(text);
  }

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager passes;
  context.setOptPassGate(gate);
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile))
    return module.emitError("LLVM cannot emit PTX");
  passes.run(*translated);
  return std::string(ptx);
}

void registerTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

} // namespace kiln::compiler
