// Kernels, their loops, and the sets of tiles that loops visit.

#ifndef KILN_STRUCTURE_OPS_TD
#define KILN_STRUCTURE_OPS_TD

include "dialect/Types.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kiln_KernelOp : Kiln_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "A program that one launch runs";
  let description = [{
    The block's arguments are the scalars and tensors that a caller binds. Allocation sets
    `shared_bytes`, and the part of them that is *scratch*: an op that moves elements between the
    consumers' warps has all of that to itself while it runs. `settled` numbers the arguments that
    may be read before the stream's previous kernel has ended.

    ```mlir
    kiln.kernel @copy(%in: !kiln.tensor<?x64xf16>, %out: !kiln.tensor<?x64xf16>)
        schedule <consumers = 1> { ... }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Kiln_ScheduleAttr:$schedule,
                       OptionalAttr<I64Attr>:$shared_bytes, OptionalAttr<I64Attr>:$scratch_offset,
                       OptionalAttr<I64Attr>:$scratch_bytes, OptionalAttr<DenseI32ArrayAttr>:$settled);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "ScheduleAttr":$schedule),
    [{ build($_builder, $_state, name, schedule, nullptr, nullptr, nullptr, nullptr); }]>];
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Kiln_YieldOp : Kiln_Op<"yield", [Pure, Terminator]> {
  let summary = "Hands values from a region to the op that holds it";
  let description = [{
    ```mlir
    kiln.yield %sum : f32
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Kiln_WorkLoopOp : Kiln_Op<"work_loop",
    [HasParent<"KernelOp">, NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs its body once for each point of a grid, in any order and in parallel";
  let description = [{
    The first index counts the tiles of one *problem*, and the others name the problem, the
    fastest-varying first. `section` is a hint: the inputs of this many consecutive problems fit
    the L2 cache together, so their tiles may be interleaved.

    ```mlir
    kiln.work_loop [%tiles, %heads, %batch] section %s {
    ^bb0(%tile: i32, %head: i32, %b: i32): ...
    }
    ```
  }];
  let arguments = (ins Variadic<I32>:$counts, I32:$section);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "` ` `[` $counts `]` `section` $section attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Kiln_VisibleTilesOp : Kiln_Op<"visible_tiles", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "The column tiles in which some rows see anything";
  let description = [{
    The region says whether row `q` sees column `k`. The result covers every `k` in
    `[0, column_end)` that some `q` in `[row_start, min(row_start + rows, row_end))` sees. It may
    cover more. A tile is called *partial* unless all those rows see all its columns. With `aligned`,
    tiles start at multiples of their width.

    ```mlir
    %tiles = kiln.visible_tiles 128 rows at %row below %q_len, columns below %k_len : <128> {
    ^bb0(%q: i32, %k: i32):
      %visible = arith.cmpi sle, %k, %q : i32
      kiln.yield %visible : i1
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$rows, I32:$row_start, I32:$row_end,
                       I32:$column_end, UnitAttr:$aligned);
  let results = (outs Kiln_TilesType:$result);
  let regions = (region SizedRegion<1>:$predicate);
  let assemblyFormat = [{
    $rows `rows` `at` $row_start `below` $row_end `,` `columns` `below` $column_end
    (`aligned` $aligned^)? attr-dict `:` type($result) $predicate
  }];
  let hasRegionVerifier = 1;
}

def Kiln_VisibleCountOp : Kiln_Op<"visible_count", [Pure]> {
  let summary = "The size of a set that has every column that some row of a `kiln.visible_tiles` sees";
  let description = [{
    The set may have more. It is the same for `kiln.nth_visible`, and takes no notice of the tiles'
    width. A scalar function may hold both ops and their `kiln.visible_tiles`.

    ```mlir
    %keys = kiln.visible_count %tiles : <128>
    ```
  }];
  let arguments = (ins Kiln_TilesType:$tiles);
  let results = (outs I32:$result);
  let assemblyFormat = "$tiles attr-dict `:` type($tiles)";
  let hasVerifier = 1;
}

def Kiln_NthVisibleOp : Kiln_Op<"nth_visible", [Pure]> {
  let summary = "The column that has `n` below it in the set of `kiln.visible_count`";
  let description = [{
    `n` is not negative. Past the set's end, the result is the tiles' `column_end`.

    ```mlir
    %first = kiln.nth_visible %n of %tiles : <128>
    ```
  }];
  let arguments = (ins Kiln_TilesType:$tiles, I32:$n);
  let results = (outs I32:$result);
  let assemblyFormat = "$n `of` $tiles attr-dict `:` type($tiles)";
  let hasVerifier = 1;
}

def Kiln_CursorOp : Kiln_Op<"cursor", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "A sequence of column tiles, given by the code that finds the next one";
  let description = [{
    This is what mask analysis makes of `kiln.visible_tiles`. Given a column, the region yields
    whether a tile starts at or after it, the first such start, and whether that tile is partial.
    No tile starts at or after `end`, where that is known. A loop passes 0, and then the end of each
    tile that it was given, so a cursor that no `kiln.within` narrows may also take another order.

    ```mlir
    %tiles = kiln.cursor : <128> {
    ^bb0(%from: i32):
      %found = arith.cmpi slt, %from, %end : i32
      kiln.yield %found, %from, %true : i1, i32, i1
    }
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$end);
  let results = (outs Kiln_TilesType:$result);
  let regions = (region SizedRegion<1>:$next);
  let assemblyFormat = "(`end` $end^)? attr-dict `:` type($result) $next";
  let hasRegionVerifier = 1;
}

def Kiln_WithinOp : Kiln_Op<"within", [Pure, AllTypesMatch<["tiles", "result"]>]> {
  let summary = "The tiles of a sequence that reach into a range of columns";
  let description = [{
    The sequence starts anew from the multiple of its width at or before `first`, which is not
    negative, and stops at the first tile that starts at or after `end`. The mask's analysis never
    sees the range, so one plan serves them all.

    ```mlir
    %chunk = kiln.within %tiles from %first to %end : <128>
    ```
  }];
  let arguments = (ins Kiln_TilesType:$tiles, I32:$first, I32:$end);
  let results = (outs Kiln_TilesType:$result);
  let assemblyFormat = "$tiles `from` $first `to` $end attr-dict `:` type($tiles)";
}

def Kiln_TileLoopOp : Kiln_Op<"tile_loop",
    [RecursiveMemoryEffects, SingleBlock, RangedTypesMatchWith<
      "results have the initial values' types", "results", "inits", "$_self">]> {
  let summary = "Carries values through a sequence of column tiles";
  let description = [{
    The body receives a tile's first column, whether the tile is partial, and the carried values.
    Its ops may have the attributes `stage` and `order`, which say how the loop is pipelined: round
    `r` takes the ops by `order`, each for tile `r - stage`. On the terminator, they say when the
    next tile is found.

    ```mlir
    %sum = kiln.tile_loop %tiles : <64> carrying(%zero) : !kiln.tile<128x128xf32> {
    ^bb0(%column: i32, %partial: i1, %acc: !kiln.tile<128x128xf32>):
      ...
      kiln.yield %next : !kiln.tile<128x128xf32>
    }
    ```
  }];
  let arguments = (ins Kiln_TilesType:$tiles, Variadic<AnyType>:$inits);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $tiles `:` type($tiles) (`carrying` `(` $inits^ `)` `:` type($results))?
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::BlockArgument getColumn() { return getBody()->getArgument(0); }
    ::mlir::BlockArgument getPartial() { return getBody()->getArgument(1); }
    ::mlir::Block::BlockArgListType getCarried() { return getBody()->getArguments().drop_front(2); }
  }];
}

#endif // KILN_STRUCTURE_OPS_TD
