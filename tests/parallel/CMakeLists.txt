switchyard_add_program(parallel_tests SOURCES agreement_test.cpp checkpoint_test.cpp refusal_test.cpp resources_test.cpp
                       LIBRARIES test_support switchyard::training switchyard::mpi)

# Each run tries every layout of its ranks. They must take the tests in one order, which Catch2 3 would shuffle.
foreach(ranks 2 3 4 8)
  add_test(NAME "parallel: ${ranks} ranks" COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:parallel_tests> --order decl)
  set_tests_properties("parallel: ${ranks} ranks" PROPERTIES ENVIRONMENT "${local_mpi}" PROCESSORS ${ranks} TIMEOUT 600)
endforeach()
