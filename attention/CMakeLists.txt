target_sources(kiln_kernels PRIVATE
  dropout.cpp gemm.cpp
  schedules/choose.cpp schedules/defaults.cpp schedules/fit.cpp
  serving/append.cpp serving/cascade.cpp serving/merge.cpp serving/move.cpp serving/quantize.cpp)
