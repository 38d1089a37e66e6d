find_package(CLI11 REQUIRED)

add_executable(kiln_program
  attention_tensors.cpp catalog.cpp commands.cpp main.cpp saved.cpp selftest.cpp
  serving_calls.cpp values.cpp workload.cpp routines.cpp)
set_target_properties(kiln_program PROPERTIES OUTPUT_NAME kiln)
target_compile_definitions(kiln_program PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_include_directories(kiln_program PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_program PRIVATE kiln CLI11::CLI11)
# CLI11 is slow to optimize, and parsing arguments is never slow.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
