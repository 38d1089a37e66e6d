kiln_tablegen(kiln_dialect_tablegen Ops.td
  Dialect.h.inc -gen-dialect-decls      Dialect.cpp.inc -gen-dialect-defs
  Enums.h.inc -gen-enum-decls           Enums.cpp.inc -gen-enum-defs
  Attributes.h.inc -gen-attrdef-decls   Attributes.cpp.inc -gen-attrdef-defs
  Types.h.inc -gen-typedef-decls        Types.cpp.inc -gen-typedef-defs
  Ops.h.inc -gen-op-decls               Ops.cpp.inc -gen-op-defs)

kiln_add_part(kiln_dialect
  Attributes.cpp CheckOps.cpp Dialect.cpp Layout.cpp ScalarOps.cpp ScheduledOps.cpp
  StructureOps.cpp TensorMemoryOps.cpp TileOps.cpp TransferOps.cpp Types.cpp Verifiers.cpp ViewOps.cpp)
kiln_use_mlir(kiln_dialect)
add_dependencies(kiln_dialect kiln_dialect_tablegen)
target_link_libraries(kiln_dialect PUBLIC MLIRArithDialect MLIRMathDialect MLIRSCFDialect)
