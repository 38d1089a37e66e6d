// Warp specialization and asynchrony. Slot numbers, barrier phases and byte counts appear nowhere:
// code generation derives them.

#ifndef KILN_SCHEDULED_OPS_TD
#define KILN_SCHEDULED_OPS_TD

include "dialect/TileOps.td"

def Kiln_WarpRoleOp : Kiln_Op<"warp_role", [HasParent<"KernelOp">, NoTerminator, SingleBlock]> {
  let summary = "The code that one group of a block's warps runs";
  let description = [{
    A kernel's roles come last in it and run at the same time. `registers` is each thread's share of
    the register file. A *team* is the consumer warpgroups that share each MMA.

    | Role | Runs on | Does | Targets |
    |---|---|---|---|
    | `consumer` | The schedule's `consumers` warpgroups | Whatever no other role does | All |
    | `producer` | One warp of one more warpgroup | Loads, and finds the work | sm90, sm100 |
    | `copier` | Spare warps beside the producer, or a warpgroup | Gathers runs of rows, by cp.async if they are short | sm90, sm100 |
    | `feeder` | One more warpgroup | Computes operands for the consumers' MMAs | sm90 |
    | `issuer` | A warp beside the producer for each team | Starts the MMAs | sm100 |
    | `corrector` | A warpgroup for each consumer | Rescales accumulators | sm100 |

    ```mlir
    kiln.warp_role producer registers 24 { ... }
    kiln.warp_role consumer registers 240 { ... }
    ```
  }];
  let arguments = (ins Kiln_Role:$role, OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$role (`registers` $registers^)? attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Kiln_BlockOp : Kiln_Op<"block", [Pure]> {
  let summary = "This block's number, and how many blocks the launch has; a pair counts as one";
  let description = [{
    ```mlir
    %id, %count = kiln.block
    ```
  }];
  let results = (outs I32:$id, I32:$count);
  let assemblyFormat = "attr-dict";
}

def Kiln_DrawTicketOp : Kiln_Op<"draw_ticket", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Takes the next number from a counter that all blocks share";
  let description = [{
    A launch must draw exactly `total` tickets. The last one resets the counter for the next.
    Only a role's first thread draws.

    ```mlir
    %ticket = kiln.draw_ticket of %total
    ```
  }];
  let arguments = (ins I32:$total);
  let results = (outs I32:$result);
  let assemblyFormat = "`of` $total attr-dict";
}

//===------------------------------------------------------------------------------------------===//
// Channels
//===------------------------------------------------------------------------------------------===//

def Kiln_ChannelOp : Kiln_Op<"channel", [HasParent<"KernelOp">, MemoryEffects<[MemAlloc]>]> {
  let summary = "Declares a channel";
  let description = [{
    Allocation fills in the byte offsets of its slots and of its barriers in shared memory.

    ```mlir
    %keys = kiln.channel slots 0 barriers 65536 : <2, <128x128xbf16, #swizzled>>
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$slots, OptionalAttr<I64Attr>:$barriers);
  let results = (outs Kiln_ChannelType:$result);
  let assemblyFormat = "(`slots` $slots^)? (`barriers` $barriers^)? attr-dict `:` type($result)";
}

class Kiln_RunsIn<string role> : PredOpTrait<"it runs in the " # !tolower(role) # " role",
    CPred<"::kiln::ir::runsIn(&$_op, ::kiln::ir::Role::" # role # ")">>;
class Kiln_LoaderOp<string mnemonic> : Kiln_Op<mnemonic,
    [PredOpTrait<"it runs in a role that loads", CPred<"::kiln::ir::mayLoad(&$_op)">>]>;
class Kiln_ReaderOp<string mnemonic, list<Trait> traits = []> : Kiln_Op<mnemonic, !listconcat(
    [PredOpTrait<"it runs in a role that reads", CPred<"::kiln::ir::mayRead(&$_op)">>], traits)>;
class Kiln_RoleOp<string mnemonic> : Kiln_Op<mnemonic, [PredOpTrait<"it runs in a role",
    CPred<"$_op.getParentOfType<::kiln::ir::WarpRoleOp>()">>]>;
class Kiln_ConsumerOp<string mnemonic, list<Trait> traits = []>
    : Kiln_Op<mnemonic, !listconcat([Kiln_RunsIn<"Consumer">], traits)>;

def Kiln_Multiplies : PredOpTrait<"it runs in a role that multiplies",
    CPred<"::kiln::ir::mayMultiply(&$_op)">>;

def Kiln_AcquireOp : Kiln_Op<"acquire", [Kiln_IsSlotOfChannel]> {
  let summary = "Waits until every reader has released the channel's next slot";
  let description = [{
    One role fills a channel. If that is the consumers, each fills its own part of every slot.

    ```mlir
    %slot = kiln.acquire %keys : <2, <128x128xbf16, #swizzled>>
    ```
  }];
  let arguments = (ins Kiln_ChannelType:$channel);
  let results = (outs Kiln_TileType:$slot);
  let assemblyFormat = "$channel attr-dict `:` type($channel)";
}

def Kiln_AsyncCopyOp : Kiln_LoaderOp<"async_copy"> {
  let summary = "Starts a `kiln.load` into an acquired slot";
  let description = [{
    ```mlir
    kiln.async_copy %k[%b, %h, %column, %c0] into %slot : <?x?x?x128xbf16>, <128x128xbf16, #swizzled>
    ```
  }];
  let arguments = (ins Kiln_GlobalType:$tensor, Variadic<I32>:$offsets, Kiln_SharedTile:$slot,
                       OptionalAttr<Kiln_WindowAttr>:$window);
  let assemblyFormat = [{
    $tensor `[` $offsets `]` `into` $slot attr-dict `:` type($tensor) `,` type($slot)
  }];
  let hasVerifier = 1;
}

def Kiln_WriteOp : Kiln_Op<"write"> {
  let summary = "Fills an acquired slot, or a borrowed one, from registers";
  let description = [{
    Shared memory takes vectors, and the MMA operands that the consumers or the feeder compute.

    ```mlir
    kiln.write %ids into %slot : <1x128xi32, #lanes>, <1x128xi32, #linear>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_StoredTile:$slot);
  let assemblyFormat = "$tile `into` $slot attr-dict `:` type($tile) `,` type($slot)";
  let hasVerifier = 1;
}

def Kiln_CommitOp : Kiln_Op<"commit"> {
  let summary = "Hands a slot to its readers, once the copies into it have landed";
  let description = [{
    ```mlir
    kiln.commit %slot : <128x128xbf16, #swizzled>
    ```
  }];
  let arguments = (ins Kiln_SharedTile:$slot);
  let assemblyFormat = "$slot attr-dict `:` type($slot)";
  let hasVerifier = 1;
}

def Kiln_WaitOp : Kiln_ReaderOp<"wait", [Kiln_IsSlotOfChannel]> {
  let summary = "Waits until the channel's next slot is full";
  let description = [{
    ```mlir
    %k = kiln.wait %keys : <2, <128x128xbf16, #swizzled>>
    ```
  }];
  let arguments = (ins Kiln_ChannelType:$channel);
  let results = (outs Kiln_TileType:$slot);
  let assemblyFormat = "$channel attr-dict `:` type($channel)";
}

def Kiln_ReleaseOp : Kiln_ReaderOp<"release"> {
  let summary = "Gives a slot back to be filled again";
  let description = [{
    Every `kiln.async_mma` that reads the slot must have been awaited. An issuer's release takes
    effect once the MMAs that it has started are done.

    ```mlir
    kiln.release %k : <128x128xbf16, #swizzled>
    ```
  }];
  let arguments = (ins Kiln_StoredTile:$slot);
  let assemblyFormat = "$slot attr-dict `:` type($slot)";
  let hasVerifier = 1;
}

def Kiln_DrainOp : Kiln_Op<"drain"> {
  let summary = "Waits until every slot that this role has handed over is released";
  let description = [{
    ```mlir
    kiln.drain %scores : <1, <256x80xf32, #tmem>>
    ```
  }];
  let arguments = (ins Kiln_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict `:` type($channel)";
}

def Kiln_BarrierOp : Kiln_ConsumerOp<"barrier"> {
  let summary = "Waits for this thread's copies, and then for the whole block";
  let description = [{
    Without a producer, no channel op waits for anything. A commit or a release takes effect at the
    next barrier.

    ```mlir
    kiln.barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Kiln_SendOp : Kiln_RoleOp<"send"> {
  let summary = "Acquires a slot, fills it with scalars and commits it";
  let description = [{
    ```mlir
    kiln.send %found, %column to %notes : i1, i32 to <4, <1x2xi32, #linear>>
    ```
  }];
  let arguments = (ins Variadic<AnyTypeOf<[I1, I32, F32]>>:$values, Kiln_ChannelType:$channel);
  let assemblyFormat = "$values `to` $channel attr-dict `:` type($values) `to` type($channel)";
  let hasVerifier = 1;
}

def Kiln_ReceiveOp : Kiln_RoleOp<"receive"> {
  let summary = "Waits for a slot of scalars, reads them and releases it";
  let description = [{
    ```mlir
    %found, %column = kiln.receive %notes : <4, <1x2xi32, #linear>> -> i1, i32
    ```
  }];
  let arguments = (ins Kiln_ChannelType:$channel);
  let results = (outs Variadic<AnyTypeOf<[I1, I32, F32]>>:$values);
  let assemblyFormat = "$channel attr-dict `:` type($channel) `->` type($values)";
  let hasVerifier = 1;
}

//===------------------------------------------------------------------------------------------===//
// Asynchronous work in the consumers
//===------------------------------------------------------------------------------------------===//

def Kiln_AsyncMmaOp : Kiln_MatrixProductOp<"async_mma", [Kiln_Multiplies,
    OptionalTypesMatchWith<"the accumulator has the result's type", "result", "acc",
                           "::llvm::cast<::kiln::ir::PendingType>($_self).getTile()">]> {
  let summary = "Starts a `kiln.mma`";
  let description = [{
    MMAs complete in the order in which they start.

    ```mlir
    %pending = kiln.async_mma %q, %k transposed
        : <128x64xbf16, #swizzled>, <128x64xbf16, #swizzled> -> <<128x128xf32, #acc>>
    ```
  }];
  let results = (outs Kiln_PendingType:$result);
}

def Kiln_AwaitOp : Kiln_Op<"await", [Kiln_Multiplies, TypesMatchWith<"the result is the pending tile",
    "pending", "result", "::llvm::cast<::kiln::ir::PendingType>($_self).getTile()">]> {
  let summary = "Waits for an MMA, and lets the `newer` ones started since run on";
  let description = [{
    ```mlir
    %s = kiln.await %pending newer 1 : <<128x128xf32, #acc>>
    ```
  }];
  let arguments = (ins Kiln_PendingType:$pending, ConfinedAttr<I64Attr, [IntNonNegative]>:$newer);
  let results = (outs Kiln_TileType:$result);
  let assemblyFormat = "$pending `newer` $newer attr-dict `:` type($pending)";
}

def Kiln_TakeTurnOp : Kiln_ConsumerOp<"take_turn"> {
  let summary = "Waits until the previous consumer warpgroup has passed its turn";
  let description = [{
    The turn goes round the warpgroups, starting at the first. While one has the tensor cores,
    the others do their scalar work.

    ```mlir
    kiln.take_turn
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Kiln_PassTurnOp : Kiln_ConsumerOp<"pass_turn"> {
  let summary = "Lets the next consumer warpgroup take its turn";
  let description = [{
    ```mlir
    kiln.pass_turn
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Kiln_BufferOp : Kiln_Op<"buffer", [HasParent<"KernelOp">, MemoryEffects<[MemAlloc]>]> {
  let summary = "Declares shared memory for `kiln.async_store`, or names a tile in tensor memory";
  let description = [{
    ```mlir
    %staging = kiln.buffer at 196608 : <128x128xbf16, #swizzled>
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset);
  let results = (outs Kiln_StoredTile:$result);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` type($result)";
}

def Kiln_AsyncStoreOp : Kiln_Op<"async_store"> {
  let summary = "Starts a `kiln.store` that goes through shared memory and TMA";
  let description = [{
    Each warp uses only its own rows of the buffer, so warps never wait for each other. A buffer
    narrower than the tile is reused for one group of columns after another. Its element type does
    not matter, so stores of tiles with equally many rows can share one. Where the consumers split a
    tile's columns, their parts are stacked in the buffer.

    ```mlir
    kiln.async_store %o, %out[%b, %h, %row, %c0] via %staging
        : <128x128xbf16, #acc>, <?x?x?x128xbf16>, <128x128xbf16, #swizzled>
    ```
  }];
  let arguments = (ins Kiln_RegisterTile:$tile, Kiln_GlobalType:$tensor, Variadic<I32>:$offsets,
                       Kiln_SharedTile:$buffer, UnitAttr:$add);
  let assemblyFormat = [{
    (`add` $add^)? $tile `,` $tensor `[` $offsets `]` `via` $buffer attr-dict
    `:` type($tile) `,` type($tensor) `,` type($buffer)
  }];
  let hasVerifier = 1;
}

#endif // KILN_SCHEDULED_OPS_TD
