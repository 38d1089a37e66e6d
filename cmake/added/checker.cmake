target_sources(emulator_test PRIVATE test/emulator/global_races_test.cpp)
find_package(GTest REQUIRED) # Only until test/CMakeLists.txt lists the folder.
add_subdirectory(test/tile_fuzz)
