kiln_add_part(kiln_analysis AffineMask.cpp Alignment.cpp ColumnDigits.cpp FeederWork.cpp
  IntegerRanges.cpp LinearForm.cpp RowSplit.cpp Variance.cpp)
kiln_use_mlir(kiln_analysis)
target_link_libraries(kiln_analysis PUBLIC kiln_ir_support)
