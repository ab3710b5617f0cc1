find_package(Catch2 REQUIRED)
include(Catch)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(test_support INTERFACE SWITCHYARD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_support INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-c2y-extensions>) # Catch2's __COUNTER__
if(Catch2_VERSION VERSION_LESS 3)
  add_library(test_main STATIC support/main.cpp)
  target_link_libraries(test_main PUBLIC Catch2::Catch2)
  target_compile_features(test_main PUBLIC cxx_std_23)
  target_compile_options(test_main PRIVATE -O0)
  target_link_libraries(test_support INTERFACE test_main)
else()
  target_link_libraries(test_support INTERFACE Catch2::Catch2WithMain)
endif()

# One program from all the *_test.cpp files in and below a folder. Further arguments are libraries to link, and
# then any options of switchyard_add_program().
function(switchyard_add_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(sources)
    switchyard_add_program(${folder}_tests SOURCES ${sources} LIBRARIES test_support ${ARGN})
    catch_discover_tests(${folder}_tests TEST_PREFIX "${folder}: ")
  endif()
endfunction()

foreach(folder core kernels routing layers host_defaults)
  switchyard_add_tests(${folder})
endforeach()
switchyard_add_tests(models UNOPTIMIZED)
add_library(allocation_counter OBJECT support/allocations.cpp)
target_include_directories(allocation_counter PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(allocation_counter PROPERTIES CXX_STANDARD 23)
target_link_libraries(layers_tests PRIVATE allocation_counter)
target_link_libraries(models_tests PRIVATE allocation_counter)
switchyard_add_tests(io switchyard::checkpoints switchyard::tokenizer UNOPTIMIZED)
add_subdirectory(io/tokenizers)
switchyard_add_tests(training switchyard::training UNOPTIMIZED)

# Keeps Open MPI on this machine's shared memory and loopback, with more ranks than processors, as root too.
# Open MPI never frees some of its memory, which a sanitizer would report.
set(local_mpi OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi,uct OMPI_MCA_oob_tcp_if_include=lo
              OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
              OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
              ASAN_OPTIONS=detect_leaks=0)
if(NOT switchyard_mpi_MISSING)
  add_subdirectory(parallel)
endif()
add_subdirectory(reference)
add_subdirectory(package)
add_subdirectory(docs)

# Built by the fuzz preset only.
switchyard_add_program(fuzz_parsers SOURCES fuzz/parsers.cpp LIBRARIES switchyard::training -fsanitize=fuzzer)
target_compile_definitions(fuzz_parsers PRIVATE SWITCHYARD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_include_directories(fuzz_parsers PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(fuzz_parsers PROPERTIES EXCLUDE_FROM_ALL ON)

if(TARGET switchyard_cli)
  add_subdirectory(cli)
endif()
