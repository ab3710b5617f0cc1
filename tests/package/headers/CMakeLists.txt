# Compiles each installed header alone, and links them all with two source files that include everything:
# a missing #include breaks the first, and a missing `inline` the second.
cmake_minimum_required(VERSION 3.21)
project(headers LANGUAGES CXX)
find_package(switchyard REQUIRED COMPONENTS training OPTIONAL_COMPONENTS mpi)

get_target_property(root switchyard::switchyard INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers RELATIVE "${root}" "${root}/switchyard/*.hpp")
if(NOT headers)
  message(FATAL_ERROR "No headers were installed in ${root}")
endif()
if(NOT switchyard_mpi_FOUND)
  list(FILTER headers EXCLUDE REGEX "/parallel/")
endif()
foreach(header ${headers})
  file(WRITE "${PROJECT_BINARY_DIR}/${header}.cpp" "#include <${header}>\n")
  list(APPEND sources "${PROJECT_BINARY_DIR}/${header}.cpp")
  string(APPEND everything "#include <${header}>\n")
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/first.cpp" "${everything}int main() {}\n")
file(WRITE "${PROJECT_BINARY_DIR}/second.cpp" "${everything}")

add_executable(headers ${sources} "${PROJECT_BINARY_DIR}/first.cpp" "${PROJECT_BINARY_DIR}/second.cpp")
target_link_libraries(headers PRIVATE switchyard::training $<$<BOOL:${switchyard_mpi_FOUND}>:switchyard::mpi>)
# Nearly every header reads Eigen and the intrinsics, which would otherwise take most of the time.
target_precompile_headers(headers PRIVATE <Eigen/Core>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_precompile_headers(headers PRIVATE <immintrin.h>)
endif()
