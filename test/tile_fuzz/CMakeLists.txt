add_executable(tile_fuzz_test draw.cpp interpret.cpp launch.cpp program.cpp tile_fuzz_test.cpp)
target_include_directories(tile_fuzz_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tile_fuzz_test PRIVATE kiln GTest::gtest_main)
# The time goes into libkiln and the interpreter, and the rest compiles faster so.
target_compile_options(tile_fuzz_test PRIVATE -O0)
set_source_files_properties(interpret.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)

# Each target has seeds of its own.
foreach(generation 80 90 100)
  add_test(NAME tile_fuzz_sm${generation} COMMAND tile_fuzz_test)
  set_property(TEST tile_fuzz_sm${generation} PROPERTY ENVIRONMENT KILN_TARGET=sm${generation}
    KILN_TEST_FIRST_SEED=${generation}00 KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()
