# A package that holds no absolute path, and its archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)
install(TARGETS kiln kiln_small EXPORT Kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(EXPORT Kiln NAMESPACE Kiln:: FILE KilnTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/KilnConfig.cmake ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake
  DESTINATION ${package_folder})

if(TARGET kiln_program)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET kiln_program PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS kiln_program)
endif()

# All that a wheel needs. It is installed only when it is asked for by name.
set(KILN_PYTHON_DESTINATION kiln CACHE STRING "Where the component `python` puts libkiln.so")
install(TARGETS kiln
  LIBRARY DESTINATION ${KILN_PYTHON_DESTINATION} COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY include/kiln DESTINATION ${KILN_PYTHON_DESTINATION}/include
  COMPONENT python EXCLUDE_FROM_ALL)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_STRIP}\"
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${KILN_PYTHON_DESTINATION}/libkiln.so\")"
  COMPONENT python EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
