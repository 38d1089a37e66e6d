target_sources(emulator_test PRIVATE test/emulator/global_races_test.cpp)
