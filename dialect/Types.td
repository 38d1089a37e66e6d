#ifndef KILN_TYPES_TD
#define KILN_TYPES_TD

include "dialect/Attributes.td"

class Kiln_Type<string name, string typeMnemonic> : TypeDef<Kiln_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Kiln_GlobalType : Kiln_Type<"Global", "tensor"> {
  let summary = "tensor in global memory";
  let description = [{
    Strides, and extents written `?`, are known at launch: `!kiln.tensor<?x?x?x128xbf16>`.
    An `i1` element takes one byte.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let builders = [TypeBuilderWithInferredContext<
    (ins "::llvm::ArrayRef<int64_t>":$shape, "::mlir::Type":$elementType),
    [{ return $_get(elementType.getContext(), shape, elementType); }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return static_cast<int64_t>(getShape().size()); }
  }];
}

def Kiln_TileType : Kiln_Type<"Tile", "tile"> {
  let summary = "tile";
  let description = [{
    A small matrix held on chip: `!kiln.tile<128x64xf32>`. Vectors are tiles with one row or one
    column. Once layouts are assigned the type also says where the elements are, with
    `#kiln.distributed`, `#kiln.shared` or `#kiln.tmem`.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "::mlir::Type":$elementType,
                        "::mlir::Attribute":$layout);
  let builders = [TypeBuilderWithInferredContext<
    (ins "int64_t":$rows, "int64_t":$columns, "::mlir::Type":$elementType,
         CArg<"::mlir::Attribute", "{}">:$layout),
    [{ return $_get(elementType.getContext(), rows, columns, elementType, layout); }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getExtent(Axis axis) const { return axis == Axis::Row ? getRows() : getColumns(); }
    Offset getShape() const { return {getRows(), getColumns()}; }
    TileType withShape(Offset shape) const {
      return get(shape.row, shape.column, getElementType(), getLayout());
    }
    bool hasShapeOf(TileType other) const {
      return getRows() == other.getRows() && getColumns() == other.getColumns();
    }
    bool isShared() const { return ::llvm::isa_and_present<SharedAttr>(getLayout()); }
    bool isSwizzled() const {
      return isShared() && ::llvm::cast<SharedAttr>(getLayout()).getSwizzle() != 0;
    }
    bool isInRegisters() const { return !isShared() && !getTensorMemory(); }
    TensorMemoryAttr getTensorMemory() const {
      return ::llvm::dyn_cast_if_present<TensorMemoryAttr>(getLayout());
    }
    DistributedAttr getDistribution() const {
      return ::llvm::dyn_cast_if_present<DistributedAttr>(getLayout());
    }
    TileType withElement(::mlir::Type element) const {
      return get(getRows(), getColumns(), element, getLayout());
    }
    TileType withLayout(::mlir::Attribute layout) const {
      return get(getRows(), getColumns(), getElementType(), layout);
    }
  }];
}

def Kiln_SoftmaxType : Kiln_Type<"Softmax", "softmax"> {
  let summary = "online-softmax state";
  let description = [{
    A running maximum and sum for each row of the given column vector. The state is opaque because
    a row's sum stays spread over threads until `kiln.softmax_finish`.
  }];
  let parameters = (ins "TileType":$vector);
  let builders = [TypeBuilderWithInferredContext<(ins "TileType":$vector),
    [{ return $_get(vector.getContext(), vector); }]>];
  let assemblyFormat = "`<` $vector `>`";
  let genVerifyDecl = 1;
}

def Kiln_TilesType : Kiln_Type<"Tiles", "tiles"> {
  let summary = "ascending sequence of column ranges";
  let description = [{ Ranges of `width` columns each that do not overlap: `!kiln.tiles<128>`. }];
  let parameters = (ins "int64_t":$width);
  let assemblyFormat = "`<` $width `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Every range starts at a multiple of this, which keeps TMA reads of its columns aligned.
    int64_t getAlignment() const { return std::gcd(getWidth(), 16); }
  }];
}

def Kiln_ChannelType : Kiln_Type<"Channel", "channel"> {
  let summary = "channel";
  let description = [{
    A ring of `depth` slots in shared memory, filled by one role and read by every warp of some
    others in the same order: `!kiln.channel<2, <128x64xbf16, #kiln.shared<swizzle = 128>>>`.
    A channel of tensor memory has one slot, which the issuer lends to one role.
  }];
  let parameters = (ins "int64_t":$depth, "TileType":$slot);
  let builders = [TypeBuilderWithInferredContext<(ins "int64_t":$depth, "TileType":$slot),
    [{ return $_get(slot.getContext(), depth, slot); }]>];
  let assemblyFormat = "`<` $depth `,` $slot `>`";
  let genVerifyDecl = 1;
}

def Kiln_PendingType : Kiln_Type<"Pending", "pending"> {
  let summary = "MMA result in flight";
  let description = [{ Registers that the tensor cores still write. Only `kiln.await` takes one. }];
  let parameters = (ins "TileType":$tile);
  let builders = [TypeBuilderWithInferredContext<(ins "TileType":$tile),
    [{ return $_get(tile.getContext(), tile); }]>];
  let assemblyFormat = "`<` $tile `>`";
}

def Kiln_Scalar : AnyTypeOf<[I1, I8, I32, I64, F8E4M3FN, F16, BF16, F32, F64]>;

class Kiln_TileWhere<string condition, string summary> : Type<
  And<[Kiln_TileType.predicate, CPred<condition>]>, summary, "::kiln::ir::TileType">;
def Kiln_SharedTile : Kiln_TileWhere<
  "::llvm::cast<::kiln::ir::TileType>($_self).isShared()", "tile in shared memory">;
def Kiln_RegisterTile : Kiln_TileWhere<
  "::llvm::cast<::kiln::ir::TileType>($_self).isInRegisters()", "tile in registers">;
def Kiln_TensorMemoryTile : Kiln_TileWhere<
  "::llvm::cast<::kiln::ir::TileType>($_self).getTensorMemory()", "tile in tensor memory">;
def Kiln_StoredTile : Kiln_TileWhere<
  "!::llvm::cast<::kiln::ir::TileType>($_self).isInRegisters()", "tile in shared or tensor memory">;
def Kiln_Accumulator : Kiln_TileWhere<
  "!::llvm::cast<::kiln::ir::TileType>($_self).isShared()", "tile in registers or tensor memory">;

def Kiln_IsSlotOfChannel : TypesMatchWith<"the result is a slot of the channel", "channel", "slot",
    "::llvm::cast<::kiln::ir::ChannelType>($_self).getSlot()">;

#endif // KILN_TYPES_TD
