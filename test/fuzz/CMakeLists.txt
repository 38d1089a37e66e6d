# Every build compiles this, so that it keeps up; only one with KILN_FUZZ can link it.
add_library(fuzzed_parsers OBJECT parsers.cpp)
target_link_libraries(fuzzed_parsers PUBLIC kiln_capi)

if(KILN_FUZZ)
  add_executable(fuzz_parsers $<TARGET_OBJECTS:kiln_no_compiler>)
  target_link_libraries(fuzz_parsers PRIVATE fuzzed_parsers)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
endif()
