find_package(nlohmann_json 3.11 REQUIRED)

kiln_add_part(kiln_runtime
  buffer.cpp faults.cpp jit.cpp jobs.cpp kernel.cpp launcher.cpp operands.cpp overlap.cpp place.cpp
  targets.cpp workspace.cpp
  cache/disk_cache.cpp
  device/cuda_context.cpp device/cuda_device.cpp device/cuda_driver.cpp device/cuda_gpus.cpp
  device/cuda_kept.cpp device/cuda_lanes.cpp device/cuda_memory.cpp device/cuda_modules.cpp
  device/cuda_pool.cpp device/cuda_supplier.cpp device/ptx_jit.cpp
  export/consistency.cpp export/file.cpp export/json.cpp
  recipes/builder.cpp recipes/runner.cpp)
target_link_libraries(kiln_runtime PUBLIC kiln_dsl kiln_emulator
  PRIVATE nlohmann_json::nlohmann_json)
# The JSON library is large and slow to compile, so it is built apart, and for size.
set_source_files_properties(export/json.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -Oz)

# This part includes the tile language, some of whose names the rest of the runtime has for other
# things. Most of it runs once, so it is built for size.
kiln_add_part(kiln_routines
  routines/answer.cpp routines/build.cpp routines/definition.cpp routines/file.cpp
  routines/process.cpp routines/report.cpp routines/request.cpp routines/routine.cpp
  routines/sizes.cpp routines/source.cpp)
target_link_libraries(kiln_routines PUBLIC kiln_runtime)
target_compile_options(kiln_routines PRIVATE -Oz)

# Whatever links the runtime also supplies dsl/compile.h: the compiler, this, or a test's fake.
add_library(kiln_no_compiler OBJECT no_compiler.cpp)
target_link_libraries(kiln_no_compiler PRIVATE kiln_dsl)
