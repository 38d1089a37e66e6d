target_sources(kiln_kernels PRIVATE
  arguments.cpp attention.cpp backward_recipe.cpp calls.cpp dropout.cpp forward_recipe.cpp gemm.cpp
  sequences.cpp
  export/exporter.cpp export/loaded_file.cpp export/names.cpp export/version_1.cpp
  schedules/choose.cpp schedules/defaults.cpp schedules/fit.cpp
  serving/append.cpp serving/cascade.cpp serving/merge.cpp serving/move.cpp serving/quantize.cpp)
