kiln_add_part(kiln_import Defaults.cpp Import.cpp Products.cpp Scalars.cpp)
kiln_use_mlir(kiln_import)
target_link_libraries(kiln_import PUBLIC kiln_analysis kiln_dialect kiln_dsl MLIRAsmParser)
