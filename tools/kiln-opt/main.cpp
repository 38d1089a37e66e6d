// kiln-opt: runs any of Kiln's passes on a file of IR.

#include "compiler/Pipeline.h"
#include "compiler/codegen/Codegen.h"
#include "compiler/transforms/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace kiln::compiler;

namespace {

struct PrintPtx : PassWrapper<PrintPtx, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintPtx)

  StringRef getArgument() const override { return "kiln-print-ptx"; }
  StringRef getDescription() const override { return "Print a lowered module as PTX"; }

  void runOnOperation() override {
    FailureOr<std::string> ptx = emitPtx(getOperation(), nullptr);
    if (failed(ptx))
      return signalPassFailure();
    llvm::outs() << *ptx;
  }
};

} // namespace

int main(int argc, char **argv) {
  registerCanonicalizerPass();
  registerCSEPass();
  registerTransformPasses();
  registerPass([] { return createLowerToThreads(); });
  registerPass(createConvertToLLVM);
  PassRegistration<PrintPtx>();
  PassPipelineRegistration<>("kiln-schedule", "From the sequential form to the scheduled one",
                             addSchedulingPasses);
  PassPipelineRegistration<>("kiln-lower", "From the scheduled form to NVVM",
                             [](OpPassManager &passes) {
                               passes.addPass(createLowerToThreads());
                               addConversionPasses(passes);
                             });

  DialectRegistry registry;
  registerDialects(registry);
  return asMainReturnCode(MlirOptMain(argc, argv, "Kiln's optimizer\n", registry));
}
