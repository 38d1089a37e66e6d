#include "compiler/Pipeline.h"

#include "compiler/codegen/Codegen.h"
#include "compiler/transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace kiln::compiler {

void registerDialects(DialectRegistry &registry) {
  registry.insert<ir::KilnDialect>();
  registerTranslations(registry);
}

void addSchedulingPasses(OpPassManager &passes) {
  auto add = [&](std::unique_ptr<Pass> pass) {
    passes.addNestedPass<ir::KernelOp>(std::move(pass));
  };
  auto simplify = [&] {
    passes.addPass(createCanonicalizerPass());
    passes.addPass(createCSEPass());
  };

  // These passes decide what to compute.
  simplify();
  add(createCountVisible());
  add(createFuseMaps());
  add(createFoldScales());
  simplify();
  add(createChooseEngines());
  add(createPadTiles());
  add(createAssignChannels());
  add(createSolveMasks());
  passes.addPass(createPlanMasks());
  add(createExpandMasks());
  simplify();
  add(createFoldDivisions());
  add(createStreamTables());
  passes.addPass(createNarrowIntegers());
  simplify();
  add(createSplitMaps());
  simplify();

  // These decide where and when each op runs. Nothing canonicalizes from here on: `scf` patterns
  // would reshape the loops.
  add(createSeparateMasks());
  add(createAssignFeeder());
  add(createShareRings());
  add(createUseSpareRoom());
  add(createAssignLayouts());
  add(createAssignTensorMemory());
  add(createOrderWork());
  add(createAssignStages());
  add(createDeferExchanges());
  add(createPipelineLoops());
  add(createFillMmaWaits());
  add(createSpecializeWarps());
  add(createPlaceWaits());
  add(createPrefetchLoads());
  add(createPlaceBarriers());
  add(createVerifyProtocol());
  add(createAllocateResources());
}

void addConversionPasses(OpPassManager &passes) {
  passes.addPass(createConvertToLLVM());
  // `.loc` directives, through which the emulator and profilers point at the DSL's source.
  passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass({LLVM::DIEmissionKind::DebugDirectivesOnly}));
}

} // namespace kiln::compiler
