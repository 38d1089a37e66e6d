# Kiln as its users get it: the docs' code, outside projects, the installed package and the `kiln`
# program.
foreach(script docs fetch_content package program routines toolchain)
  add_test(NAME host_${script}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endforeach()

add_test(NAME links_resolve COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/links.py)

add_test(NAME python_binding_is_current WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "python3 tools/binding.py | diff python/kiln/_c_api.py -")
