# Kiln's folders are layers. The build refuses an include or a link that this table does not allow.

# One part of libkiln. Parts include each other's headers by their path from the project's root.
function(kiln_add_part name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  set_property(GLOBAL APPEND PROPERTY KILN_PARTS ${name})
  set_property(GLOBAL APPEND PROPERTY KILN_PARTS_OF_${layer} ${name})
endfunction()

# kiln_add_layer(<folder> [USES <layer>...] [CALLS <layer>...] [SEES_LLVM])
# A layer includes and links those that it USES. Those that it CALLS, it knows by public headers.
function(kiln_add_layer layer)
  cmake_parse_arguments(PARSE_ARGV 1 arg SEES_LLVM "" "USES;CALLS")
  add_subdirectory(${layer})

  get_property(own GLOBAL PROPERTY KILN_PARTS_OF_${layer})
  foreach(other ${layer} ${arg_USES} ${arg_CALLS})
    get_property(parts GLOBAL PROPERTY KILN_PARTS_OF_${other})
    list(APPEND allowed ${parts})
  endforeach()
  foreach(part IN LISTS own)
    get_target_property(links ${part} LINK_LIBRARIES)
    list(FILTER links INCLUDE REGEX ^kiln_)
    list(REMOVE_ITEM links ${allowed} kiln_mlir_headers)
    if(links)
      message(FATAL_ERROR "${part} links ${links}, which the layer ${layer} may not use")
    endif()
    list(APPEND objects $<TARGET_OBJECTS:${part}>)
  endforeach()

  # Linking the layer with only what it may use finds a call that no include or link declares.
  add_library(kiln_layer_${layer} MODULE ${objects})
  set_target_properties(kiln_layer_${layer} PROPERTIES
    LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/layers)
  target_link_libraries(kiln_layer_${layer} PRIVATE
    ${allowed} $<$<IN_LIST:kiln_runtime,${allowed}>:kiln_no_compiler>)
  target_link_options(kiln_layer_${layer} PRIVATE LINKER:--exclude-libs,ALL)
  if(NOT KILN_SANITIZE) # A sanitizer's own functions come from the program.
    target_link_options(kiln_layer_${layer} PRIVATE LINKER:--no-undefined)
  endif()

  set(folders kiln ${layer} ${arg_USES} $<$<BOOL:${arg_SEES_LLVM}>:llvm> $<$<BOOL:${arg_SEES_LLVM}>:mlir>)
  add_custom_command(TARGET kiln_layer_${layer} PRE_LINK VERBATIM
    COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check-includes ${PROJECT_SOURCE_DIR}/${layer} ${folders})
endfunction()

kiln_add_layer(support)
kiln_add_layer(dsl USES support)
kiln_add_layer(dialect SEES_LLVM)
kiln_add_layer(compiler USES support dsl dialect SEES_LLVM)
kiln_add_layer(emulator USES support)
kiln_add_layer(runtime USES support dsl emulator)
kiln_add_layer(kernels CALLS support dsl runtime)
kiln_add_layer(attention USES support dsl runtime kernels)
kiln_add_layer(capi USES support dsl runtime attention)
