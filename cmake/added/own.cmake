set(routine_sources answer.cpp build.cpp definition.cpp file.cpp process.cpp report.cpp request.cpp
  routine.cpp sizes.cpp source.cpp)
list(TRANSFORM routine_sources PREPEND runtime/routines/)
# A part of the runtime's layer. It is apart because it includes the tile language, some of whose
# names the rest of the runtime has for other things. Most of it runs once, so it is built for size.
kiln_add_part(kiln_routines ${routine_sources})
target_link_libraries(kiln_routines PUBLIC kiln_runtime)
target_compile_options(kiln_routines PRIVATE -Os)
foreach(library kiln kiln_small)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:kiln_routines>)
endforeach()
target_sources(kiln_capi PRIVATE capi/routine.cpp)
target_link_libraries(kiln_capi PUBLIC kiln_routines)

# The library builds users' C++ files against the headers beside it, or beside its folder.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/kiln ${PROJECT_BINARY_DIR}/include/kiln SYMBOLIC)
install(DIRECTORY include/kiln DESTINATION ${KILN_PYTHON_DESTINATION}/include
  COMPONENT python EXCLUDE_FROM_ALL)

if(TARGET kiln_program)
  target_sources(kiln_program PRIVATE tools/kiln/routines.cpp)
endif()
if(TARGET runtime_warm_call_test)
  target_sources(runtime_warm_call_test PRIVATE test/runtime/routine_test.cpp)
  add_test(NAME host_routines
    COMMAND ${PROJECT_SOURCE_DIR}/test/host/routines.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endif()
