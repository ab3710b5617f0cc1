# Each test builds other projects against Switchyard, in a temporary folder outside the checkout.
foreach(case find_package add_subdirectory FetchContent missing_dependencies headers)
  add_test(NAME "package: ${case}"
           COMMAND "${CMAKE_COMMAND}" -Dcase=${case} "-Dcheckout=${PROJECT_SOURCE_DIR}"
                   "-Dgenerator=${CMAKE_GENERATOR}" "-Dcompiler=${CMAKE_CXX_COMPILER}"
                   "-Dprefixes=${CMAKE_PREFIX_PATH}" -P "${CMAKE_CURRENT_SOURCE_DIR}/run.cmake")
endforeach()
set_tests_properties("package: headers" PROPERTIES COST 100) # the longest, so it starts first

# Only here so that editors and linters know how the consumer is compiled.
switchyard_add_program(package_consumer SOURCES consumer/main.cpp)
set_target_properties(package_consumer PROPERTIES EXCLUDE_FROM_ALL ON)
