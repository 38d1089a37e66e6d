find_package(GTest REQUIRED)

# The tests of each layer that need no kernel to run. They are small, and so share one program.
add_executable(unit_test
  support/types_test.cpp
  dsl/derivative_test.cpp dsl/scalar_test.cpp dsl/tracing_test.cpp
  attention/arguments_test.cpp attention/dropout_test.cpp attention/reference_test.cpp
  attention/sequences_test.cpp attention/variants_test.cpp attention/division_test.cpp
  attention/survey_test.cpp)
target_link_libraries(unit_test PRIVATE kiln_attention kiln_no_compiler GTest::gmock_main)
target_precompile_headers(unit_test PRIVATE helpers/evaluate.h)
target_compile_options(unit_test PRIVATE -O0)
add_test(NAME unit COMMAND unit_test)

add_executable(import_test compiler/import_test.cpp)
target_link_libraries(import_test PRIVATE
  kiln_compiler kiln_attention kiln_mlir_headers GTest::gmock_main)
add_test(NAME import COMMAND import_test)

add_executable(kernels_test kernels/plan_work_test.cpp $<TARGET_OBJECTS:kiln_kernels>)
target_include_directories(kernels_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kernels_test PRIVATE kiln GTest::gmock_main)
target_compile_options(kernels_test PRIVATE -O0)
add_test(NAME kernels COMMAND kernels_test)

add_test(NAME traced_if_is_explained COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
  -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/dsl/traced_if.cpp)
set_property(TEST traced_if_is_explained PROPERTY PASS_REGULAR_EXPRESSION
  "use kiln::select.*traced_if.cpp:6|traced_if.cpp:6.*use kiln::select")

add_test(NAME wrong_include_is_refused
  COMMAND ${PROJECT_SOURCE_DIR}/cmake/check-includes ${PROJECT_SOURCE_DIR}/capi capi support dsl)
set_property(TEST wrong_include_is_refused PROPERTY PASS_REGULAR_EXPRESSION
  "#include \"runtime/.*may not include these")

add_subdirectory(e2e)
add_subdirectory(emulator)
add_subdirectory(fuzz)
add_subdirectory(host)
add_subdirectory(lit)
add_subdirectory(runtime)
add_subdirectory(tile_fuzz)
