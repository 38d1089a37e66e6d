kiln_add_part(kiln_attention
  arguments.cpp backward_recipe.cpp calls.cpp dropout.cpp forward_recipe.cpp gemm.cpp sequences.cpp
  float32.cpp listed_backward.cpp
  bounds/blocks.cpp bounds/intervals.cpp bounds/stray_reads.cpp bounds/table_checks.cpp
  export/exporter.cpp export/loaded_file.cpp export/names.cpp export/version_1.cpp
  schedules/choose.cpp schedules/defaults.cpp schedules/division.cpp schedules/fit.cpp schedules/mask_cost.cpp
  schedules/tiling_chooser.cpp
  serving/append.cpp serving/cascade.cpp serving/merge.cpp serving/quantize.cpp
  survey/explain.cpp survey/grids.cpp survey/placed_mask.cpp survey/roots.cpp survey/slices.cpp
  survey/survey.cpp survey/tilings.cpp
  tuning/bench.cpp tuning/file.cpp tuning/search.cpp
  variants/masks.cpp variants/neighbourhood.cpp variants/scores.cpp
  reference/accuracy.cpp reference/attention.cpp reference/elements.cpp reference/evaluator.cpp
  reference/gemm.cpp reference/gradients.cpp reference/indices.cpp reference/picture.cpp
  reference/pull_back.cpp reference/rows.cpp reference/sequences.cpp)
target_link_libraries(kiln_attention PUBLIC kiln_kernels)
