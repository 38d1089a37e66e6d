kiln_add_part(kiln_dsl
  adjoints.cpp bindings.cpp derivative.cpp faults.cpp function.cpp global.cpp loops.cpp
  map.cpp node.cpp parameter.cpp precision.cpp record.cpp scalar.cpp schedule.cpp scope.cpp text.cpp
  tile.cpp
  saved_variant/operations.cpp saved_variant/read.cpp saved_variant/write.cpp)
# Tracing takes a small part of a compile's time, so it is built for size. But every launch
# checks its bindings.
target_compile_options(kiln_dsl PRIVATE -Os)
set_source_files_properties(bindings.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
target_link_libraries(kiln_dsl PUBLIC kiln_support)
