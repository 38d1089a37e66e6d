cmake_minimum_required(VERSION 3.25)

if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(cmake/Subproject.cmake)
  return()
endif()

# Kiln is built by the clang of its own LLVM, whatever builds the programs that use it.
find_program(CMAKE_C_COMPILER clang-22 REQUIRED)
find_program(CMAKE_CXX_COMPILER clang++-22 REQUIRED)
project(Kiln VERSION 0.1.0 LANGUAGES C CXX)

option(KILN_LIBRARY_ONLY "Build no programs, examples or tests" OFF)
option(KILN_BUILD_TESTS "Build Kiln's tests" ON)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers for Kiln's own code, as -fsanitize lists them")
option(KILN_FUZZ "Instrument it for libFuzzer" OFF)

include(cmake/Options.cmake)
include(cmake/StaticMLIR.cmake)
include(cmake/Layers.cmake)
include(cmake/Library.cmake)

if(NOT KILN_LIBRARY_ONLY)
  add_subdirectory(tools)
  add_subdirectory(examples)
  if(KILN_BUILD_TESTS)
    enable_testing()
    add_subdirectory(test)
  endif()
endif()
include(cmake/Install.cmake)
