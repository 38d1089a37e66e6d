// Computing with tiles.

#ifndef KILN_TILE_OPS_TD
#define KILN_TILE_OPS_TD

include "dialect/Types.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kiln_LoadOp : Kiln_Op<"load", [Pure, AttrSizedOperandSegments]> {
  let summary = "Reads a tile from a tensor's last two dimensions";
  let description = [{
    `result[i, j] = tensor[..., row + i, column + j]`, or zero where that is out of bounds.
    `column` must be a multiple of 16 bytes. Once
    the load is given a channel, `via %channel`, its result is one of that channel's slots.

    With a `window`, only its rows are read, and the others are unspecified. With `by_copiers`, the
    copier warps do the work, in place of the producer.

    ```mlir
    %k = kiln.load %keys[%b, %h, %column, %c0] : <?x?x?x128xbf16> -> <128x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, Variadic<I32>:$offsets,
                       Optional<Kiln_ChannelType>:$channel,
                       OptionalAttr<Kiln_WindowAttr>:$window, UnitAttr:$by_copiers);
  let results = (outs Kiln_TileType:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$tensor,
                                 "::mlir::ValueRange":$offsets, CArg<"::mlir::Value", "{}">:$channel),
    [{ build($_builder, $_state, type, tensor, offsets, channel, nullptr, false); }]>];
  let assemblyFormat = [{
    $tensor `[` $offsets `]` attr-dict `:` type($tensor) `->` type($result)
    (`via` $channel^ `:` type($channel))?
  }];
  let hasVerifier = 1;
}

def Kiln_DirectLoadOp : Kiln_Op<"direct_load"> {
  let summary = "A `kiln.load` from any column, which the consumers make straight into registers";
  let description = [{
    A tensor that a kernel also writes is loaded only like this, as `ordered`. Every load and store
    of it then follows the block's earlier ones, and those that a `kiln.atomic` has made known. Only
    the `window` is read, if there is one.

    ```mlir
    %part = kiln.direct_load ordered %parts[%split, %row, %column] : <?x?x?xf32> -> <128x64xf32>
    ```
  }];
  let arguments = (ins Arg<Kiln_GlobalType, "", [MemRead]>:$tensor, Variadic<I32>:$offsets,
                       UnitAttr:$ordered, OptionalAttr<Kiln_WindowAttr>:$window);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = [{
    (`ordered` $ordered^)? $tensor `[` $offsets `]` attr-dict `:` type($tensor) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Kiln_AtomicOp : Kiln_Op<"atomic", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Changes a counter, once for the block, and gives its old value";
  let description = [{
    `add` adds `amount`. `count` adds 1, but goes back to 0 once the counter has reached `amount`.
    Out of bounds, nothing changes and the result is -1.

    It releases and acquires: what a block stored before its atomic is visible to the ordered loads
    that follow any later atomic on that counter.

    ```mlir
    %earlier = kiln.atomic count %others, %arrivals[%i, %j] : <?x?xi32>
    ```
  }];
  let arguments = (ins Kiln_Update:$update, I32:$amount, Kiln_GlobalType:$tensor,
                       Variadic<I32>:$indices);
  let results = (outs I32:$result);
  let assemblyFormat = "$update $amount `,` $tensor `[` $indices `]` attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Kiln_StoreOp : Kiln_Op<"store"> {
  let summary = "Writes a tile to a tensor's last two dimensions";
  let description = [{
    `tensor[..., row + i, column + j] = tile[i, j]`, wherever that is in bounds. With `add`, each
    f32 element is added to the tensor's, atomically. Only the `window` is stored, if there is one.

    ```mlir
    kiln.store %o, %out[%b, %h, %row, %c0] : <128x128xbf16>, <?x?x?x128xbf16>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Arg<Kiln_GlobalType, "", [MemWrite]>:$tensor,
                       Variadic<I32>:$offsets, UnitAttr:$add,
                       OptionalAttr<Kiln_WindowAttr>:$window);
  let assemblyFormat = [{
    (`add` $add^)? $tile `,` $tensor `[` $offsets `]` attr-dict `:` type($tile) `,` type($tensor)
  }];
  let hasVerifier = 1;
}

