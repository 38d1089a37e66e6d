if(TARGET e2e_test)
  target_sources(e2e_test PRIVATE
    test/e2e/tile_effects_test.cpp test/e2e/tile_shapes_test.cpp test/e2e/tile_values_test.cpp)
endif()
