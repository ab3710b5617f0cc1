# How Switchyard's own tests, examples and benchmarks are compiled. None of this reaches a consumer.

# switchyard_add_program(<target> [MODULE] SOURCES <file>... [LIBRARIES <target>...])
# A MODULE is a library for a script to load, and is built only on request.
function(switchyard_add_program target)
  cmake_parse_arguments(arg "MODULE" "" "SOURCES;LIBRARIES" ${ARGN})
  if(arg_MODULE)
    add_library(${target} MODULE EXCLUDE_FROM_ALL ${arg_SOURCES})
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  else()
    add_executable(${target} ${arg_SOURCES})
  endif()
  target_link_libraries(${target} PRIVATE switchyard::switchyard ${arg_LIBRARIES})
  # Plain -O2, so that what is tested and timed is what a consumer gets.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wconversion $<$<CONFIG:Release>:-O2>
                                           $<$<BOOL:${SWITCHYARD_WARNINGS_AS_ERRORS}>:-Werror>)
  # A program's sources are compiled as one, since each would otherwise compile the kernels again.
  list(LENGTH arg_SOURCES sources)
  if(sources GREATER 1)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin"
                                             CXX_STANDARD 20 CXX_EXTENSIONS OFF)
endfunction()
