find_program(KILN_LIT lit HINTS ${KILN_LLVM_PREFIX}/bin REQUIRED)
find_path(KILN_FILECHECK_DIR FileCheck REQUIRED NO_DEFAULT_PATH
  PATHS ${KILN_LLVM_PREFIX}/bin ${KILN_LLVM_PREFIX}/libexec/llvm)
# Without ptxas, the tests that need it are reported as skipped.
find_program(KILN_PTXAS ptxas PATHS /usr/local/cuda/bin)
if(KILN_PTXAS)
  set(ptxas ${KILN_PTXAS})
endif()

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

file(GLOB_RECURSE tests RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.mlir *.test)
list(FILTER tests EXCLUDE REGEX "^Inputs/")
function(kiln_add_lit_test name test target)
  add_test(NAME ${name} COMMAND ${KILN_LIT} --verbose --skip-test-time-recording
    --param target=${target} ${CMAKE_CURRENT_BINARY_DIR}/${test})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "UNSUPPORTED: Kiln" TIMEOUT 300)
endfunction()

foreach(test IN LISTS tests)
  kiln_add_lit_test(lit.${test} ${test} sm90)
endforeach()
foreach(target sm80 sm100)
  foreach(kernels attention backward gemm products serving variants)
    kiln_add_lit_test(lit.ptxas/${kernels}.test.${target} ptxas/${kernels}.test ${target})
  endforeach()
  set_property(TEST lit.ptxas/variants.test.${target} PROPERTY LABELS thorough)
endforeach()

add_test(NAME dialect_doc_is_current WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "tools/dialect-doc \"$0\" | diff docs/internals/dialect.md -" ${KILN_LLVM_PREFIX})
