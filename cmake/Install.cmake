# Installs the headers, the CMake package and the command, and describes them to CPack.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/switchyard")
configure_package_config_file(cmake/switchyardConfig.cmake.in switchyardConfig.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(switchyardConfigVersion.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/switchyard TYPE INCLUDE COMPONENT headers)
install(FILES cmake/Components.cmake cmake/compiled.cpp "${PROJECT_BINARY_DIR}/switchyardConfig.cmake"
              "${PROJECT_BINARY_DIR}/switchyardConfigVersion.cmake" DESTINATION "${package_dir}" COMPONENT headers)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/switchyard" COMPONENT headers)
if(TARGET switchyard_cli)
  install(TARGETS switchyard_cli COMPONENT command)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
  include(CPack)
endif()
