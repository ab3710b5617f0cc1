find_package(benchmark REQUIRED)
switchyard_add_program(layer_benchmarks SOURCES capacity.cpp routing.cpp main.cpp LIBRARIES benchmark::benchmark)

if(NOT switchyard_mpi_MISSING)
  switchyard_add_program(parallel_step SOURCES parallel_step.cpp LIBRARIES switchyard::mpi)
endif()

# What peers/compare.py loads. It builds them itself.
switchyard_add_program(switchyard_contender MODULE SOURCES peers/limit.cpp peers/switchyard_layer.cpp peers/switchyard_model.cpp
                       LIBRARIES switchyard::checkpoints switchyard::tokenizer)
switchyard_add_program(eigen_contender MODULE SOURCES peers/eigen_experts.cpp)
target_compile_options(eigen_contender PRIVATE -O3 -march=native -w)
