// Views of a tensor. A load or a store takes one in the tensor's place.

#ifndef KILN_VIEW_OPS_TD
#define KILN_VIEW_OPS_TD

include "dialect/Types.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kiln_CutOp : Kiln_Op<"cut", [Pure, AllTypesMatch<["tensor", "result"]>]> {
  let summary = "A tensor without its rows from `end` on";
  let description = [{
    Those rows load as zeros, whatever memory holds, and are not stored. If TMA moves a tile that
    starts at a negative row, the same goes for the whole tile.

    ```mlir
    %sequence = kiln.cut %k below %end : <?x?x?x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, I32:$end);
  let results = (outs Kiln_GlobalType:$result);
  let assemblyFormat = "$tensor `below` $end attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Kiln_BoxesOp : Kiln_Op<"boxes", [Pure, AllTypesMatch<["tensor", "result"]>]> {
  let summary = "A tensor whose rows are the points of a grid, taken box by box";
  let description = [{
    `<kiln/boxes.h>` defines the order. Its gaps load as zeros, and are not stored. A tile of n rows
    starts at a multiple of the greatest common divisor of n and a box's volume.

    ```mlir
    %video = kiln.boxes %k of [4, 4, 4] in [-1, 32, 32] : <?x?x?x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, DenseI64ArrayAttr:$box, DenseI64ArrayAttr:$grid);
  let results = (outs Kiln_GlobalType:$result);
  let assemblyFormat = "$tensor `of` $box `in` $grid attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Kiln_GatherOp : Kiln_Op<"gather", [Pure]> {
  let summary = "A matrix made of runs of a tensor's rows";
  let description = [{
    `result[n * run + i, j] = tensor[indices[n]..., row[n] + i, j]`, in a tensor cut at `ends[n]`.
    The last of `indices` is `row`. They are row vectors for a load, and columns for a store, whose
    runs are single rows. A load or a store starts at the view's first row.

    ```mlir
    %keys = kiln.gather %pool[%pages, %heads, %rows] below %ends run 16
        : <?x?x?x128xbf16>[!kiln.tile<1x32xi32>, ...], <1x32xi32> -> <?x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, Variadic<Kiln_RegisterTile>:$indices,
                       Kiln_RegisterTile:$ends, ConfinedAttr<I64Attr, [IntPositive]>:$run);
  let results = (outs Kiln_GlobalType:$result);
  let assemblyFormat = [{
    $tensor `[` $indices `]` `below` $ends `run` $run attr-dict
    `:` type($tensor) `[` type($indices) `]` `,` type($ends) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether the runs are long enough to be worth a TMA instruction each.
    bool suitsTma() { return getRun() >= 8; }
  }];
}

#endif // KILN_VIEW_OPS_TD