def Kiln_ScatterOp : Kiln_Op<"scatter"> {
  let summary = "Combines each element of a tile with the tensor's element that it names";
  let description = [{
    For each `x = values[i, j]` and `y = tensor[indices[i, j]...]` that is in bounds, atomically:
    `y += x`, or with `max_abs`, `y = max(y, |x|)`, where NaN is the largest. `by` promises that
    the indices vary with nothing else, so that values can be combined on chip first.

    A sum into a tensor of i64 rounds what the chip has combined, in an order that never changes, so
    its result does not depend on the order of the blocks.

    ```mlir
    kiln.scatter add %ds, %dbias[%h, %bucket] by diagonal
        : <128x64xf32>, <?x?xf32>[!kiln.tile<128x64xi32>, !kiln.tile<128x64xi32>]
    ```
  }];
  let arguments = (ins Kiln_Combine:$combine, Kiln_RegisterTile:$values,
                       Arg<Kiln_GlobalType, "", [MemRead, MemWrite]>:$tensor,
                       Variadic<Kiln_RegisterTile>:$indices, Kiln_Variance:$variance);
  let assemblyFormat = [{
    $combine $values `,` $tensor `[` $indices `]` `by` $variance attr-dict
    `:` type($values) `,` type($tensor) `[` type($indices) `]`
  }];
  let hasVerifier = 1;
}

def Kiln_PrintOp : Kiln_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Shows a tile on the emulator, and does nothing on a GPU";
  let description = [{
    ```mlir
    kiln.print %scores if %first : <128x64xf32>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, I1:$condition,
                       OptionalAttr<Kiln_WindowAttr>:$window);
  let assemblyFormat = "$tile `if` $condition attr-dict `:` type($tile)";
  let hasVerifier = 1;
}

def Kiln_MapOp : Kiln_Op<"map", [Pure, SingleBlock]> {
  let summary = "Computes each element of a tile with a scalar function";
  let description = [{
    `result[i, j] = f(inputs[i, j]...)`. An input with one row or one column is broadcast along
    it. The function may use `kiln.index` and any scalar from outside; with no inputs, a map
    fills a tile.

    ```mlir
    %scaled = kiln.map(%acc, %factor)
        : (!kiln.tile<128x64xf32>, !kiln.tile<128x1xf32>) -> !kiln.tile<128x64xf32> {
    ^bb0(%a: f32, %f: f32):
      %product = arith.mulf %a, %f : f32
      kiln.yield %product : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Kiln_RegisterTile>:$inputs);
  let results = (outs Kiln_RegisterTile:$result);
  let regions = (region SizedRegion<1>:$function);
  let builders = [OpBuilder<(ins "TileType":$type, "::mlir::ValueRange":$inputs,
    "::llvm::function_ref<::mlir::Value(::mlir::OpBuilder &, ::mlir::ValueRange)>":$function)>];
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type($inputs, $result) $function";
  let hasRegionVerifier = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// The scalar that the function yields.
    ::mlir::Value getElement() { return getBody()->getTerminator()->getOperand(0); }
    /// Adds an input, and returns the function's argument for it.
    ::mlir::BlockArgument addInput(::mlir::Value tile);
  }];
}

