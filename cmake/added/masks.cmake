target_sources(e2e_test PRIVATE test/e2e/planners_test.cpp)
