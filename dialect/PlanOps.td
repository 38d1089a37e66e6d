// Plans: words of global memory that small kernels fill before the main one runs.

#ifndef KILN_PLAN_OPS_TD
#define KILN_PLAN_OPS_TD

include "dialect/Types.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kiln_PlannerOp : Kiln_Op<"planner", [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "A scalar program that helps to fill the plan";
  let description = [{
    A module's planners run in order before its kernel, and take the same arguments. Every thread
    runs the body, in however many blocks of `warps` warps the launch has.

    ```mlir
    kiln.planner @summarize warps 8 {
    ^bb0(%doc: !kiln.tensor<?x?xi32>): ...
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<32>]>:$warps);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name `warps` $warps attr-dict-with-keyword $region";
}

def Kiln_PlanSizeOp : Kiln_Op<"plan_size", [HasParent<"PlannerOp">]> {
  let summary = "Declares how many words the plan has";
  let description = [{
    The host evaluates `words`, so it may only add, subtract, multiply, divide and take the minimum
    or maximum of constants, scalar arguments and extents.

    ```mlir
    kiln.plan_size %words
    ```
  }];
  let arguments = (ins I64:$words);
  let assemblyFormat = "$words attr-dict";
}

def Kiln_PlanLoadOp : Kiln_Op<"plan_load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a word of the plan";
  let description = [{
    ```mlir
    %bits = kiln.plan_load %index
    ```
  }];
  let arguments = (ins I64:$index);
  let results = (outs I32:$result);
  let assemblyFormat = "$index attr-dict";
}

def Kiln_PlanLookupOp : Kiln_Op<"plan_lookup", [Pure]> {
  let summary = "Reads a word of the plan that an earlier planner has finished";
  let description = [{
    Unlike `kiln.plan_load` it may move, so its index must be in the plan whatever guards it.

    ```mlir
    %bits = kiln.plan_lookup %index
    ```
  }];
  let arguments = (ins I64:$index);
  let results = (outs I32:$result);
  let assemblyFormat = "$index attr-dict";
}

def Kiln_PlanStoreOp : Kiln_Op<"plan_store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a word of the plan";
  let description = [{
    ```mlir
    kiln.plan_store %bits at %index
    ```
  }];
  let arguments = (ins I32:$word, I64:$index);
  let assemblyFormat = "$word `at` $index attr-dict";
}

def Kiln_PlanSetOp : Kiln_Op<"plan_set", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Sets bits of a word of the plan atomically";
  let description = [{
    ```mlir
    kiln.plan_set %bit at %index
    ```
  }];
  let arguments = (ins I32:$word, I64:$index);
  let assemblyFormat = "$word `at` $index attr-dict";
}

def Kiln_PlanAddOp : Kiln_Op<"plan_add", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Adds to a word of the plan atomically";
  let description = [{
    ```mlir
    kiln.plan_add %count at %index
    ```
  }];
  let arguments = (ins I32:$word, I64:$index);
  let assemblyFormat = "$word `at` $index attr-dict";
}

#endif // KILN_PLAN_OPS_TD
