# Finds LLVM 22 and its clang, which builds Kiln whatever builds the programs that use it.

function(kiln_expect found what)
  if(NOT found)
    execute_process(COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../tools/toolchain explain
      OUTPUT_VARIABLE advice)
    # CMake breaks the lines of a message, commands included, unless they are indented.
    string(REPLACE "\n" "\n " advice "\n${advice}")
    message(FATAL_ERROR "Cannot find ${what}.${advice}")
  endif()
endfunction()

function(kiln_check_llvm_config is_fit program)
  execute_process(COMMAND ${program} --version --prefix OUTPUT_VARIABLE answer ERROR_QUIET)
  string(REGEX MATCH "^22\\.[^\n]*\n([^\n]*)" is_22 "${answer}")
  if(NOT is_22 OR NOT EXISTS "${CMAKE_MATCH_1}/lib/cmake/mlir")
    set(${is_fit} FALSE PARENT_SCOPE)
  endif()
endfunction()

# What `tools/dev` has installed from conda-forge comes first, and needs no activating.
find_program(KILN_LLVM_CONFIG NAMES llvm-config-22 llvm-config NAMES_PER_DIR
  HINTS ${CMAKE_CURRENT_SOURCE_DIR}/build/toolchain/bin VALIDATOR kiln_check_llvm_config)
kiln_expect("${KILN_LLVM_CONFIG}" "LLVM 22 with MLIR")
execute_process(COMMAND ${KILN_LLVM_CONFIG} --prefix
  OUTPUT_VARIABLE KILN_LLVM_PREFIX OUTPUT_STRIP_TRAILING_WHITESPACE)
# A conda environment has the other dependencies under the same prefix.
list(APPEND CMAKE_PREFIX_PATH ${KILN_LLVM_PREFIX})

cmake_path(GET KILN_LLVM_CONFIG PARENT_PATH llvm_programs)
find_program(CMAKE_C_COMPILER clang-22 HINTS ${llvm_programs} NO_CMAKE_PATH)
find_program(CMAKE_CXX_COMPILER clang++-22 HINTS ${llvm_programs} NO_CMAKE_PATH)
kiln_expect("${CMAKE_CXX_COMPILER}" clang++-22)
find_program(KILN_LLD ld.lld)
kiln_expect("${KILN_LLD}" ld.lld)
