// sm100's tensor memory in the scheduled form. The issuer owns all of it. It lends a tile to
// another role, which waits for it, reads or changes it, and releases it. That is a *loan*, and the
// issuer drains them all before an MMA uses the tile's columns again.

#ifndef KILN_TENSOR_MEMORY_OPS_TD
#define KILN_TENSOR_MEMORY_OPS_TD

include "dialect/ScheduledOps.td"

def Kiln_IssueOp : Kiln_Op<"issue", [Kiln_RunsIn<"Issuer">]> {
  let summary = "Starts a `kiln.mma` whose result is in tensor memory";
  let description = [{
    `sum = lhs * rhs`, or with `add`, `sum += lhs * rhs`.

    ```mlir
    kiln.issue add %p, %v into %o
        : <256x80xbf16, #tmem1>, <80x128xbf16, #swizzled>, <256x128xf32, #tmem2>
    ```
  }];
  let arguments = !con((ins Kiln_StoredTile:$lhs, Kiln_SharedTile:$rhs, Kiln_TensorMemoryTile:$sum,
                            UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs, UnitAttr:$add),
                       Kiln_OperandWindows);
  let extraClassDeclaration = Kiln_OperandParts;
  let assemblyFormat = [{
    (`add` $add^)? $lhs (`transposed` $transpose_lhs^)? `,` $rhs (`transposed` $transpose_rhs^)?
    `into` $sum attr-dict `:` type($lhs) `,` type($rhs) `,` type($sum)
  }];
  let hasVerifier = 1;
}

def Kiln_LendOp : Kiln_Op<"lend", [Kiln_RunsIn<"Issuer">]> {
  let summary = "Hands a channel's tile to its reader, once the MMAs started so far are done";
  let description = [{
    The channel must have been drained. An issuer that lends a tile to itself, and waits for it,
    learns that those MMAs are done.

    ```mlir
    kiln.lend %scores : <1, <256x80xf32, #tmem>>
    ```
  }];
  let arguments = (ins Kiln_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict `:` type($channel)";
  let hasVerifier = 1;
}

def Kiln_SwapOp : Kiln_ConsumerOp<"swap"> {
  let summary = "Reads a borrowed tile, and leaves another in its columns";
  let description = [{
    It is a `kiln.read` and then a `kiln.write`, under one loan. The two are interleaved, so that
    the registers never hold all of both tiles.

    ```mlir
    %scores = kiln.swap %s for %weights
        : <256x128xf32, #tmem> for <256x128xbf16, #acc> -> <256x128xf32, #acc>
    ```
  }];
  let arguments = (ins Kiln_TensorMemoryTile:$slot, Kiln_RegisterTile:$tile);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat =
      "$slot `for` $tile attr-dict `:` type($slot) `for` type($tile) `->` type($result)";
  let hasVerifier = 1;
}

def Kiln_CorrectOp : Kiln_ReaderOp<"correct"> {
  let summary = "Does a `kiln.rescale` in place, on a borrowed tile";
  let description = [{
    ```mlir
    kiln.correct %o by %factors : <256x128xf32, #tmem>, <256x1xf32, #column>
    ```
  }];
  let arguments = (ins Kiln_TensorMemoryTile:$slot, Kiln_RegisterTile:$factors);
  let assemblyFormat = "$slot `by` $factors attr-dict `:` type($slot) `,` type($factors)";
  let hasVerifier = 1;
}

#endif // KILN_TENSOR_MEMORY_OPS_TD
