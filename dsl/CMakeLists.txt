kiln_add_part(kiln_dsl
  adjoints.cpp bindings.cpp derivative.cpp faults.cpp function.cpp global.cpp loops.cpp
  map.cpp node.cpp parameter.cpp precision.cpp record.cpp scalar.cpp schedule.cpp scope.cpp text.cpp
  tile.cpp
  saved_variant/operations.cpp saved_variant/read.cpp saved_variant/write.cpp)
target_link_libraries(kiln_dsl PUBLIC kiln_support)
