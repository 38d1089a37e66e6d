#ifndef KILN_ATTRIBUTES_TD
#define KILN_ATTRIBUTES_TD

include "dialect/Dialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class Kiln_Attr<string name, string attrMnemonic> : AttrDef<Kiln_Dialect, name> {
  let mnemonic = attrMnemonic;
}

def Kiln_Axis : I32EnumAttr<"Axis", "a tile's axis",
    [I32EnumAttrCase<"Row", 0, "row">, I32EnumAttrCase<"Column", 1, "column">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_Role : I32EnumAttr<"Role", "what a group of warps does",
    [I32EnumAttrCase<"Producer", 0, "producer">, I32EnumAttrCase<"Issuer", 1, "issuer">,
     I32EnumAttrCase<"Corrector", 2, "corrector">, I32EnumAttrCase<"Consumer", 3, "consumer">,
     I32EnumAttrCase<"Copier", 4, "copier">, I32EnumAttrCase<"Feeder", 5, "feeder">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_Halved : I32EnumAttr<"Halved", "how a pair of blocks shares a tile",
    [I32EnumAttrCase<"None", 0, "none">, I32EnumAttrCase<"Rows", 1, "rows">,
     I32EnumAttrCase<"Columns", 2, "columns">]> {
  let cppNamespace = "::kiln::ir";
  let genSpecializedAttr = 0;
}

def Kiln_Combine : I32EnumAttr<"Combine", "how a value joins what memory holds",
    [I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"MaxAbs", 1, "max_abs">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_Reduction : I32EnumAttr<"Reduction", "how elements become one",
    [I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_Update : I32EnumAttr<"Update", "how an atomic changes a counter",
    [I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Count", 1, "count">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_Variance : I32EnumAttr<"Variance", "what a function of a row and a column depends on",
    [I32EnumAttrCase<"Uniform", 0, "uniform">, I32EnumAttrCase<"Row", 1, "row">,
     I32EnumAttrCase<"Column", 2, "column">, I32EnumAttrCase<"Diagonal", 3, "diagonal">,
     I32EnumAttrCase<"Element", 4, "element">]> {
  let cppNamespace = "::kiln::ir";
}

def Kiln_WindowAttr : Kiln_Attr<"Window", "window"> {
  let summary = "A rectangle within a tile";
  let description = [{
    ```mlir
    #kiln.window<64 by 512 at 0, 64>   // rows 0 to 63, and columns 64 to 575
    ```
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "int64_t":$row, "int64_t":$column);
  let builders = [AttrBuilder<(ins "Offset":$size, CArg<"Offset", "{}">:$first),
    [{ return $_get($_ctxt, size.row, size.column, first.row, first.column); }]>];
  let assemblyFormat = "`<` $rows `by` $columns `at` $row `,` $column `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    Offset getFirst() const { return {getRow(), getColumn()}; }
    Offset getSize() const { return {getRows(), getColumns()}; }
    Offset getEnd() const { return getFirst() + getSize(); }
  }];
}

def Kiln_DistributedAttr : Kiln_Attr<"Distributed", "distributed"> {
  let summary = "Spreads a tile over the registers of a role's threads";
  let description = [{
    Three lists of digits, least significant first, give the element that each (register, lane,
    warp) holds. `Layout.h` explains them with a worked table.

    ```mlir
    #kiln.distributed<registers = [2 by (0, 1), 2 by (8, 0), 16 by (0, 8)],
                      lanes = [4 by (0, 2), 8 by (1, 0)], warps = [4 by (16, 0)]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"Digit">:$registers, ArrayRefParameter<"Digit">:$lanes,
                        ArrayRefParameter<"Digit">:$warps);
  let assemblyFormat = [{
    `<` `registers` `=` custom<Digits>($registers) `,` `lanes` `=` custom<Digits>($lanes) `,`
        `warps` `=` custom<Digits>($warps) `>`
  }];
  let genVerifyDecl = 1;
}

def Kiln_SharedAttr : Kiln_Attr<"Shared", "shared"> {
  let summary = "Places a tile in shared memory";
  let description = [{
    With `swizzle = 0` the tile is row-major. With `swizzle = 128` it is cut into panels 128 bytes
    wide, the last one padded, and each row's 16-byte chunks are permuted by the row's number
    modulo 8. That is the form which TMA writes, and which the tensor cores and ldmatrix read
    without bank conflicts. If it is `halved`, each block of a pair holds half its rows or columns.
  }];
  let parameters = (ins "int64_t":$swizzle,
                        DefaultValuedParameter<"Halved", "Halved::None">:$halved);
  let builders = [AttrBuilder<(ins "int64_t":$swizzle),
    [{ return $_get($_ctxt, swizzle, Halved::None); }]>];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Kiln_TensorMemoryAttr : Kiln_Attr<"TensorMemory", "tmem"> {
  let summary = "Places a tile in sm100's tensor memory";
  let description = [{
    A block's rows are cut into pieces of `mma_rows`, which lie side by side from `column`, `width`
    32-bit columns apart. The pieces are dealt in order to `teams`, which never wait for each other.

    ```mlir
    #kiln.tmem<column = 256, width = 128, mma_rows = 128, teams = 2>
    ```
  }];
  let parameters = (ins "int64_t":$column, "int64_t":$width, "int64_t":$mma_rows, "int64_t":$teams);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Kiln_ScheduleAttr : Kiln_Attr<"Schedule", "schedule"> {
  let summary = "The choices from which the passes derive the scheduled form";
  let description = [{
    | Field | Meaning |
    |---|---|
    | `sm` | The target: 80, 86, 90 or 100. |
    | `consumers` | Warpgroups that hold the tiles in registers. They split a tile by rows, and by columns as far as it has too few rows. |
    | `split_columns` | On sm80, 2 to this power warps share each row, and split it by columns. |
    | `feeder` | On sm90, one more warpgroup computes the operands that a loop's MMAs take from shared memory. |
    | `stages` | Ring depth for tiles loaded in a tile loop. |
    | `outer_stages` | The most ring depth for tiles loaded once per work item. |
    | `lag` | 1: a tile loop's last MMA runs an iteration late. 2: so does its accumulator's update. |
    | `early_mmas` | 1: each MMA of a tile loop starts as soon as its operands allow. 2: they start in waves. 3: each wave keeps the traced order. |
    | `early_reads` | This many of a tile loop's staged vectors are read before its first MMA. |
    | `late_exchange` | An MMA whose operand the consumers exchange runs an iteration late. |
    | `early_lookups` | The table reads of a tile loop's gathers start an iteration ahead of their loads. |
    | `early_masks` | A partial tile's mask is found as bits. 1: while its MMA runs. 2: before that starts. |
    | `ping_pong` | Consumers take turns to issue MMAs. |
    | `dynamic_order` | Blocks draw work from a counter instead of striding over it. |
    | `register_operand` | A left operand loaded outside its MMA's loop may be kept in registers. |
    | `staged_store` | Stores go through up to this many panels of shared memory and TMA. |
    | `lazy_rescale` | A softmax keeps its old maximum until the new one is larger by 2 to this power. |
    | `polynomial_exp` | Eighths of a softmax's exponentials that are computed by FMAs. |
    | `exact_shift` | A softmax subtracts each row's maximum before it scales, so that its largest weight is exactly 1. |
    | `correction` | On sm100, warpgroups of their own rescale the accumulators. |
    | `pair` | On sm100, two blocks share each work item and each MMA. |
    | `fold_divisions` | What a division by a constant gives for a whole tile is computed once. |
    | `plan_bits` | A plan has two bits for each tile. With 0, the kernel searches summaries of the columns. |
    | `descending` | A loop that follows a plan's bits goes from the last tile to the first. |
    | `producer_registers` | Registers per producer thread; 0 lets the compiler choose. |
    | `occupancy` | On sm90, this many blocks share a multiprocessor's registers and shared memory. |
  }];
  let parameters = (ins
    DefaultValuedParameter<"int", "90">:$sm,
    DefaultValuedParameter<"int", "2">:$consumers,
    DefaultValuedParameter<"int", "0">:$split_columns,
    DefaultValuedParameter<"int", "0">:$feeder,
    DefaultValuedParameter<"int", "2">:$stages,
    DefaultValuedParameter<"int", "1">:$outer_stages,
    DefaultValuedParameter<"int", "0">:$lag,
    DefaultValuedParameter<"int", "0">:$early_mmas,
    DefaultValuedParameter<"int", "0">:$early_reads,
    DefaultValuedParameter<"int", "0">:$late_exchange,
    DefaultValuedParameter<"int", "0">:$early_lookups,
    DefaultValuedParameter<"int", "0">:$early_masks,
    DefaultValuedParameter<"int", "0">:$ping_pong,
    DefaultValuedParameter<"int", "0">:$dynamic_order,
    DefaultValuedParameter<"int", "0">:$register_operand,
    DefaultValuedParameter<"int", "0">:$staged_store,
    DefaultValuedParameter<"int", "0">:$lazy_rescale,
    DefaultValuedParameter<"int", "0">:$polynomial_exp,
    DefaultValuedParameter<"int", "0">:$exact_shift,
    DefaultValuedParameter<"int", "0">:$correction,
    DefaultValuedParameter<"int", "0">:$pair,
    DefaultValuedParameter<"int", "0">:$fold_divisions,
    DefaultValuedParameter<"int", "1">:$plan_bits,
    DefaultValuedParameter<"int", "0">:$descending,
    DefaultValuedParameter<"int", "0">:$producer_registers,
    DefaultValuedParameter<"int", "1">:$occupancy);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    Abilities getAbilities() const { return ir::getAbilities(getSm()); }
    /// Without a producer, the consumers load for themselves, and their MMAs are synchronous.
    bool hasProducer() const { return getAbilities().hasTma; }
    bool hasTensorMemory() const { return getAbilities().multiplier == Multiplier::Tcgen05; }
    bool wantsFeeder() const { return getFeeder() != 0 && getAbilities().multiplier == Multiplier::Wgmma; }
    /// How many blocks share a work item.
    int64_t getBlocks() const { return hasTensorMemory() && getPair() != 0 ? 2 : 1; }
    /// How many blocks must fit a multiprocessor together.
    int64_t getResidentBlocks() const { return getAbilities().multiplier == Multiplier::Wgmma ? getOccupancy() : 1; }
    /// How many warps share a row. wgmma and tcgen05 decide that for themselves.
    int64_t getRowSharers() const { return hasProducer() ? 1 : 1 << getSplitColumns(); }
    /// Among how many warpgroups a matrix of this height has its columns divided. Each takes rows in
    /// blocks of 64, and tensor memory is divided only by rows.
    int64_t getColumnGroups(int64_t rows) const {
      if (rows == 1 || hasTensorMemory() || getRowSharers() > 1)
        return 1;
      return getConsumers() / std::gcd<int64_t>(getConsumers(), (rows + 63) / 64);
    }
    /// Consumers that load for themselves look only one tile ahead.
    int64_t getRingDepth() const { return hasProducer() ? getStages() : std::min(getStages(), 2); }
  }];
}

#endif // KILN_ATTRIBUTES_TD
