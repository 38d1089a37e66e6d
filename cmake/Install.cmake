# A package that holds no absolute path, and its archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)
set(binaries kiln kiln_small)
install(TARGETS ${binaries} EXPORT Kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES ${KILN_NOTICES} TYPE DOC)
install(EXPORT Kiln NAMESPACE Kiln:: FILE KilnTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/KilnConfig.cmake ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake
  DESTINATION ${package_folder})

if(TARGET kiln_program)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET kiln_program PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS kiln_program)
  list(APPEND binaries kiln_program)
endif()

# The configuration file of conda-forge's clang makes each binary search its environment for
# libraries. What is installed is linked with only that file's other options.
set(conda_sysroot ${KILN_LLVM_PREFIX}/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu/sysroot)
if(EXISTS ${conda_sysroot})
  set_property(TARGET ${binaries} APPEND PROPERTY LINK_OPTIONS
    --no-default-config --sysroot=${conda_sysroot} -L${KILN_LLVM_PREFIX}/lib)
endif()

# All that a wheel needs. It is installed only when it is asked for by name.
set(KILN_PYTHON_DESTINATION kiln CACHE STRING "Where the component `python` puts libkiln.so")
install(TARGETS kiln
  LIBRARY DESTINATION ${KILN_PYTHON_DESTINATION} COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY include/kiln DESTINATION ${KILN_PYTHON_DESTINATION}/include
  COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${KILN_NOTICES} DESTINATION ${KILN_PYTHON_DESTINATION}
  COMPONENT python EXCLUDE_FROM_ALL)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_STRIP}\"
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${KILN_PYTHON_DESTINATION}/libkiln.so\")"
  COMPONENT python EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
