find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

# The text that `switchyard capacity` trains on by default: the library's own headers, as they are at configure time.
file(GLOB_RECURSE headers "${PROJECT_SOURCE_DIR}/include/*.hpp")
set(literals "")
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(APPEND literals "R\"builtin(${text})builtin\",\n")
endforeach()
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/builtin_text.inc.new" "${literals}")
file(COPY_FILE "${CMAKE_CURRENT_BINARY_DIR}/builtin_text.inc.new" "${CMAKE_CURRENT_BINARY_DIR}/builtin_text.inc" ONLY_IF_DIFFERENT)

switchyard_add_program(
  switchyard_cli
  SOURCES main.cpp bench.cpp capacity.cpp convert.cpp generate.cpp info.cpp score.cpp sweep.cpp train.cpp
  LIBRARIES switchyard::training CLI11::CLI11 fmt::fmt)
target_include_directories(switchyard_cli PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(switchyard_cli PRIVATE SWITCHYARD_VERSION="${PROJECT_VERSION}")
set_target_properties(switchyard_cli PROPERTIES OUTPUT_NAME switchyard)
if(NOT switchyard_mpi_MISSING)
  target_link_libraries(switchyard_cli PRIVATE switchyard::mpi)
  target_compile_definitions(switchyard_cli PRIVATE SWITCHYARD_WITH_MPI)
endif()
