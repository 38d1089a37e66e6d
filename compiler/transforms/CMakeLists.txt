kiln_tablegen(kiln_transforms_tablegen Passes.td Passes.h.inc "-gen-pass-decls -name Transform")

kiln_add_part(kiln_transforms
  AllocateResources.cpp AssignChannels.cpp AssignFeeder.cpp AssignLayouts.cpp AssignStages.cpp
  AssignTensorMemory.cpp ChooseEngines.cpp CountVisible.cpp DeferExchanges.cpp ExpandMasks.cpp
  FillMmaWaits.cpp FoldDivisions.cpp FoldScales.cpp FuseMaps.cpp Loans.cpp NarrowIntegers.cpp
  OrderWork.cpp PadTiles.cpp PipelineLoops.cpp PlaceBarriers.cpp PlaceWaits.cpp PlanMasks.cpp
  PrefetchLoads.cpp SeparateMasks.cpp ShareRings.cpp SolveMasks.cpp SpecializeWarps.cpp
  SplitMaps.cpp Stages.cpp StreamTables.cpp UseSpareRoom.cpp VerifyProtocol.cpp)
kiln_use_mlir(kiln_transforms)
add_dependencies(kiln_transforms kiln_transforms_tablegen)
target_link_libraries(kiln_transforms PUBLIC kiln_planning MLIRAnalysis MLIRPass MLIRTransformUtils)