def Kiln_MaskOp : Kiln_Op<"mask", [Pure, SingleBlock, AllTypesMatch<["tile", "result"]>,
    TypesMatchWith<"the fill is an element", "tile", "fill",
                   "::llvm::cast<::kiln::ir::TileType>($_self).getElementType()">]> {
  let summary = "Replaces the hidden elements of a tile";
  let description = [{
    With `q = row + i` and `k = column + j`,
    `result[i, j] = k < column_end && predicate(q, k) ? tile[i, j] : fill`.
    A false `partial` promises that nothing is hidden.

    ```mlir
    %masked = kiln.mask %s at [%row, %column] below %k_len if %partial fill %inf : <128x128xf32> {
    ^bb0(%q: i32, %k: i32): ...
    }
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, I32:$row, I32:$column, I32:$column_end,
                       I1:$partial, Kiln_Scalar:$fill);
  let results = (outs Kiln_TileType:$result);
  let regions = (region SizedRegion<1>:$predicate);
  let assemblyFormat = [{
    $tile `at` ` ` `[` $row `,` $column `]` `below` $column_end `if` $partial `fill` $fill attr-dict
    `:` type($tile) $predicate
  }];
  let hasRegionVerifier = 1;
}

def Kiln_ColumnWindowOp : Kiln_Op<"column_window", [Pure, AllTypesMatch<["lower", "upper"]>]> {
  let summary = "Marks one range of columns in each row";
  let description = [{
    `result[i, j] = lower[i] <= column + j < upper[i]`, for limits that are not negative. A thread
    gets all its elements of a row from one bit mask, with no comparison per element. Only a map
    can read the result.

    ```mlir
    %visible = kiln.column_window %lower, %upper at %column : <128x1xi32> -> <128x128xi1>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$lower, Kiln_RegisterTile:$upper, I32:$column);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = "$lower `,` $upper `at` $column attr-dict `:` type($lower) `->` type($result)";
  let hasVerifier = 1;
}

def Kiln_ReduceOp : Kiln_Op<"reduce", [Pure]> {
  let summary = "The sum or the maximum of each row or column of an f32 or i32 tile";
  let description = [{
    Combines the elements along each axis on which the result's extent is 1. `max` ignores NaN.

    ```mlir
    %delta = kiln.reduce sum %products : <128x64xf32> -> <128x1xf32>
    %largest = kiln.reduce max %counts : <128x64xi32> -> <1x64xi32>
    ```
  }];
  let arguments = (ins Kiln_Reduction:$kind, Kiln_RegisterTile:$tile);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = "$kind $tile attr-dict `:` type($tile) `->` type($result)";
  let hasVerifier = 1;
}

def Kiln_PrefixSumOp : Kiln_Op<"prefix_sum", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "Adds to each element of an f32 or i32 tile those that come before it on an axis";
  let description = [{
    Over `row`, `result[i, j] = tile[0, j] + ... + tile[i, j]`, and likewise over `column`.

    ```mlir
    %ends = kiln.prefix_sum %lengths over row : <256x1xi32>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_Axis:$axis);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$tile `over` $axis attr-dict `:` type($tile)";
  let hasVerifier = 1;
}

def Kiln_ToScalarOp : Kiln_Op<"to_scalar", [Pure, TypesMatchWith<"the result is an element", "tile",
    "result", "::llvm::cast<::kiln::ir::TileType>($_self).getElementType()">]> {
  let summary = "The one element of a tile";
  let description = [{
    Any other role that needs it gets it from the consumers.

    ```mlir
    %count = kiln.to_scalar %total : <1x1xi32>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile);
  let results = (outs AnyTypeOf<[I1, I32, F32]>:$result);
  let assemblyFormat = "$tile attr-dict `:` type($tile)";
  let hasVerifier = 1;
}

def Kiln_SliceOp : Kiln_Op<"slice", [Pure]> {
  let summary = "Takes a window out of a tile";
  let description = [{
    `result[i, j] = tile[row + i, column + j]`, or if it is `transposed`, `tile[row + j, column + i]`.
    The result may be larger than the window, and the rest of it is unspecified. It may have any
    layout: elements that change their thread go through scratch.

    ```mlir
    %v = kiln.slice %kv <64 by 512 at 0, 0> : <64x576xbf16> -> <64x512xbf16>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_WindowAttr:$window, UnitAttr:$transposed);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = [{
    $tile ` ` `` $window (`transposed` $transposed^)? attr-dict `:` type($tile) `->` type($result)
  }];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Kiln_InsertOp : Kiln_Op<"insert", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "Replaces a window of a tile";
  let description = [{
    Within the window `result[row + i, column + j] = tile[i, j]`, and elsewhere the result is `base`.
    `tile` may be larger than the window, and have any layout.

    ```mlir
    %both = kiln.insert %right into %left <64 by 32 at 0, 96> : <64x32xf32>, <64x128xf32>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_RegisterTile:$base, Kiln_WindowAttr:$window);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$tile `into` $base ` ` `` $window attr-dict `:` type($tile) `,` type($base)";
  let hasVerifier = 1;
}

def Kiln_PermuteColumnsOp : Kiln_Op<"permute_columns", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "Reorders a tile's columns";
  let description = [{
    `result[i, j] = tile[i, sources[j]]`. `sources` is a permutation, and any columns past its end
    stay where they are. Once layouts are assigned, each warp must hold whole rows.

    ```mlir
    %swapped = kiln.permute_columns %x [1, 0, 3, 2] : <64x4xf32>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, DenseI64ArrayAttr:$sources);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$tile $sources attr-dict `:` type($tile)";
  let hasFolder = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getSource(int64_t column) {
      return column < std::ssize(getSources()) ? getSources()[column] : column;
    }
  }];
}

def Kiln_PackOp : Kiln_Op<"pack", [Pure]> {
  let summary = "Makes an 8-bit tile into an MMA's left operand";
  let description = [{
    A lane of an accumulator holds pairs of columns, and one of an 8-bit operand holds fours, so the
    lanes of a row trade elements. With `as_held` they keep their own, which permutes the columns:
    `result[i, 16t + 4b + 2a + c] = tile[i, 16t + 8a + 2b + c]`, for `a` and `c` below 2.

    ```mlir
    %operand = kiln.pack %p : <128x128xf8E4M3FN> -> <128x128xf8E4M3FN>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, UnitAttr:$as_held);
  let results = (outs Kiln_RegisterTile:$result);
  let assemblyFormat = "(`as_held` $as_held^)? $tile attr-dict `:` type($tile) `->` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The column from which `as_held` takes this one.
    static int64_t getHeldSource(int64_t column) {
      return (column & ~14) + (column & 12) / 2 + (column & 2) * 4;
    }
  }];
}

