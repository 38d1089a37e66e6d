kiln_add_part(kiln_dsl
  adjoints.cpp bindings.cpp derivative.cpp double.cpp faults.cpp function.cpp global.cpp half.cpp
  loops.cpp node.cpp parameter.cpp precision.cpp record.cpp scalar.cpp schedule.cpp scope.cpp
  tensor.cpp text.cpp tile.cpp)
