kiln_add_part(kiln_kernels
  arguments.cpp attention.cpp batch.cpp dropout.cpp faults.cpp gemm.cpp masks.cpp
  neighbourhood.cpp schedules.cpp scores.cpp sequences.cpp
  bounds/blocks.cpp bounds/intervals.cpp bounds/stray_reads.cpp bounds/table_checks.cpp
  forward/flash.cpp forward/float8.cpp forward/inputs.cpp forward/merge.cpp forward/pass.cpp
  backward/large_rows.cpp backward/pairs.cpp backward/pass.cpp backward/products.cpp
  backward/rows.cpp backward/sum.cpp)
target_link_libraries(kiln_kernels PUBLIC kiln_dsl)
target_sources(kiln_kernels PRIVATE
  serving/append.cpp serving/cascade.cpp serving/merge.cpp serving/move.cpp serving/quantize.cpp
  tuning/bench.cpp tuning/file.cpp tuning/search.cpp)