def Kiln_TransposeOp : Kiln_Op<"transpose", [Pure]> {
  let summary = "Exchanges a tile's rows and columns";
  let description = [{
    Canonicalization folds it into the MMA that reads it. Otherwise a column goes through a channel
    to reach every warp, and anything else becomes a `kiln.slice`.

    ```mlir
    %kt = kiln.transpose %k : <176x128xbf16> -> <128x176xbf16>
    ```
  }];
  let arguments = (ins Kiln_TileType:$tile);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$tile attr-dict `:` type($tile) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

defvar Kiln_OperandWindows = (ins OptionalAttr<Kiln_WindowAttr>:$lhs_window,
                                  OptionalAttr<Kiln_WindowAttr>:$rhs_window);
defvar Kiln_OperandParts = [{
  /// What is multiplied of each operand.
  TileType getLhsPart() { return getPart(getLhs().getType(), getLhsWindowAttr()); }
  TileType getRhsPart() { return getPart(getRhs().getType(), getRhsWindowAttr()); }
}];

class Kiln_MatrixProductOp<string mnemonic, list<Trait> traits = []> : Kiln_Op<mnemonic, traits> {
  let arguments = !con((ins Kiln_TileType:$lhs, Kiln_TileType:$rhs, Optional<Kiln_Accumulator>:$acc,
                            UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs), Kiln_OperandWindows);
  let extraClassDeclaration = Kiln_OperandParts;
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,` $rhs (`transposed` $transpose_rhs^)? (`plus` $acc^)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Kiln_MmaOp : Kiln_MatrixProductOp<"mma", [Pure,
    OptionalTypesMatchWith<"the accumulator has the result's type", "result", "acc", "$_self">]> {
  let summary = "Matrix product of floats into f32, or of i8 into i32";
  let description = [{
    `result = lhs * rhs + acc`; a missing `acc` is zero. In tensor memory, the result takes the
    place of `acc`. Of an operand in shared memory, only its `lhs_window` or `rhs_window` is
    multiplied, if it has one. f32 operands are cut toward zero to tf32, and integer sums wrap.

    ```mlir
    %s = kiln.mma %q, %k transposed : <128x64xbf16>, <176x64xbf16> -> <128x176xf32>
    %o = kiln.mma %p, %v plus %acc : <128x176xbf16>, <176x64xbf16> -> <128x64xf32>
    ```
  }];
  let results = (outs Kiln_Accumulator:$result);
  let hasFolder = 1;
}

def Kiln_SoftmaxInitOp : Kiln_Op<"softmax_init", [Pure]> {
  let summary = "The state of an online softmax that has seen nothing";
  let description = [{
    ```mlir
    %state = kiln.softmax_init : <<128x1xf32>>
    ```
  }];
  let results = (outs Kiln_SoftmaxType:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Kiln_SoftmaxStepOp : Kiln_Op<"softmax_step", [Pure, AllTypesMatch<["scores", "weights"]>,
    AllTypesMatch<["state", "next"]>, TypesMatchWith<"one factor per row", "state", "rescale",
      "::llvm::cast<::kiln::ir::SoftmaxType>($_self).getVector()">]> {
  let summary = "Folds more columns into an online softmax";
  let description = [{
    For each row, with `x = scale * scores` and a positive `scale`:

    ```
    max'    = max(max, x...)       weights = exp(x - max')
    rescale = exp(max - max')      sum'    = sum * rescale + (weights summed)
    ```

    Whatever was accumulated from earlier weights must be multiplied by `rescale`. Scores of -inf
    give weights of 0, even when a row has nothing else. A column given by `times` multiplies each
    row's scale. With `boost`, the maximum is lowered so that weights grow by `2^boost`, which keeps
    small weights within an 8-bit float's range.

    ```mlir
    %p, %rescale, %next = kiln.softmax_step %state, %s scale %c : <<128x1xf32>>, <128x128xf32>
    ```
  }];
  let arguments = (ins Kiln_SoftmaxType:$state, Kiln_RegisterTile:$scores, F32:$scale,
                       Optional<Kiln_RegisterTile>:$row_scales,
                       DefaultValuedAttr<I64Attr, "0">:$boost);
  let results = (outs Kiln_TileType:$weights, Kiln_TileType:$rescale, Kiln_SoftmaxType:$next);
  let assemblyFormat = [{
    $state `,` $scores `scale` $scale (`times` $row_scales^ `:` type($row_scales))? attr-dict
    `:` type($state) `,` type($scores)
  }];
  let hasVerifier = 1;
}

def Kiln_RescaleOp : Kiln_Op<"rescale", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "Multiplies each row by a factor that is usually 1";
  let description = [{
    `result[i, j] = tile[i, j] * factors[i]`. A warp whose factors are all 1 does nothing. In tensor
    memory, the result takes the tile's place.

    ```mlir
    %rescaled = kiln.rescale %acc by %rescale : <128x128xf32>, <128x1xf32>
    ```
  }];
  let arguments = (ins Kiln_Accumulator:$tile, Kiln_RegisterTile:$factors);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$tile `by` $factors attr-dict `:` type($tile) `,` type($factors)";
  let hasVerifier = 1;
}

class Kiln_IsStateVector<string result> : TypesMatchWith<"one " # result # " per row", "state",
    result, "::llvm::cast<::kiln::ir::SoftmaxType>($_self).getVector()">;

def Kiln_SoftmaxFinishOp : Kiln_Op<"softmax_finish",
    [Pure, Kiln_IsStateVector<"sum">, Kiln_IsStateVector<"lse">, Kiln_IsStateVector<"remainder">]> {
  let summary = "An online softmax's denominator and log-sum-exp";
  let description = [{
    `lse = max + log(sum)`. A row that saw only -inf gives `sum = 1` and `lse = -inf`, so dividing
    its zero accumulator by the sum is safe. `remainder` is what rounding `lse` to f32 loses, which
    beside a huge maximum is all of `log(sum)`.

    ```mlir
    %sum, %lse, %remainder = kiln.softmax_finish %state : <<128x1xf32>>
    ```
  }];
  let arguments = (ins Kiln_SoftmaxType:$state);
  let results = (outs Kiln_TileType:$sum, Kiln_TileType:$lse, Kiln_TileType:$remainder);
  let assemblyFormat = "$state attr-dict `:` type($state)";
}

#endif // KILN_TILE_OPS_TD
