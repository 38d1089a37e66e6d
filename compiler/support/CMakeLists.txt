kiln_add_part(kiln_ir_support Diagnostics.cpp Move.cpp Ordering.cpp Regions.cpp Roles.cpp Scalar.cpp Scratch.cpp
  SharedMemory.cpp Slice.cpp)
kiln_use_mlir(kiln_ir_support)
target_link_libraries(kiln_ir_support PUBLIC kiln_dialect MLIRTransformUtils)
