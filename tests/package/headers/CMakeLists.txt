# Compiles each installed header alone, and links them all with two source files that include everything:
# a missing #include breaks the first, and a missing `inline` the second.
cmake_minimum_required(VERSION 3.21)
project(headers LANGUAGES CXX)
find_package(switchyard REQUIRED COMPONENTS checkpoints tokenizer)

get_target_property(root switchyard::switchyard INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers RELATIVE "${root}" "${root}/switchyard/*.hpp")
if(NOT headers)
  message(FATAL_ERROR "No headers were installed in ${root}")
endif()
foreach(header ${headers})
  file(WRITE "${PROJECT_BINARY_DIR}/${header}.cpp" "#include <${header}>\n")
  list(APPEND sources "${PROJECT_BINARY_DIR}/${header}.cpp")
  string(APPEND everything "#include <${header}>\n")
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/first.cpp" "${everything}int main() {}\n")
file(WRITE "${PROJECT_BINARY_DIR}/second.cpp" "${everything}")

add_executable(headers ${sources} "${PROJECT_BINARY_DIR}/first.cpp" "${PROJECT_BINARY_DIR}/second.cpp")
target_link_libraries(headers PRIVATE switchyard::checkpoints switchyard::tokenizer)
# Nearly every header reads Eigen, which would otherwise take most of the time.
target_precompile_headers(headers PRIVATE <Eigen/Core>)
