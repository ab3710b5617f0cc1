# Each test builds other projects against Switchyard, in a temporary folder outside the checkout.
set(cases find_package CPack add_subdirectory FetchContent missing_dependencies old_compiler host_flags headers compiled
          mistakes)
if(NOT switchyard_mpi_MISSING)
  list(APPEND cases mpi)
endif()
if(TARGET switchyard_cli AND SWITCHYARD_INSTALL)
  list(APPEND cases installed_command)
endif()
foreach(case IN LISTS cases)
  add_test(NAME "package: ${case}"
           COMMAND "${CMAKE_COMMAND}" -Dcase=${case} "-Dcheckout=${PROJECT_SOURCE_DIR}"
                   "-Dbuild=${PROJECT_BINARY_DIR}"
                   "-Dgenerator=${CMAKE_GENERATOR}" "-Dcompiler=${CMAKE_CXX_COMPILER}" "-Dnm=${CMAKE_NM}"
                   "-Dprefixes=${CMAKE_PREFIX_PATH}" -P "${CMAKE_CURRENT_SOURCE_DIR}/run.cmake")
endforeach()
set_tests_properties("package: headers" PROPERTIES COST 100) # the longest, so it starts first

# Only here so that editors and linters know how the consumers are compiled.
switchyard_add_program(package_consumer SOURCES consumer/main.cpp)
switchyard_add_program(package_fast_math SOURCES flags/fast_math.cpp)
set_target_properties(package_consumer package_fast_math PROPERTIES EXCLUDE_FROM_ALL ON)
