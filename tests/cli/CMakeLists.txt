find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

function(switchyard_add_script_test name script)
  add_test(NAME "command: ${name}" COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  set_tests_properties("command: ${name}" PROPERTIES TIMEOUT 900
                       ENVIRONMENT "SWITCHYARD=$<TARGET_FILE:switchyard_cli>;MPIEXEC=${MPIEXEC_EXECUTABLE};${local_mpi}")
endfunction()

foreach(group Capacity Bench Training Inference)
  switchyard_add_script_test(${group} commands_test.py ${group})
endforeach()
foreach(group Sweep Logits)
  switchyard_add_script_test(${group} sweep_test.py ${group})
endforeach()
if(NOT switchyard_mpi_MISSING)
  switchyard_add_script_test(Ranks commands_test.py Ranks)
endif()

# It downloads two models, and needs a Python3_EXECUTABLE that has torch and transformers.
switchyard_add_script_test(transformers transformers_test.py)
set_tests_properties("command: transformers" PROPERTIES LABELS download)

foreach(example one_layer t5_block own_training_loop)
  add_test(NAME "example: ${example}" COMMAND ${example})
endforeach()
set_tests_properties("example: own_training_loop" PROPERTIES PASS_REGULAR_EXPRESSION "step 0: loss 8.*step 600: loss [01]\\.")
