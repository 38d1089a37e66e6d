add_subdirectory(probes)

set(h100_archive ${CMAKE_CURRENT_SOURCE_DIR}/probes/h100.tar.xz)
set(h100_folder ${CMAKE_CURRENT_BINARY_DIR}/h100)
file(ARCHIVE_EXTRACT INPUT ${h100_archive} DESTINATION ${h100_folder})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${h100_archive})

add_executable(emulator_test
  checks_test.cpp e4m3_test.cpp execution_test.cpp harness.cpp print_test.cpp probes_test.cpp
  tcgen05_checks_test.cpp tcgen05_snippet.cpp tcgen05_test.cpp tensor_maps_test.cpp
  global_races_test.cpp s8_tf32_test.cpp)
target_link_libraries(emulator_test PRIVATE probes GTest::gmock GTest::gtest_main)
target_compile_definitions(emulator_test PRIVATE KILN_H100_FOLDER="${h100_folder}")
target_compile_options(emulator_test PRIVATE -O0)
target_precompile_headers(emulator_test PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
add_test(NAME emulator COMMAND emulator_test)

add_library(attention_run STATIC attention_run.cpp)
target_link_libraries(attention_run PUBLIC kiln_capi kiln_compiler)

add_executable(emulator_mutation_test mutation_test.cpp)
target_link_libraries(emulator_mutation_test PRIVATE attention_run GTest::gtest_main)
add_test(NAME emulator_mutations COMMAND emulator_mutation_test --gtest_filter=-Sm100*)
if(NOT KILN_SANITIZE) # These take minutes there.
  add_test(NAME emulator_mutations_sm100 COMMAND emulator_mutation_test --gtest_filter=Sm100*Forward*)
  add_test(NAME emulator_mutations_sm100_rest
    COMMAND emulator_mutation_test --gtest_filter=Sm100*-*Forward*)
  set_property(TEST emulator_mutations_sm100_rest PROPERTY LABELS thorough)
endif()

add_executable(emulator_benchmark benchmark.cpp)
target_link_libraries(emulator_benchmark PRIVATE attention_run)
