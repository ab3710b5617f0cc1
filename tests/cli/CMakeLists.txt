find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

function(switchyard_add_script_test name script)
  add_test(NAME "command: ${name}" COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  set_tests_properties("command: ${name}" PROPERTIES TIMEOUT 900
                       ENVIRONMENT "SWITCHYARD=$<TARGET_FILE:switchyard_cli>;MPIEXEC=${MPIEXEC_EXECUTABLE};${local_mpi}")
endfunction()

# One test for each class of each script.
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.py)
list(REMOVE_ITEM scripts transformers_test.py published_decoders_test.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
foreach(script IN LISTS scripts)
  file(STRINGS ${script} classes REGEX "^class [A-Za-z0-9]+\\(CommandTest\\):")
  list(TRANSFORM classes REPLACE "^class ([A-Za-z0-9]+).*" "\\1")
  if(switchyard_mpi_MISSING)
    list(REMOVE_ITEM classes Ranks)
  endif()
  foreach(class IN LISTS classes)
    string(REPLACE "_test.py" "" topic ${script})
    switchyard_add_script_test("${topic}, ${class}" ${script} ${class})
  endforeach()
endforeach()

# These download models, and need a Python3_EXECUTABLE that has torch and transformers.
switchyard_add_script_test(transformers transformers_test.py)
switchyard_add_script_test("published decoders" published_decoders_test.py)
set_tests_properties("command: transformers" "command: published decoders" PROPERTIES LABELS download)

foreach(example one_layer t5_block own_training_loop)
  add_test(NAME "example: ${example}" COMMAND ${example})
endforeach()
set_tests_properties("example: own_training_loop" PROPERTIES PASS_REGULAR_EXPRESSION "step 0: loss 8.*step 600: loss [01]\\.")
