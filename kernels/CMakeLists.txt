kiln_add_part(kiln_kernels
  batch.cpp dropout.cpp faults.cpp gemm.cpp terms.cpp
  backward/large_rows.cpp backward/pairs.cpp backward/products.cpp backward/rows.cpp
  backward/sum.cpp backward/work.cpp
  forward/flash.cpp forward/float8.cpp forward/inputs.cpp forward/merge.cpp forward/plan_work.cpp forward/segment_work.cpp
  forward/stray_read.cpp
  serving/cascade.cpp serving/merge.cpp serving/move.cpp serving/quantize.cpp serving/slots.cpp
  sparse/backward.cpp sparse/forward.cpp sparse/key_list.cpp)
# A tile program runs once, to be traced, so its size matters more than its speed.
target_compile_options(kiln_kernels PRIVATE -Oz)
target_link_libraries(kiln_kernels PUBLIC kiln_runtime)
