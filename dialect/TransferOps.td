// Ops that passes add to the sequential form to say who computes a value and where it is kept.
// `kiln.load`, `kiln.stage` and `kiln.forward` are the cut between the producer and the consumers.

#ifndef KILN_TRANSFER_OPS_TD
#define KILN_TRANSFER_OPS_TD

include "dialect/Types.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kiln_ForwardOp : Kiln_Op<"forward", [Pure, RangedTypesMatchWith<
    "results have the operands' types", "results", "values", "$_self">]> {
  let summary = "Scalars that only one role computes";
  let description = [{
    The identity. The other roles receive the results instead of repeating the work behind them.
    The consumers compute the result of a `kiln.to_scalar` or `kiln.atomic`, the copiers that of a
    `kiln.draw_ticket`, and the producer any other.

    ```mlir
    %r:2 = kiln.forward %found, %column via %notes : i1, i32 via <4, <1x2xi32, #linear>>
    ```
  }];
  let arguments = (ins Variadic<AnyTypeOf<[I1, I32, F32]>>:$values, Kiln_ChannelType:$channel);
  let results = (outs Variadic<AnyTypeOf<[I1, I32, F32]>>:$results);
  let assemblyFormat = "$values `via` $channel attr-dict `:` type($results) `via` type($channel)";
  let hasVerifier = 1;
}

def Kiln_StageOp : Kiln_Op<"stage", [Pure, Kiln_IsSlotOfChannel]> {
  let summary = "A row vector that only the producer computes";
  let description = [{
    The identity, from the producer's registers into shared memory.

    ```mlir
    %shared = kiln.stage %ids via %vectors : <1x128xi32> via <2, <1x128xi32, #linear>>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$vector, Kiln_ChannelType:$channel);
  let results = (outs Kiln_TileType:$slot);
  let assemblyFormat = "$vector `via` $channel attr-dict `:` type($vector) `via` type($channel)";
  let hasVerifier = 1;
}

def Kiln_ExchangeOp : Kiln_Op<"exchange", [Pure, Kiln_IsSlotOfChannel]> {
  let summary = "A tile that the consumers compute, and then all read";
  let description = [{
    The identity, from the consumers' registers into shared memory, where an MMA can take it
    transposed or as its right operand. A column may arrive as a row, which every warp can read.
    With `by_feeder`, the feeder computes the tile in the consumers' place.

    ```mlir
    %shared = kiln.exchange %ds via %ring : <128x64xbf16> via <1, <128x64xbf16, #swizzled>>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_ChannelType:$channel, UnitAttr:$by_feeder);
  let results = (outs Kiln_TileType:$slot);
  let assemblyFormat = "$tile `via` $channel attr-dict `:` type($tile) `via` type($channel)";
  let hasVerifier = 1;
}

def Kiln_DepositOp : Kiln_Op<"deposit", [Pure]> {
  let summary = "Moves a matrix from registers to tensor memory";
  let description = [{
    The identity. It gives an MMA its left operand, or its accumulator's first value.

    ```mlir
    %operand = kiln.deposit %p : <256x80xbf16, #acc> -> <256x80xbf16, #tmem>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile);
  let results = (outs Kiln_TensorMemoryTile:$result);
  let assemblyFormat = "$tile attr-dict `:` type($tile) `->` type($result)";
  let hasVerifier = 1;
}

def Kiln_ReadOp : Kiln_Op<"read", [Pure]> {
  let summary = "Brings a tile from shared or tensor memory into registers";
  let description = [{
    `result[i, j] = source[i, j]`. With `diagonals` the source is a vector that holds one value
    for each diagonal: `result[i, j] = source[0, j - i + rows - 1]`. With `transposed`,
    `result[i, j] = source[j, i]`, for a swizzled source. The source may be larger than what is read.

    ```mlir
    %bias = kiln.read %shared diagonals : <1x256xf32, #linear> -> <128x128xf32>
    ```
  }];
  let arguments = (ins Kiln_StoredTile:$source, UnitAttr:$diagonals, UnitAttr:$transposed);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = [{
    $source (`diagonals` $diagonals^)? (`transposed` $transposed^)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The map that alone uses the result, if it is in the same block and no MMA starts first. Such
    /// a read of shared memory happens element by element within that map, and never fills
    /// registers.
    MapOp getFusedMap();
  }];
}

def Kiln_LoadableOp : Kiln_Op<"loadable", [Pure]> {
  let summary = "Whether a table's address and strides allow `kiln.load`";
  let description = [{
    A launch normally refuses a tensor that TMA cannot read. One that the kernel asks about is
    accepted, and the kernel must load from it only where the answer is true.

    ```mlir
    %fast = kiln.loadable %bias : <?x?xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor);
  let results = (outs I1:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

#endif // KILN_TRANSFER_OPS_TD
