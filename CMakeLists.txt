cmake_minimum_required(VERSION 4.4)
project(
  switchyard
  VERSION 0.2.0
  DESCRIPTION "Switch Transformer layers for CPUs, as C++23 headers"
  LANGUAGES CXX)

# Inside another project, nothing is built or installed unless that project asks.
option(SWITCHYARD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_BUILD_EXAMPLES "Build the examples and the switchyard command" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_INSTALL "Install the headers, the CMake package and the command" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_WITH_MPI "Look for MPI, for switchyard::mpi" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_WITH_COMPILED "Define switchyard::compiled, for quicker builds" ${PROJECT_IS_TOP_LEVEL})
option(SWITCHYARD_WARNINGS_AS_ERRORS "Fail on a warning in Switchyard's own programs" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Components.cmake)
switchyard_check_tools(problem)
if(problem)
  message(FATAL_ERROR "${problem}")
endif()
switchyard_add_components("${PROJECT_SOURCE_DIR}/include")
if(switchyard_switchyard_MISSING)
  message(FATAL_ERROR "Switchyard needs ${switchyard_switchyard_MISSING}. Run cmake/setup.sh to install it.")
endif()

include(cmake/Programs.cmake)
if(SWITCHYARD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SWITCHYARD_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(SWITCHYARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SWITCHYARD_INSTALL)
  include(cmake/Install.cmake)
endif()
