add_subdirectory(import)
add_subdirectory(support)
add_subdirectory(analysis)
add_subdirectory(planning)
add_subdirectory(transforms)
add_subdirectory(codegen)

kiln_add_part(kiln_compiler Compiler.cpp Pipeline.cpp)
kiln_use_mlir(kiln_compiler)
target_link_libraries(kiln_compiler PUBLIC kiln_codegen kiln_import kiln_transforms
  MLIRLLVMIRTransforms MLIRTransforms)
