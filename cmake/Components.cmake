# Defines switchyard::switchyard and its optional components, both in the source tree and once installed.
# Afterwards switchyard_<component>_MISSING names the dependencies that were not found.

# Sets `out` to what is wrong with the compiler or with CMake, or else to nothing.
function(switchyard_check_tools out)
  set(problem "")
  if(CMAKE_VERSION VERSION_LESS 4.4)
    set(problem "Switchyard needs CMake 4.4 or newer, and this is ${CMAKE_VERSION}.")
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
    string(CONCAT problem "Switchyard needs GCC 16 or newer, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                          "Name a newer one in CXX, and configure a new build folder. "
                          "Clang 22 also works, with GCC 16's standard library.")
  endif()
  set(${out} "${problem}" PARENT_SCOPE)
endfunction()

# Takes pairs of a dependency's name and its target. A component that lacks one links to a target that does
# not exist, so only a project that uses the component gets an error, and the error names the dependency.
function(switchyard_add_component name)
  if(arg_IMPORTED)
    set(target switchyard::${name})
    add_library(${target} INTERFACE IMPORTED)
  else()
    set(target switchyard_${name})
    add_library(${target} INTERFACE)
    add_library(switchyard::${name} ALIAS ${target})
  endif()
  set(missing "")
  set(pairs ${ARGN})
  while(pairs)
    list(POP_FRONT pairs dependency dependency_target)
    if(NOT TARGET ${dependency_target})
      list(APPEND missing ${dependency})
      set(dependency_target switchyard::install_${dependency}_first)
    endif()
    target_link_libraries(${target} INTERFACE ${dependency_target})
  endwhile()
  if(name STREQUAL "switchyard")
    target_include_directories(${target} INTERFACE "${include_dir}")
    target_compile_features(${target} INTERFACE cxx_std_23)
  else()
    target_link_libraries(${target} INTERFACE switchyard::switchyard)
  endif()
  list(JOIN missing " and " missing)
  set_property(GLOBAL PROPERTY switchyard_${name}_MISSING "${missing}")
endfunction()

# switchyard::compiled is built in the project that links it, so that it has that project's compiler, Eigen and
# CMAKE_CXX_FLAGS. Only -O2 is its own.
function(switchyard_add_compiled_library)
  add_library(switchyard_compiled STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compiled.cpp")
  add_library(switchyard::compiled ALIAS switchyard_compiled)
  target_link_libraries(switchyard_compiled PUBLIC switchyard::switchyard)
  target_compile_definitions(switchyard_compiled INTERFACE SWITCHYARD_USES_COMPILED)
  target_compile_options(switchyard_compiled PRIVATE -O2)
  set_target_properties(switchyard_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF)
endfunction()

function(switchyard_add_components include_dir)
  cmake_parse_arguments(arg "IMPORTED" "" "" ${ARGN})
  # A target that the parent project has made already is used as it is. Eigen is asked for without a version,
  # since asking for 3.4 would refuse 5.
  if(NOT TARGET Eigen3::Eigen)
    find_package(Eigen3 QUIET NO_MODULE)
  endif()
  if(NOT TARGET xtensor)
    find_package(xtensor QUIET)
  endif()
  if(NOT TARGET nlohmann_json::nlohmann_json)
    find_package(nlohmann_json QUIET)
  endif()
  find_package(Threads QUIET)
  find_package(ZLIB QUIET)
  find_package(PkgConfig QUIET)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(switchyard_minizip QUIET IMPORTED_TARGET minizip)
    pkg_check_modules(switchyard_sentencepiece QUIET IMPORTED_TARGET sentencepiece)
    pkg_check_modules(switchyard_utf8proc QUIET IMPORTED_TARGET libutf8proc)
    pkg_check_modules(switchyard_pcre2 QUIET IMPORTED_TARGET libpcre2-8)
  endif()

  if(NOT TARGET switchyard_libcsv)
    find_library(SWITCHYARD_CSV_LIBRARY csv)
    find_path(SWITCHYARD_CSV_INCLUDE_DIR csv.h)
    mark_as_advanced(SWITCHYARD_CSV_LIBRARY SWITCHYARD_CSV_INCLUDE_DIR)
    if(SWITCHYARD_CSV_LIBRARY AND SWITCHYARD_CSV_INCLUDE_DIR)
      add_library(switchyard_libcsv UNKNOWN IMPORTED)
      set_target_properties(switchyard_libcsv PROPERTIES IMPORTED_LOCATION "${SWITCHYARD_CSV_LIBRARY}"
                                                         INTERFACE_INCLUDE_DIRECTORIES "${SWITCHYARD_CSV_INCLUDE_DIR}")
    endif()
  endif()
  # Looking for MPI takes seconds, so it is done on request.
  if(NOT TARGET MPI::MPI_CXX AND (SWITCHYARD_WITH_MPI OR "mpi" IN_LIST switchyard_FIND_COMPONENTS))
    set(MPI_CXX_SKIP_MPICXX ON)
    find_package(MPI QUIET COMPONENTS CXX)
  endif()

  if(NOT TARGET switchyard::switchyard)
    switchyard_add_component(switchyard Eigen Eigen3::Eigen xtensor xtensor threads Threads::Threads)
    switchyard_add_component(checkpoints nlohmann_json nlohmann_json::nlohmann_json
                             minizip PkgConfig::switchyard_minizip)
    switchyard_add_component(tokenizer nlohmann_json nlohmann_json::nlohmann_json
                             SentencePiece PkgConfig::switchyard_sentencepiece utf8proc PkgConfig::switchyard_utf8proc
                             PCRE2 PkgConfig::switchyard_pcre2)
    switchyard_add_component(training nlohmann_json nlohmann_json::nlohmann_json minizip PkgConfig::switchyard_minizip
                             SentencePiece PkgConfig::switchyard_sentencepiece utf8proc PkgConfig::switchyard_utf8proc
                             PCRE2 PkgConfig::switchyard_pcre2 libcsv switchyard_libcsv zlib ZLIB::ZLIB)
  endif()
  # An installed package has this target only once MPI is there, since a later find_package() may ask for it.
  if(NOT TARGET switchyard::mpi AND (TARGET MPI::MPI_CXX OR NOT arg_IMPORTED))
    switchyard_add_component(mpi MPI MPI::MPI_CXX)
  elseif(NOT TARGET switchyard::mpi)
    set_property(GLOBAL PROPERTY switchyard_mpi_MISSING MPI)
  endif()
  # It is the only target that builds anything, so it too exists on request.
  if(NOT TARGET switchyard::compiled AND (SWITCHYARD_WITH_COMPILED OR "compiled" IN_LIST switchyard_FIND_COMPONENTS))
    switchyard_add_compiled_library()
  elseif(NOT TARGET switchyard::compiled AND NOT arg_IMPORTED)
    add_library(switchyard_compiled INTERFACE)
    add_library(switchyard::compiled ALIAS switchyard_compiled)
    target_link_libraries(switchyard_compiled INTERFACE switchyard::set_SWITCHYARD_WITH_COMPILED_first)
  endif()
  foreach(name switchyard checkpoints tokenizer training mpi)
    get_property(missing GLOBAL PROPERTY switchyard_${name}_MISSING)
    set(switchyard_${name}_MISSING "${missing}" PARENT_SCOPE)
  endforeach()
endfunction()
