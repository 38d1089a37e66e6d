// The passes from the sequential form to the scheduled one, in the order in which they run.

include "mlir/Pass/PassBase.td"

class Kiln_Pass<string name> : Pass<name, "::kiln::ir::KernelOp">;

def CountVisible : Kiln_Pass<"kiln-count-visible"> {
  let summary = "Count and index the columns that a mask may show, in closed form";
}

def FuseMaps : Kiln_Pass<"kiln-fuse-maps"> {
  let summary = "Merge chains of elementwise maps into single scalar functions";
}

def FoldScales : Kiln_Pass<"kiln-fold-scales"> {
  let summary = "Merge the factors that multiply every element of a tile";
}

def ChooseEngines : Kiln_Pass<"kiln-choose-engines"> {
  let summary = "Choose for each load between TMA, cp.async and direct loads";
}

def PadTiles : Kiln_Pass<"kiln-pad-tiles"> {
  let summary = "Grow every tile to a shape that the threads and the tensor cores can take";
}

def AssignChannels : Kiln_Pass<"kiln-assign-channels"> {
  let summary = "Give every load a ring in shared memory";
}

def SolveMasks : Kiln_Pass<"kiln-solve-masks"> {
  let summary = "Find the tiles of affine masks in closed form";
}

def PlanMasks : Pass<"kiln-plan-masks", "::mlir::ModuleOp"> {
  let summary = "Generate kernels that find the tiles of any other mask";
  let dependentDialects = ["::mlir::NVVM::NVVMDialect"];
}

def ExpandMasks : Kiln_Pass<"kiln-expand-masks"> {
  let summary = "Mask partial tiles only, with bit masks where a row sees ranges of columns";
}

def FoldDivisions : Kiln_Pass<"kiln-fold-divisions"> {
  let summary = "Take out of each division by a constant what is the same all over a tile";
}

def StreamTables : Kiln_Pass<"kiln-stream-tables"> {
  let summary = "Fetch by TMA the tables that a map reads by row and column";
}

def NarrowIntegers : Pass<"kiln-narrow-integers"> {
  let summary = "Compute in 32 bits wherever that provably gives the same value";
}

def SplitMaps : Kiln_Pass<"kiln-split-maps"> {
  let summary = "Compute once per row, column or diagonal what does not vary by element";
}

def SeparateMasks : Kiln_Pass<"kiln-separate-masks"> {
  let summary = "Find a partial tile's mask apart from the tile, so that it need not wait for an MMA";
}

def AssignFeeder : Kiln_Pass<"kiln-assign-feeder"> {
  let summary = "On sm90, give the computed operands of MMAs to a warpgroup of their own";
}

def ShareRings : Kiln_Pass<"kiln-share-rings"> {
  let summary = "Let tiles that are never live together share a ring, if shared memory is short";
}

def UseSpareRoom : Kiln_Pass<"kiln-use-spare-room"> {
  let summary = "Spend the shared memory and registers that are left on the schedule's upper limits";
}

def AssignLayouts : Kiln_Pass<"kiln-assign-layouts"> {
  let summary = "Spread every register tile over threads";
}

def AssignTensorMemory : Kiln_Pass<"kiln-assign-tensor-memory"> {
  let summary = "On sm100, put the results and left operands of MMAs in tensor memory";
}

def OrderWork : Kiln_Pass<"kiln-order-work"> {
  let summary = "Turn the work loop into the loop of a persistent block";
}

def AssignStages : Kiln_Pass<"kiln-assign-stages"> {
  let summary = "Give each op of a tile loop a stage and a place in the order";
}

def DeferExchanges : Kiln_Pass<"kiln-defer-exchanges"> {
  let summary = "Let an MMA take the tile that the consumers exchanged a round before";
}

def PipelineLoops : Kiln_Pass<"kiln-pipeline-loops"> {
  let summary = "Expand each tile loop's stages into a prologue, a while loop and an epilogue";
}

def FillMmaWaits : Kiln_Pass<"kiln-fill-mma-waits"> {
  let summary = "Move what follows a pipelined loop to where it runs under the last MMA";
}

def SpecializeWarps : Kiln_Pass<"kiln-specialize-warps"> {
  let summary = "Split a kernel into the roles of its warps";
}

def PlaceWaits : Kiln_Pass<"kiln-place-waits"> {
  let summary = "Make MMAs asynchronous, and place their waits, releases and turns";
}

def PrefetchLoads : Kiln_Pass<"kiln-prefetch-loads"> {
  let summary = "On sm80, start each load well before it is needed";
}

def PlaceBarriers : Kiln_Pass<"kiln-place-barriers"> {
  let summary = "On sm80, put a barrier wherever a warp depends on the others";
}

def VerifyProtocol : Kiln_Pass<"kiln-verify-protocol"> {
  let summary = "Check that the roles use their channels, MMAs and turns consistently";
}

def AllocateResources : Kiln_Pass<"kiln-allocate-resources"> {
  let summary = "Lay out shared memory and split the register file between the roles";
}
