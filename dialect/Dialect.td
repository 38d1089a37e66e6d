#ifndef KILN_DIALECT_TD
#define KILN_DIALECT_TD

include "mlir/IR/OpBase.td"

def Kiln_Dialect : Dialect {
  let name = "kiln";
  let cppNamespace = "::kiln::ir";
  let summary = "Tile programs, from the algorithm to its hardware schedule";
  let description = [{
    The dialect has two forms. In the *sequential* form a kernel is one thread of control, tiles
    are plain values and nothing synchronizes. In the *scheduled* form the kernel is a set of warp
    roles that talk through channels, and copies and MMAs are asynchronous. Both forms compute
    scalars with `arith` and `math`, and branch with `scf`.

    A kernel's tensors never alias, so reading one that it does not write has no side effect.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
    void registerTypes();
  }];
}

class Kiln_Op<string mnemonic, list<Trait> traits = []> : Op<Kiln_Dialect, mnemonic, traits>;

#endif // KILN_DIALECT_TD
