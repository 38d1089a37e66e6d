#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

/// Planners wait on memory, so they fill each multiprocessor with threads.
constexpr int kPlannerThreadsPerMultiprocessor = 1024;
/// Without a producer, a multiprocessor needs a second block to hide a block's waits between work
/// items. But threads that run MMAs need all the registers that they can address.
constexpr int kMultiplyingThreadsPerMultiprocessor = 256;
constexpr int kStreamingThreadsPerMultiprocessor = 512;

/// A PTX identifier, whatever the kernel is called.
std::string getEntryName(Operation *op) {
  std::string name = "kiln_" + SymbolTable::getSymbolName(op).str();
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  return name + "_entry";
}

/// Replaces a kernel or a planner. `entry` says how many threads it has.
LogicalResult lowerFunction(Operation *op, ScheduleAttr schedule, Entry &entry,
                            Manifest &manifest) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  entry.name = getEntryName(op);
  auto function = LLVM::LLVMFuncOp::create(
      b, entry.name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), {}));
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  int residentBlocks = isa<KernelOp>(op) ? static_cast<int>(schedule.getResidentBlocks()) : 1;
  // ptxas needs both of these to know the registers at entry, without which it drops setmaxnreg.
  function->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                    b.getDenseI32ArrayAttr({entry.threads}));
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), b.getI32IntegerAttr(residentBlocks));
  if (entry.cluster > 1)
    function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      b.getDenseI32ArrayAttr({entry.cluster, 1, 1}));
  Block *body = function.addEntryBlock(b);

  Signature signature(function, entry, manifest);
  Emitter emitter(function, signature, schedule);
  Operation *prologueEnd = &body->back();
  entry.starts_early = schedule.getAbilities().startsEarly;
  // A kernel waits just before its roles, having touched only shared memory.
  if (entry.starts_early && isa<PlannerOp>(op))
    emitLaunchWait(emitter);
  emitter.emitBlock(op->getRegion(0).front());
  emitter.b.setInsertionPointAfter(prologueEnd);
  emitMapPrefetches(emitter);
  signature.finish();
  b.setInsertionPointToEnd(body);
  LLVM::ReturnOp::create(b, ValueRange());
  op->erase();
  return emitter.getStatus();
}

LogicalResult lowerKernel(KernelOp kernel, Manifest &manifest) {
  ScheduleAttr schedule = kernel.getSchedule();
  if (!kernel.getSharedBytes() || !findRole(kernel, Role::Consumer) ||
      schedule.hasProducer() != bool(findRole(kernel, Role::Producer)))
    return kernel.emitOpError("needs its target's roles and its resources allocated");
  Entry &entry = manifest.main;
  entry.blocks_per_multiprocessor = static_cast<int>(schedule.getResidentBlocks());
  entry.threads = static_cast<int>(countWarpgroups(kernel) * kWarpgroupSize);
  entry.shared_bytes = static_cast<int>(*kernel.getSharedBytes());
  entry.cluster = static_cast<int>(schedule.getBlocks());
  if (!schedule.hasProducer()) {
    int threads = holdsAny<MmaOp>(kernel) ? kMultiplyingThreadsPerMultiprocessor
                                          : kStreamingThreadsPerMultiprocessor;
    entry.blocks_per_multiprocessor = std::max(threads / entry.threads, 1);
  }
  return lowerFunction(kernel, schedule, entry, manifest);
}

/// Vector atomics need PTX 8.1, one version later than sm90's. Only the kernels that use them ask
/// for it, and so for a newer driver.
std::string_view choosePtx(KernelOp kernel) {
  std::string_view version = getTarget(kernel.getSchedule()).ptx;
  kernel.walk([&](StoreOp store) {
    if (addsVectors(store))
      version = std::max<std::string_view>(version, "+ptx81");
  });
  return version;
}

LogicalResult lowerModule(ModuleOp module, Manifest &manifest) {
  auto kernels = module.getOps<KernelOp>();
  if (!llvm::hasSingleElement(kernels))
    return module.emitOpError("needs exactly one kernel");
  KernelOp kernel = *kernels.begin();
  const TargetFacts &target = getTarget(kernel.getSchedule());
  module->setAttr(kTargetAttribute,
                  NVVM::NVVMTargetAttr::get(module.getContext(), /*optLevel=*/2, kTriple,
                                            target.processor, choosePtx(kernel)));

  auto b = ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
  LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
                         LLVM::Linkage::External, kSharedSymbol, /*value=*/Attribute(),
                         /*alignment=*/8 * kPanelBytes, kSharedSpace);

  for (PlannerOp planner : llvm::make_early_inc_range(module.getOps<PlannerOp>())) {
    Entry &entry = manifest.planners.emplace_back();
    entry.threads = static_cast<int>(planner.getWarps() * kWarpSize);
    entry.blocks_per_multiprocessor = kPlannerThreadsPerMultiprocessor / entry.threads;
    if (failed(lowerFunction(planner, kernel.getSchedule(), entry, manifest)))
      return failure();
  }
  return lowerKernel(kernel, manifest);
}

struct LowerToThreads : PassWrapper<LowerToThreads, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToThreads)

  explicit LowerToThreads(Manifest *result) : result(result) {}

  StringRef getArgument() const override { return "kiln-lower-to-threads"; }
  StringRef getDescription() const override { return "Emit the program of one thread"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  }

  void runOnOperation() override {
    Manifest manifest;
    if (failed(lowerModule(getOperation(), manifest)))
      return signalPassFailure();
    if (result)
      *result = std::move(manifest);
  }

  Manifest *result;
};

} // namespace

std::unique_ptr<Pass> createLowerToThreads(Manifest *manifest) {
  return std::make_unique<LowerToThreads>(manifest);
}

} // namespace kiln::compiler
