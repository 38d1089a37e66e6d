#include "compiler/codegen/Codegen.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kiln::compiler {
namespace {

/// Over a quarter of a function's ops are copies of a few constants, which no later step need
/// visit.
void shareConstants(LLVM::LLVMFuncOp function) {
  DenseMap<Attribute, Value> firsts;
  function.walk([&](arith::ConstantOp constant) {
    auto [first, isNew] = firsts.try_emplace(constant.getValue(), constant);
    if (isNew)
      return constant->moveBefore(&function.front(), function.front().begin());
    constant.replaceAllUsesWith(first->second);
    constant.erase();
  });
}

/// Upstream's conversions in one walk, which takes a fraction of the time of a pass for each.
struct ConvertToLLVM : PassWrapper<ConvertToLLVM, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ConvertToLLVM)

  StringRef getArgument() const override { return "kiln-convert-to-llvm"; }
  StringRef getDescription() const override { return "Convert scf, arith and math to LLVM"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<cf::ControlFlowDialect, LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<LLVM::LLVMFuncOp>(), shareConstants);

    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    populateMathToLLVMConversionPatterns(types, patterns);

    LLVMConversionTarget target(getContext());
    target.addLegalDialect<NVVM::NVVMDialect>();
    target.addLegalOp<ModuleOp>();
    ConversionConfig config;
    config.allowPatternRollback = false;
    if (failed(applyFullConversion(getOperation(), target, std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createConvertToLLVM() { return std::make_unique<ConvertToLLVM>(); }

} // namespace kiln::compiler
