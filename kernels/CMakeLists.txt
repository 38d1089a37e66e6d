kiln_add_part(kiln_kernels
  batch.cpp dropout.cpp faults.cpp gemm.cpp masks.cpp neighbourhood.cpp scores.cpp
  forward/flash.cpp forward/float8.cpp forward/inputs.cpp forward/merge.cpp forward/stray_read.cpp
  backward/large_rows.cpp backward/pairs.cpp backward/products.cpp backward/rows.cpp
  backward/sum.cpp
  serving/cascade.cpp serving/merge.cpp serving/move.cpp serving/quantize.cpp)
target_link_libraries(kiln_kernels PUBLIC kiln_dsl)

# The host side.
target_sources(kiln_kernels PRIVATE
  bounds/blocks.cpp bounds/intervals.cpp bounds/stray_reads.cpp bounds/table_checks.cpp)
target_sources(kiln_kernels PRIVATE
  tuning/bench.cpp tuning/file.cpp tuning/search.cpp)
