include(GoogleTest)

add_library(kiln_fake_compiler OBJECT fake_compiler.cpp)
target_link_libraries(kiln_fake_compiler PUBLIC kiln_runtime GTest::gmock GTest::gtest_main)
target_compile_options(kiln_fake_compiler PUBLIC -O0)
target_precompile_headers(kiln_fake_compiler PRIVATE fake_compiler.h child.h)

function(kiln_add_runtime_test name)
  add_executable(runtime_${name} ${name}.cpp)
  target_link_libraries(runtime_${name} PRIVATE kiln_fake_compiler ${ARGN})
  target_precompile_headers(runtime_${name} REUSE_FROM kiln_fake_compiler)
  target_compile_options(runtime_${name} PRIVATE -fPIC) # As that header was built.
  target_link_options(runtime_${name} PRIVATE LINKER:--build-id)
  gtest_discover_tests(runtime_${name} TEST_PREFIX runtime. DISCOVERY_MODE PRE_TEST)
endfunction()

# The mocks have the real libraries' names, so they get a folder that no other program searches.
add_library(kiln_mock_driver SHARED mock/mock_driver.cpp)
target_link_libraries(kiln_mock_driver PRIVATE kiln_emulator)
target_link_options(kiln_mock_driver PRIVATE LINKER:--exclude-libs,ALL)
add_library(kiln_mock_ptx_compiler SHARED mock/mock_ptx_compiler.cpp)
target_include_directories(kiln_mock_ptx_compiler PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
set_target_properties(kiln_mock_driver PROPERTIES OUTPUT_NAME cuda)
set_target_properties(kiln_mock_ptx_compiler PROPERTIES OUTPUT_NAME nvidia-ptxjitcompiler)
set_target_properties(kiln_mock_driver kiln_mock_ptx_compiler PROPERTIES
  SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)

kiln_add_runtime_test(launch_test)
kiln_add_runtime_test(cache_test)
kiln_add_runtime_test(export_file_test kiln_capi)
kiln_add_runtime_test(cuda_test kiln_mock_driver kiln_mock_ptx_compiler)
kiln_add_runtime_test(workspace_test kiln_mock_driver)
kiln_add_runtime_test(cuda_api_test)
kiln_add_runtime_test(ptx_jit_test)

# Nothing refers to the mock compiler by name, and it must win over a real driver's.
target_link_options(runtime_cuda_test PRIVATE LINKER:--no-as-needed,--disable-new-dtags)
target_link_options(runtime_workspace_test PRIVATE LINKER:--disable-new-dtags)
target_sources(runtime_workspace_test PRIVATE overlap_test.cpp)
target_sources(runtime_cache_test PRIVATE heap_allocations.cpp)
target_sources(runtime_cuda_test PRIVATE
  allocator_test.cpp heap_allocations.cpp jobs_test.cpp targets_test.cpp)

# The real library, compiler and all, over the mock driver.
add_executable(runtime_warm_call_test
  warm_call_test.cpp endurance_test.cpp heap_allocations.cpp mixed_gpus_test.cpp
  prepare_backward_test.cpp routine_test.cpp)
target_include_directories(runtime_warm_call_test PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(runtime_warm_call_test PRIVATE -O0)
target_link_libraries(runtime_warm_call_test PRIVATE kiln kiln_mock_driver GTest::gmock_main)
target_link_options(runtime_warm_call_test PRIVATE LINKER:--disable-new-dtags)
gtest_discover_tests(runtime_warm_call_test TEST_PREFIX runtime. DISCOVERY_MODE PRE_TEST)

find_path(KILN_CUDA_INCLUDE_DIR cudaTypedefs.h PATHS /usr/local/cuda/include)
if(KILN_CUDA_INCLUDE_DIR)
  target_include_directories(runtime_cuda_api_test SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
  target_compile_definitions(runtime_cuda_api_test PRIVATE KILN_HAS_CUDA_HEADERS)
endif()
