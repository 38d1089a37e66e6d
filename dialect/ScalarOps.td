// The scalar operations that `arith` and `math` lack. All are total: none traps on any input.

#ifndef KILN_SCALAR_OPS_TD
#define KILN_SCALAR_OPS_TD

include "dialect/Types.td"
include "mlir/Interfaces/InferIntRangeInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Kiln_RangedOp<string mnemonic, list<Trait> traits = []> : Kiln_Op<mnemonic,
    !listconcat([Pure, DeclareOpInterfaceMethods<InferIntRangeInterface, ["inferResultRanges"]>],
                traits)>;

def Kiln_ExtentOp : Kiln_RangedOp<"extent"> {
  let summary = "A tensor's extent along one dimension";
  let description = [{
    ```mlir
    %length = kiln.extent %q[2] : <?x?x?x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, I64Attr:$dim);
  let results = (outs I32:$result);
  let assemblyFormat = "$tensor `[` $dim `]` attr-dict `:` type($tensor)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Kiln_LookupOp : Kiln_Op<"lookup", [Pure, TypesMatchWith<"the result is an element", "table",
    "result", "::llvm::cast<::kiln::ir::GlobalType>($_self).getElementType()">]> {
  let summary = "Reads one element of a tensor, clamping each index to its extent";
  let description = [{
    ```mlir
    %id = kiln.lookup %doc[%b, %k] : <?x?xi32>[i64, i32]
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$table, Variadic<AnyTypeOf<[I32, I64]>>:$indices);
  let results = (outs Kiln_Scalar:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict `:` type($table) `[` type($indices) `]`";
  let hasVerifier = 1;
}

def Kiln_ContainsOp : Kiln_Op<"contains", [Pure]> {
  let summary = "Whether a list of integers has one from `low` to `high`";
  let description = [{
    The list ends with the element that `kiln.lookup` would read at these indices, and starts
    where the last index is 0.

    ```mlir
    %is_listed = kiln.contains %lists[%q_block, %last] %low to %high : <?x?xi32>[i64, i64]
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$table, Variadic<AnyTypeOf<[I32, I64]>>:$indices,
                       I64:$low, I64:$high);
  let results = (outs I1:$result);
  let assemblyFormat = [{
    $table `[` $indices `]` $low `to` $high attr-dict `:` type($table) `[` type($indices) `]`
  }];
  let hasVerifier = 1;
}

class Kiln_DivisionOp<string mnemonic> : Kiln_RangedOp<mnemonic, [SameOperandsAndResultType]> {
  let arguments = (ins AnyTypeOf<[I32, I64]>:$lhs, AnyTypeOf<[I32, I64]>:$rhs);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Kiln_FloorDivOp : Kiln_DivisionOp<"floor_div"> {
  let summary = "Division that rounds down, and gives 0 for a zero divisor";
  let description = [{
    ```mlir
    %chunk = kiln.floor_div %k, %n : i64   // -7, 2 -> -4
    ```
  }];
}

def Kiln_FloorModOp : Kiln_DivisionOp<"floor_mod"> {
  let summary = "The remainder of `kiln.floor_div`, and 0 for a zero divisor";
  let description = [{
    ```mlir
    %offset = kiln.floor_mod %k, %n : i64   // -7, 2 -> 1
    ```
  }];
}

def Kiln_IndexOp : Kiln_RangedOp<"index", [HasParent<"MapOp">]> {
  let summary = "The row or column, within its tile, of the element that a map computes";
  let description = [{
    ```mlir
    %j = kiln.index column
    ```
  }];
  let arguments = (ins Kiln_Axis:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
  let hasFolder = 1;
}

#endif // KILN_SCALAR_OPS_TD
