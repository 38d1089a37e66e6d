add_subdirectory(emulator)

find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
find_path(KILN_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Needs compiler::compile from whatever links it: the compiler in libkiln, a fake in its own tests.
kiln_add_part(kiln_runtime
  buffer.cpp
  cache/digest.cpp
  cache/disk_cache.cpp
  device/cuda_context.cpp
  device/cuda_device.cpp
  device/cuda_driver.cpp
  device/cuda_gpus.cpp
  device/cuda_kept.cpp
  device/cuda_lanes.cpp
  device/cuda_memory.cpp
  device/cuda_modules.cpp
  device/cuda_pool.cpp
  device/cuda_supplier.cpp
  device/host_allocator.cpp
  device/ptx_jit.cpp
  export/consistency.cpp
  export/file.cpp
  export/json.cpp
  faults/faults.cpp
  jit.cpp
  kernel.cpp
  launcher.cpp
  operands.cpp
  overlap.cpp
  place.cpp
  recipes/builder.cpp
  recipes/runner.cpp
  support/files.cpp
  support/location.cpp
  support/stack.cpp
  targets.cpp
  workspace.cpp)
target_include_directories(kiln_runtime PRIVATE ${KILN_XXHASH_INCLUDE_DIR})
target_link_libraries(kiln_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS}
  kiln_dsl kiln_emulator PRIVATE nlohmann_json::nlohmann_json)
# The JSON library is large and slow to compile, so it is built apart, and for size.
set_source_files_properties(export/json.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -Oz)

# What host programs use on top of attention.
kiln_add_part(kiln_host
  c_api/allocator.cpp
  c_api/attention.cpp
  c_api/boundary.cpp
  c_api/builder.cpp
  c_api/call.cpp
  c_api/serving.cpp
  c_api/variants.cpp
  variants/operations.cpp
  variants/read.cpp
  variants/write.cpp)
target_link_libraries(kiln_host PUBLIC kiln_reference kiln_runtime)
set_property(SOURCE c_api/boundary.cpp PROPERTY COMPILE_DEFINITIONS
  KILN_VERSION="${PROJECT_VERSION}")
