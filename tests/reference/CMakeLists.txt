switchyard_add_program(run_case SOURCES run_case.cpp LIBRARIES switchyard::checkpoints)

# check.py needs only the standard library.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
foreach(group layer routing model formats generate saved_layers decoder_only)
  add_test(NAME "reference: ${group}" COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/check.py"
                                              $<TARGET_FILE:run_case> "${CMAKE_CURRENT_SOURCE_DIR}/cases/${group}")
endforeach()
