# The two shared libraries. They have one API, and export only Kiln's own names.

add_library(kiln_newer_symbols OBJECT ${CMAKE_CURRENT_LIST_DIR}/newer_symbols.cpp)

# kiln_add_library(<target> <name after Kiln::> <part>...)
function(kiln_add_library target name)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  add_library(${target} SHARED)
  add_library(Kiln::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    LINKER_LANGUAGE CXX EXPORT_NAME ${name} LINK_DEPENDS ${exports})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  foreach(part IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${target} PRIVATE ${ARGN} kiln_newer_symbols)
  add_dependencies(${target} kiln_notices)
  target_link_options(${target} PRIVATE -fuse-ld=lld
    LINKER:-O2,--gc-sections,--as-needed,--icf=all,--build-id=sha1,--version-script=${exports})
endfunction()

# libkiln.so: every part, with LLVM linked in.
get_property(parts GLOBAL PROPERTY KILN_PARTS)
kiln_add_library(kiln kiln ${parts})

# libkiln_runtime.so: all but the compiler.
kiln_add_library(kiln_small runtime
  kiln_support kiln_dsl kiln_emulator kiln_runtime kiln_routines kiln_kernels kiln_attention
  kiln_capi)
target_link_libraries(kiln_small PRIVATE kiln_no_compiler)
set_property(TARGET kiln_small PROPERTY OUTPUT_NAME kiln_runtime)

# The library builds users' C++ files against the headers beside it, or beside its folder.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/kiln ${PROJECT_BINARY_DIR}/include/kiln SYMBOLIC)
