find_path(KILN_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(probes STATIC kernel_probes.cpp probe.cpp scalar_probes.cpp)
target_include_directories(probes PRIVATE ${KILN_XXHASH_INCLUDE_DIR})
target_link_libraries(probes PUBLIC kiln_emulator)

# Recording needs nvcc, and then an H100. Comparing with the record needs neither.
add_executable(record_probes EXCLUDE_FROM_ALL record.cpp)
target_link_libraries(record_probes PRIVATE probes kiln_runtime kiln_no_compiler)
find_program(KILN_NVCC nvcc PATHS /usr/local/cuda/bin)
if(KILN_NVCC)
  set(ptx ${PROJECT_BINARY_DIR}/probe_kernels.ptx)
  add_custom_command(OUTPUT ${ptx} DEPENDS kernels.cu arguments.h
    COMMAND ${KILN_NVCC} -std=c++20 -arch=sm_90a -ptx -o ${ptx} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
  add_custom_target(probe_kernels DEPENDS ${ptx})
  add_dependencies(record_probes probe_kernels)
endif()
