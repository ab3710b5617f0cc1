# How Switchyard's own tests, examples and benchmarks are compiled. None of this reaches a consumer.

# There are no C++ modules here, and the search for them would preprocess each source once more.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Plain -O2, so that what is tested and timed is what a consumer gets.
function(switchyard_compile_strictly target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wconversion $<$<CONFIG:Release>:-O2>
                                           $<$<BOOL:${SWITCHYARD_WARNINGS_AS_ERRORS}>:-Werror>)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 23 CXX_EXTENSIONS OFF)
endfunction()

if(SWITCHYARD_WITH_COMPILED AND PROJECT_IS_TOP_LEVEL)
  switchyard_compile_strictly(switchyard_compiled)
endif()

# switchyard_add_program(<target> [MODULE] [HEADER_ONLY] [UNOPTIMIZED] SOURCES <file>... [LIBRARIES <target>...])
# A MODULE is a library for a script to load, and is built only on request. Programs share switchyard::compiled,
# unless they are HEADER_ONLY. UNOPTIMIZED is for tests that spend their time in that library: it halves their build.
function(switchyard_add_program target)
  cmake_parse_arguments(arg "MODULE;HEADER_ONLY;UNOPTIMIZED" "" "SOURCES;LIBRARIES" ${ARGN})
  if(SWITCHYARD_WITH_COMPILED AND NOT arg_HEADER_ONLY)
    list(APPEND arg_LIBRARIES switchyard::compiled)
  endif()
  if(arg_MODULE)
    add_library(${target} MODULE EXCLUDE_FROM_ALL ${arg_SOURCES})
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  else()
    add_executable(${target} ${arg_SOURCES})
  endif()
  target_link_libraries(${target} PRIVATE switchyard::switchyard ${arg_LIBRARIES})
  switchyard_compile_strictly(${target})
  if(SWITCHYARD_WITH_COMPILED AND arg_UNOPTIMIZED)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O0>)
  endif()
  # A program's sources are compiled as one, since each would otherwise read the same headers again.
  list(LENGTH arg_SOURCES sources)
  if(sources GREATER 1)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()
