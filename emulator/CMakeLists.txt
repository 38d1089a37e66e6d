kiln_add_part(kiln_emulator
  emulator.cpp
  instructions/barrier.cpp instructions/bits.cpp instructions/bulk_copy.cpp
  instructions/collective.cpp instructions/comparison.cpp instructions/control.cpp
  instructions/conversion.cpp instructions/copy.cpp instructions/cut_sums.cpp
  instructions/e4m3.cpp instructions/elements.cpp instructions/float.cpp
  instructions/fragments.cpp instructions/instruction_set.cpp instructions/integer.cpp
  instructions/matrix.cpp instructions/mbarrier.cpp instructions/memory.cpp instructions/print.cpp
  instructions/real.cpp instructions/reduction.cpp instructions/tcgen05.cpp
  instructions/tcgen05_mma.cpp instructions/tcgen05_transfer.cpp instructions/wgmma.cpp
  loader/decoder.cpp loader/program.cpp loader/rejoin.cpp loader/symbols.cpp
  machine/address.cpp machine/barrier.cpp machine/clock.cpp machine/cluster.cpp
  machine/global_history.cpp machine/global_memory.cpp machine/mbarrier.cpp machine/ordering.cpp
  machine/printer.cpp machine/registers.cpp
  machine/run.cpp machine/shared_memory.cpp machine/tensor_map.cpp machine/tensor_memory.cpp
  machine/tensor_pipeline.cpp machine/warp.cpp machine/wgmma_pipeline.cpp
  ptx/lexer.cpp ptx/parser.cpp)
target_link_libraries(kiln_emulator PUBLIC kiln_support)
