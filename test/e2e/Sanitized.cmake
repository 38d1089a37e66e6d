# e2e_sanitized_test: the same tests, with ASan and UBSan in the runtime and the emulator. It shares
# every other object with e2e_test, and so takes a quarter of the time of a KILN_SANITIZE build.

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_executable(e2e_sanitized_test $<TARGET_OBJECTS:e2e_test>)
set_property(TARGET e2e_sanitized_test PROPERTY LINKER_LANGUAGE CXX)
target_link_options(e2e_sanitized_test PRIVATE ${sanitizers} LINKER:--gc-sections,--build-id)

get_property(parts GLOBAL PROPERTY KILN_PARTS)
# With stdc++ first, none of its templates pulls in a second, unsanitized copy of an object.
target_link_libraries(e2e_sanitized_test PRIVATE stdc++ ${parts} GTest::gmock)
foreach(part IN LISTS parts)
  if(part MATCHES "^kiln_(emulator|runtime|support)$")
    get_target_property(folder ${part} SOURCE_DIR)
    get_target_property(sources ${part} SOURCES)
    list(TRANSFORM sources PREPEND ${folder}/)
    add_library(${part}_sanitized OBJECT ${sources})
    target_include_directories(${part}_sanitized PRIVATE
      $<TARGET_PROPERTY:${part},INCLUDE_DIRECTORIES>)
    target_compile_options(${part}_sanitized PRIVATE -O1 -gline-tables-only ${sanitizers})
    string(APPEND part _sanitized)
  endif()
  target_sources(e2e_sanitized_test PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()
