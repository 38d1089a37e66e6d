target_sources(kiln_attention PRIVATE attention/survey/explain.cpp attention/survey/roots.cpp
  attention/survey/slices.cpp attention/survey/survey.cpp)
target_sources(kiln_capi PRIVATE capi/survey.cpp)
target_sources(e2e_test PRIVATE test/e2e/explain_test.cpp test/e2e/large_masks_test.cpp
  test/e2e/planners_test.cpp)
target_sources(unit_test PRIVATE test/attention/survey_test.cpp)
