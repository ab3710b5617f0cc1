# It must not compile: see mistakes.cpp.
cmake_minimum_required(VERSION 4.4)
project(mistakes LANGUAGES CXX)
find_package(switchyard REQUIRED)
add_library(mistakes OBJECT mistakes.cpp)
target_link_libraries(mistakes PRIVATE switchyard::switchyard)
