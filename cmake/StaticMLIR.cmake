# Finds MLIR 22 and makes its targets link LLVM's static libraries, so that libkiln.so needs no
# LLVM at run time and cannot clash with another one in the same process.

find_package(MLIR REQUIRED CONFIG HINTS ${KILN_LLVM_PREFIX}/lib/cmake/mlir)

add_library(kiln_static_llvm INTERFACE)
target_link_libraries(kiln_static_llvm INTERFACE LLVMPasses LLVMFrontendOpenMP)
foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(dependencies ${target} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(TRANSFORM dependencies REPLACE "^LLVM$" kiln_static_llvm)
    set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES ${dependencies})
  endif()
endforeach()
set_property(TARGET LLVMSupport PROPERTY INTERFACE_LINK_LIBRARIES
  LLVMDemangle ${KILN_zlib_FILE} ${KILN_zstd_FILE})

add_library(kiln_mlir_headers INTERFACE)
target_include_directories(kiln_mlir_headers SYSTEM INTERFACE
  ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/generated)

# MLIR's headers take 15 s to parse, so every part that needs them shares one precompiled header.
add_library(kiln_mlir_pch OBJECT ${CMAKE_CURRENT_LIST_DIR}/mlir_pch.cpp)
target_link_libraries(kiln_mlir_pch PRIVATE kiln_mlir_headers)
target_precompile_headers(kiln_mlir_pch PRIVATE ${CMAKE_CURRENT_LIST_DIR}/mlir_pch.h)
# The time goes into MLIR's own libraries, so Kiln's passes gain nothing from -O2.
target_compile_options(kiln_mlir_headers INTERFACE -O1)

function(kiln_use_mlir target)
  target_link_libraries(${target} PRIVATE kiln_mlir_headers)
  target_precompile_headers(${target} REUSE_FROM kiln_mlir_pch)
endfunction()

# kiln_tablegen(<target> <file.td> <output> <flags> [<output> <flags>]...) writes each output to
# the generated folder's copy of the current one. Flags are one space-separated string.
function(kiln_tablegen target source)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(folder ${PROJECT_BINARY_DIR}/generated/${folder})
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    add_custom_command(OUTPUT ${folder}/${output}
      COMMAND ${KILN_LLVM_PREFIX}/bin/mlir-tblgen ${flags} ${includes} -I${PROJECT_SOURCE_DIR}
        ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed
        -o ${folder}/${output} -d ${folder}/${output}.d
      DEPENDS ${source} DEPFILE ${folder}/${output}.d)
    list(APPEND outputs ${folder}/${output})
  endwhile()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
