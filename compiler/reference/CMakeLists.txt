find_package(Threads REQUIRED)

kiln_add_part(kiln_reference
  accuracy.cpp attention.cpp elements.cpp evaluator.cpp gemm.cpp gradients.cpp indices.cpp
  picture.cpp pull_back.cpp rows.cpp sequences.cpp)
target_link_libraries(kiln_reference PUBLIC kiln_kernels Threads::Threads)
