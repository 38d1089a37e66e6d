# The tutorial's blocks of C++, with its line numbers.
add_custom_command(OUTPUT tutorial.h DEPENDS ${PROJECT_SOURCE_DIR}/docs/guides/tutorial.md VERBATIM
  COMMAND sed -n -e "/^```cpp$/,/^```$/!s/.*//" -e "s/^```.*//" -e "w tutorial.h"
    ${PROJECT_SOURCE_DIR}/docs/guides/tutorial.md)

# The harness fills and compares every element, so unlike the tests it is worth optimizing.
add_library(e2e_harness OBJECT gradients.cpp harness.cpp serving_call.cpp)
target_include_directories(e2e_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(e2e_harness PUBLIC kiln GTest::gmock)

# One suite for the emulator and the GPU: it runs on the best device that it finds.
add_executable(e2e_test
  backward_calls_test.cpp backward_edge_cases_test.cpp backward_shapes_test.cpp
  backward_training_test.cpp backward_variants_test.cpp variant_cases.cpp
  caching_test.cpp edge_cases_test.cpp errors_test.cpp gemm_test.cpp main.cpp
  own_kernels_test.cpp random_variants_test.cpp scalars_test.cpp schedules_test.cpp shapes_test.cpp
  indices_test.cpp sparsity_test.cpp variants_test.cpp
  ../capi/calls_test.cpp ../capi/builder_test.cpp
  export_test.cpp saved_variants_test.cpp streams_test.cpp
  fp8_test.cpp serving_bad_input_test.cpp serving_decode_test.cpp
  serving_packed_test.cpp serving_plans_test.cpp
  cache_append_test.cpp cascade_test.cpp merge_test.cpp quantize_test.cpp
  dropout_seed_test.cpp hidden_blocks_test.cpp large_scores_test.cpp stray_reads_test.cpp
  backward_parts_test.cpp explain_test.cpp large_masks_test.cpp planners_test.cpp
  lists_test.cpp orders_test.cpp short_sequences_test.cpp
  tile_effects_test.cpp tile_products_test.cpp tile_shapes_test.cpp tile_values_test.cpp
  float32_test.cpp max_scores_test.cpp
  example_kernels_test.cpp fuzz_test.cpp pipelining_test.cpp tutorial.h)
target_include_directories(e2e_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(e2e_test PRIVATE e2e_harness)
target_precompile_headers(e2e_test PRIVATE harness.h)
# The time goes into libkiln, and the tests compile faster so.
target_compile_options(e2e_test PRIVATE -O0)

# The shards of one run share their kernels, in a cache that starts empty.
set(shared_cache ${CMAKE_CURRENT_BINARY_DIR}/shared-cache)
add_test(NAME e2e_empty_cache COMMAND ${CMAKE_COMMAND} -E rm -rf ${shared_cache})
set_property(TEST e2e_empty_cache PROPERTY FIXTURES_SETUP e2e_cache)

# An empty `target` is the device's own. A shard takes every n-th test, so each samples the whole
# suite. Those after the first `quick` are left to `tools/dev test-all`.
function(kiln_add_e2e_test program name target quick shards filter)
  math(EXPR last_shard "${shards} - 1")
  foreach(shard RANGE ${last_shard})
    add_test(NAME ${name}_${shard} COMMAND ${program} --gtest_filter=${filter})
    set_property(TEST ${name}_${shard} PROPERTY ENVIRONMENT
      KILN_TARGET=${target} GTEST_TOTAL_SHARDS=${shards} GTEST_SHARD_INDEX=${shard}
      KILN_E2E_HAS_CACHE=1 KILN_CACHE_DIR=${shared_cache}/${name})
    set_property(TEST ${name}_${shard} PROPERTY FIXTURES_REQUIRED e2e_cache)
    if(shard GREATER_EQUAL quick)
      set_property(TEST ${name}_${shard} PROPERTY LABELS thorough)
    endif()
  endforeach()
endfunction()

if(KILN_SANITIZE)
  # These reach most of the code in a fraction of the time.
  kiln_add_e2e_test(e2e_test e2e "" 2 2
    -*HeadDims*:*Lengths*:Random*:*Variants*:Serving*:Fp8*:Backward*:Fuzz*)
  foreach(target sm80 sm90 sm100)
    kiln_add_e2e_test(e2e_test fuzz_${target} ${target} 1 1 Fuzz.*:Export.PagesAnd*)
  endforeach()
else()
  kiln_add_e2e_test(e2e_test e2e "" 4 4 *)
  kiln_add_e2e_test(e2e_test e2e_sm80 sm80 1 4 *)
  kiln_add_e2e_test(e2e_test e2e_sm100 sm100 1 4 *)
  foreach(shard RANGE 3)
    set_property(TEST e2e_sm80_${shard} APPEND PROPERTY ENVIRONMENT KILN_TEST_FIRST_SEED=24)
    set_property(TEST e2e_sm100_${shard} APPEND PROPERTY ENVIRONMENT KILN_TEST_FIRST_SEED=48)
  endforeach()
  # sm86 differs from sm80 only where shared memory is short.
  kiln_add_e2e_test(e2e_test e2e_sm86 sm86 1 2
    *HeadDims*:*LatentDims*:Fp8Cache.InPages:*Fp8Dims*:Examples.*:Fuzz.*)
endif()

foreach(example custom_mask fused_gemm kernel_speed training)
  add_test(NAME example_${example} COMMAND ${example})
  set_property(TEST example_${example} PROPERTY ENVIRONMENT
    KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()

add_test(NAME figures_are_current WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND python3 tools/bench/publish.py --check)
add_test(NAME gallery_is_current
  COMMAND sh -c "\"$0\" | diff \"$1\" -" $<TARGET_FILE:gallery> ${PROJECT_SOURCE_DIR}/docs/reference/gallery.md)
