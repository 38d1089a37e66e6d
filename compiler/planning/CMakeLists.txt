kiln_add_part(kiln_planning
  Congruences.cpp HostBounds.cpp Intervals.cpp Lists.cpp MaskFunction.cpp Plan.cpp Planners.cpp
  Search.cpp Simt.cpp Spans.cpp Unions.cpp)
kiln_use_mlir(kiln_planning)
target_link_libraries(kiln_planning PUBLIC kiln_analysis MLIRNVVMDialect)
