if(TARGET e2e_test)
  target_sources(e2e_test PRIVATE test/e2e/tile_values_test.cpp)
endif()
