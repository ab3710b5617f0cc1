# A host with flags of its own.
cmake_minimum_required(VERSION 4.4)
project(flags LANGUAGES CXX)
enable_testing()
find_package(switchyard REQUIRED)
link_libraries(switchyard::switchyard)

add_executable(fast_math fast_math.cpp)
target_compile_options(fast_math PRIVATE -O2 -ffast-math)
add_test(NAME fast_math COMMAND fast_math)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  file(WRITE "${PROJECT_BINARY_DIR}/avx.cpp" "#include <switchyard/core/context.hpp>\n")
  file(WRITE "${PROJECT_BINARY_DIR}/plain.cpp" [[
    #include <cstdio>
    #include <switchyard/core/context.hpp>
    int main() try { switchyard::Context context; } catch (const switchyard::Error& e) { std::puts(e.what()); }
  ]])
  set_source_files_properties("${PROJECT_BINARY_DIR}/avx.cpp" PROPERTIES COMPILE_OPTIONS -mavx)
  add_executable(mixed "${PROJECT_BINARY_DIR}/plain.cpp" "${PROJECT_BINARY_DIR}/avx.cpp")
  add_test(NAME mixed COMMAND mixed)
  set_tests_properties(mixed PROPERTIES PASS_REGULAR_EXPRESSION "different -m or -march flags")

  foreach(dialect att intel)
    add_library(${dialect} MODULE dialects.cpp)
    target_compile_options(${dialect} PRIVATE -O2 -masm=${dialect})
    target_link_options(${dialect} PRIVATE -s -Wl,--build-id=none) # the symbols may come in another order
  endforeach()
  add_test(NAME dialects COMMAND "${CMAKE_COMMAND}" -E compare_files $<TARGET_FILE:att> $<TARGET_FILE:intel>)
endif()
