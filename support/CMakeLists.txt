find_package(Threads REQUIRED)
find_path(KILN_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

kiln_add_part(kiln_support
  digest.cpp fault_record.cpp files.cpp fork.cpp half.cpp location.cpp stack.cpp tensor.cpp)
target_include_directories(kiln_support PRIVATE ${KILN_XXHASH_INCLUDE_DIR})
target_link_libraries(kiln_support PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
